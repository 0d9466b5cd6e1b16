"""Group quantisation to E4M3 codes and scales, and back."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from .floats import (
    E4M3_MAX,
    INFINITY,
    MAGNITUDE,
    divide,
    from_bits,
    round_to_e4m3,
    times_power_of_two,
    to_bits,
)
from .scales import from_blocked, scale_exponent, to_blocked

E8M0_BIAS = 127
E8M0_NAN = 255


class Quantized(NamedTuple):
    codes: Array
    scales: Array


def quantize_e4m3(
    x: Array, group: int = 32, rule: str = "rceil", blocked: bool = False
) -> Quantized:
    """One scale for each `group` columns. A group with NaN or infinity is NaN throughout."""
    rows, cols = x.shape
    groups = x.astype(jnp.float32).reshape(rows, cols // group, group)
    largest_bits = (to_bits(groups) & MAGNITUDE).max(axis=2, keepdims=True)
    finite = largest_bits < INFINITY
    if rule == "float32":
        scales = divide(jnp.maximum(from_bits(largest_bits), 1e-10), E4M3_MAX)
        scaled = divide(groups, scales)
        scales = jnp.where(finite, scales, jnp.nan)
    else:
        exponent = scale_exponent(largest_bits, rule)
        scaled = times_power_of_two(groups, -exponent)
        scales = jnp.where(finite, exponent + E8M0_BIAS, E8M0_NAN).astype(jnp.uint8)
    codes = round_to_e4m3(jnp.where(finite, scaled, jnp.nan)).reshape(rows, cols)
    scales = scales.reshape(rows, cols // group)
    return Quantized(codes, to_blocked(scales) if blocked else scales)


def dequantize_e4m3(
    codes: Array,
    scales: Array,
    group: int = 32,
    blocked: bool = False,
    dtype: DTypeLike = "bfloat16",
) -> Array:
    """Each code times its group's scale in float32, rounded to `dtype`."""
    rows, cols = codes.shape
    if blocked:
        scales = from_blocked(scales, rows, cols // group)
    scales = scales.reshape(rows, cols // group, 1)
    groups = codes.astype(jnp.float32).reshape(rows, cols // group, group)
    if scales.dtype == jnp.uint8:
        restored = times_power_of_two(groups, scales.astype(jnp.int32) - E8M0_BIAS)
        restored = jnp.where((scales == E8M0_NAN) | jnp.isnan(groups), jnp.nan, restored)
    else:
        restored = groups * scales
    return restored.reshape(rows, cols).astype(dtype)
