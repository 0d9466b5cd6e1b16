"""Primitives and library functions, written in JAX in terms of primitives that have a rule."""

import math
import os
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from oracle.errors import DeclarationError
from oracle.model.packing import is_packed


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
    """A polynomial by Horner's rule. The constant term comes first."""
    return reduce(lambda total, coefficient: total * x + coefficient, reversed(coefficients))


def _expanded(*operands: jax.Array, _prim: Any) -> list[jax.Array]:
    """Expand a high-level primitive, such as searchsorted's, into plain ones."""
    return jax.tree.leaves(_prim.expand(*jax.tree.unflatten(_prim.in_tree, operands)))


def _packed(x: jax.Array, new_dtype: np.dtype) -> jax.Array:
    """A bitcast of 4-bit elements along the last axis to one word, with the first lowest."""
    word = np.dtype(f"u{new_dtype.itemsize}")
    fields = lax.bitcast_convert_type(x, jnp.uint4).astype(word)
    shifted = (lax.index_in_dim(fields, i, x.ndim - 1, False) << 4 * i for i in range(x.shape[-1]))
    return lax.bitcast_convert_type(reduce(lax.bitwise_or, shifted), new_dtype)


def _unpacked(x: jax.Array, new_dtype: np.dtype) -> jax.Array:
    """A bitcast of each word to 4-bit elements, along a new last axis."""
    words = lax.bitcast_convert_type(x, np.dtype(f"u{x.dtype.itemsize}"))
    fields = [words >> 4 * i & 15 for i in range(2 * x.dtype.itemsize)]
    return lax.bitcast_convert_type(jnp.stack(fields, -1).astype(jnp.uint4), new_dtype)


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


def _gamma(x: jax.Array) -> jax.Array:
    from jax.scipy.special import gammasgn  # slow to import, and few ops need it

    return gammasgn(x) * jnp.exp(lax.lgamma(x))


def _ndtr(x: jax.Array) -> jax.Array:
    return lax.erfc(x * -math.sqrt(0.5)) / 2


def _log_ndtr(x: jax.Array) -> jax.Array:
    from jax.scipy.special import erfcx

    tail = jnp.log(erfcx(x * -math.sqrt(0.5)) / 2) - x * x / 2
    return jnp.where(x < -1, tail, jnp.log1p(-_ndtr(-x)))


def _soft_sign(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """soft_sign(x), and the square root of its slope."""
    y = jnp.where(jnp.isinf(x), jnp.sign(x), x / (1 + jnp.abs(x)))
    return y, 1 - jnp.abs(y)


# JAX 0.12 works these functions out to the last bit, by routes that intervals cannot follow or that
# leave a kernel no room. Each is bounded by its usual formula instead. The keys are JAX's names.
USUAL_FORMULAS: dict[str, Callable[..., Any]] = {
    "gamma_real": _gamma,
    "_ndtr": _ndtr,
    "_log_ndtr": _log_ndtr,
    "_erfcx_grad": lambda x, y: 2 * x * y - 2 / math.sqrt(math.pi),
    "_logit": lambda x: jnp.log(x / (1 - x)),
    "_soft_sign_and_scale": _soft_sign,
}


def rewrite_of(equation: Any) -> Callable[..., Any] | None:
    """The function of its operands that takes an equation's place, if one does."""
    if rewrite := REWRITES.get(equation.primitive.name):
        return partial(rewrite, **equation.params)
    if equation.primitive.name == "bitcast_convert_type":
        old, new = equation.invars[0].aval.dtype, np.dtype(equation.params["new_dtype"])
        if is_packed(old) != is_packed(new):
            return partial(_packed if is_packed(old) else _unpacked, new_dtype=new)
    if equation.primitive.name != "custom_jvp_call":
        return None
    called = equation.params["call_jaxpr"]
    name, _, place = getattr(called, "jaxpr", called).debug_info.func_src_info.partition(" at ")
    return USUAL_FORMULAS.get(name) if place.startswith(jax.__path__[0] + os.sep) else None
