"""Clamped SwiGLU, rounded to bfloat16, then quantised and dequantised in groups of 32."""

import jax.numpy as jnp
from jax import Array

from .floats import power_of_two, round_to_e4m3, to_bits
from .scales import scale_exponent


def swiglu_qdq(gate: Array, up: Array, weight: Array | None = None, limit: float = 10.0) -> Array:
    """gate and up are [rows, cols], and weight is [rows]. The result is bfloat16."""
    rows, cols = gate.shape
    gate = jnp.minimum(gate.astype(jnp.bfloat16).astype(jnp.float32), limit)
    up = jnp.clip(up.astype(jnp.bfloat16).astype(jnp.float32), -limit, limit)
    hidden = gate / (1 + jnp.exp(-gate)) * up
    if weight is not None:
        hidden = weight[:, None] * hidden
    hidden = hidden.astype(jnp.bfloat16).astype(jnp.float32)

    groups = hidden.reshape(rows, cols // 32, 32)
    largest = jnp.maximum(jnp.abs(groups).max(axis=2, keepdims=True), 1e-4)
    scale = power_of_two(scale_exponent(to_bits(largest), "rceil"))
    restored = scale * round_to_e4m3(groups / scale).astype(jnp.float32)
    restored = jnp.where(jnp.isfinite(largest), restored, jnp.nan)
    return restored.reshape(rows, cols).astype(jnp.bfloat16)
