"""Primitives that are written in JAX, in terms of others that have a rule."""

import math
from collections.abc import Callable
from functools import reduce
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


def _polynomial(x: jax.Array, *coefficients: jax.Array, **ignored: Any) -> jax.Array:
    """By Horner's rule. The constant term comes first."""
    return reduce(lambda total, coefficient: total * x + coefficient, reversed(coefficients))


def _expanded(*operands: jax.Array, _prim: Any) -> list[jax.Array]:
    """A high-level primitive, such as searchsorted's, knows its own form in plain ones."""
    return jax.tree.leaves(_prim.expand(*jax.tree.unflatten(_prim.in_tree, operands)))


REWRITES: dict[str, Callable[..., Any]] = {
    "ragged_dot_general": _ragged_dot,
    "polynomial": _polynomial,
    "call_hi_primitive": _expanded,
    # A kernel is free to fuse a product with a sum, or not to.
    "fma": lambda x, y, z: x * y + z,
    "fmuladd": lambda x, y, z: x * y + z,
    "exp2m1": lambda x, **ignored: jnp.expm1(x * math.log(2)),
    "log2p1": lambda x, **ignored: jnp.log1p(x) / math.log(2),
    "sinpi": lambda x, **ignored: jnp.sin(x * math.pi),
    "cospi": lambda x, **ignored: jnp.cos(x * math.pi),
    "tanpi": lambda x, **ignored: jnp.tan(x * math.pi),
    "asinpi": lambda x, **ignored: jnp.arcsin(x) / math.pi,
    "acospi": lambda x, **ignored: jnp.arccos(x) / math.pi,
    "atanpi": lambda x, **ignored: jnp.arctan(x) / math.pi,
    "atan2pi": lambda y, x, **ignored: jnp.arctan2(y, x) / math.pi,
    # Each platform's branch means the same, and the last is the portable one.
    "platform_index": lambda platforms: len(platforms) - 1,
}
