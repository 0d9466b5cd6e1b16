"""Exact float32 steps.

XLA's exp2 and log2 miss whole numbers, it treats subnormals as zero, and it turns a division by
a shared divisor into a multiplication. So powers of two are built and read as bits.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

E4M3_MAX = 448.0
FRACTION_BITS = 23
FRACTION = (1 << FRACTION_BITS) - 1
MAGNITUDE = (1 << 31) - 1
INFINITY = 0xFF << FRACTION_BITS


def to_bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, jnp.int32)


def from_bits(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits, jnp.float32)


def power_of_two(exponent: Array) -> Array:
    """2^exponent, with the exponent held to the normal range."""
    return from_bits((jnp.clip(exponent, -126, 127) + 127) << FRACTION_BITS)


def times_power_of_two(x: Array, exponent: Array) -> Array:
    """Finite x * 2^exponent, also where x or the result is subnormal."""
    bits = to_bits(x)
    biased = bits >> FRACTION_BITS & 0xFF
    whole = ((bits & FRACTION) + (jnp.minimum(biased, 1) << FRACTION_BITS)).astype(jnp.float32)
    # The result is whole * 2^shift steps of 2^-149, and a subnormal's bits count those steps.
    shift = jnp.maximum(biased, 1) - 1 + exponent
    steps = jnp.minimum(whole * power_of_two(shift), 2.0**FRACTION_BITS)
    subnormal = jnp.rint(steps).astype(jnp.int32)
    whole_bits = to_bits(whole)
    field = (whole_bits >> FRACTION_BITS) + shift - 149
    normal = jnp.where(field < 255, field << FRACTION_BITS | whole_bits & FRACTION, INFINITY)
    magnitude = jnp.where(steps < 2.0**FRACTION_BITS, subnormal, normal)
    return from_bits(magnitude | (bits & ~MAGNITUDE))


def divide(x: Array, divisor: jax.typing.ArrayLike) -> Array:
    """IEEE division. The barrier hides that the divisor is shared."""
    return x / lax.optimization_barrier(jnp.broadcast_to(divisor, x.shape).astype(x.dtype))


def round_to_e4m3(x: Array) -> Array:
    """Nearest, ties to even, saturating. Casts disagree past 448, so the clamp comes first."""
    return jnp.clip(x, -E4M3_MAX, E4M3_MAX).astype(jnp.float8_e4m3fn)
