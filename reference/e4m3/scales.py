"""The power-of-two scale rules, and the 128 x 4 blocked layout of a scale matrix."""

import jax.numpy as jnp
from jax import Array

from .floats import FRACTION, FRACTION_BITS

# Write a group's largest magnitude as m * 2^k, with m in [1, 2). Its scale is 2^(k - 8), or
# twice that when m is above the rule's threshold.
THRESHOLDS = {"floor": 2.0, "ceil": 1.0, "even": 1.9375 - 2.0**-FRACTION_BITS, "rceil": 1.75}


def scale_exponent(largest_bits: Array, rule: str) -> Array:
    k = (largest_bits >> FRACTION_BITS) - 127
    above = (largest_bits & FRACTION) > int((THRESHOLDS[rule] - 1) * 2**FRACTION_BITS)
    return jnp.maximum(k - 8 + above, -127)


def to_blocked(scales: Array) -> Array:
    """[rows, cols] to zero-padded blocks of 128 x 4, in which rows 32 apart lie side by side."""
    padded = jnp.pad(scales, ((0, -scales.shape[0] % 128), (0, -scales.shape[1] % 4)))
    down, across = padded.shape[0] // 128, padded.shape[1] // 4
    blocks = padded.reshape(down, 4, 32, across, 4).transpose(0, 3, 2, 1, 4)
    return blocks.reshape(down, across, 512)


def from_blocked(blocks: Array, rows: int, cols: int) -> Array:
    down, across, _ = blocks.shape
    padded = blocks.reshape(down, across, 32, 4, 4).transpose(0, 3, 2, 1, 4)
    return padded.reshape(down * 128, across * 4)[:rows, :cols]
