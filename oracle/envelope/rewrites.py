"""Primitives that are written in JAX, in terms of others that have a rule."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from oracle.errors import DeclarationError


def _ragged_dot(
    lhs: jax.Array,
    rhs: jax.Array,
    sizes: jax.Array,
    *,
    ragged_dot_dimension_numbers: Any,
    preferred_element_type: Any,
    **ignored: Any,
) -> jax.Array:
    """One dense product, with a copy of `lhs` for each group that is zero outside that group."""
    numbers = ragged_dot_dimension_numbers
    (summed, summed_right), (batch, _) = numbers.dot_dimension_numbers
    (ragged,) = numbers.lhs_ragged_dimensions
    if batch or sizes.ndim > 1:
        raise DeclarationError("the oracle cannot bound a ragged_dot with batch axes; use lax.map")
    ends, index = jnp.cumsum(sizes)[:, None], jnp.arange(lhs.shape[ragged])
    inside = (ends - sizes[:, None] <= index) & (index < ends)
    others = [axis + 1 for axis in range(lhs.ndim) if axis != ragged]
    copies = jnp.where(jnp.expand_dims(inside, others), lhs, 0)
    groups = list(numbers.rhs_group_dimensions)
    axes = [0] * len(groups) + [axis + 1 for axis in summed], groups + list(summed_right)
    return lax.dot_general(copies, rhs, (axes, ((), ())), None, preferred_element_type)


REWRITES: dict[str, Callable[..., Any]] = {
    "ragged_dot_general": _ragged_dot,
    # Each platform's branch means the same, and the last is the portable one.
    "platform_index": lambda platforms: len(platforms) - 1,
}
