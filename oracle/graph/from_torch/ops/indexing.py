"""Reading and writing by index."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from oracle.model.dtypes import is_float

from .rule import Array, Out, Rule, along, cast, widened

Indices = Sequence[Any]
_UPDATES = {None: "set", "sum": "add", "add": "add", "mean": "add", "amax": "max", "amin": "min"}
_UPDATES |= dict.fromkeys(["prod", "multiply"], "multiply")


def _key(indices: Indices) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _updated(x: Array, key: Any, new: Any, how: str | None, include_self: bool = True) -> Array:
    """x after a write to `x[key]`, which sets it or reduces into it."""
    x = cast(x, widened(x.dtype)) if how else x
    start = x
    if not include_self:
        ends = (
            (-jnp.inf, jnp.inf)
            if is_float(x.dtype)
            else (jnp.iinfo(x.dtype).min, jnp.iinfo(x.dtype).max)
        )
        start = x.at[key].set({"amax": ends[0], "amin": ends[1], "prod": 1}.get(how or "", 0))
    result = getattr(start.at[key], _UPDATES[how])(cast(new, x.dtype))
    if how != "mean":
        return result
    count = jnp.maximum(jnp.full_like(x, include_self).at[key].add(1), 1)
    return result / count if is_float(x.dtype) else result // count


def _places(x: Array, dim: int, index: Array) -> tuple[Array, ...]:
    """The key that `gather` and `scatter` mean."""
    index = jnp.atleast_1d(index)
    others = jnp.indices(index.shape, sparse=True)
    return tuple(index if axis == dim % x.ndim else others[axis] for axis in range(x.ndim))


def _gather(out: Out, x: Array, dim: int, index: Array, sparse_grad: bool = False) -> Array:
    if not index.size:
        return jnp.zeros(out.shape, x.dtype)
    (x, axis), index = along(x, dim), jnp.atleast_1d(index)
    limits = [x.shape[axis] if own == axis else n for own, n in enumerate(index.shape)]
    return jnp.take_along_axis(lax.slice(x, [0] * x.ndim, limits), index, axis, mode="clip")


def _scatter(how: str | None) -> Rule:
    def rule(out: Out, x: Array, dim: int, index: Array, **others: Any) -> Array:
        if not index.size:
            return x
        x, new = jnp.atleast_1d(x), others.get("src", others.get("value"))
        if "src" in others:
            new = lax.slice(jnp.atleast_1d(others["src"]), [0] * x.ndim, index.shape or (1,))
        own = others.get("reduce", how)
        return _updated(x, _places(x, dim, index), new, own, others.get("include_self", True))

    return rule


def _index_reduce(
    out: Out,
    x: Array,
    dim: int,
    index: Array,
    source: Array,
    reduce: str,
    include_self: bool = True,
) -> Array:
    x, axis = along(x, dim)
    return _updated(x, _key([*[None] * axis, jnp.atleast_1d(index)]), source, reduce, include_self)


def _index_put(out: Out, x: Array, indices: Indices, values: Array, accumulate: Any = False) -> Any:
    return _updated(x, _key(indices), values, "sum" if accumulate else None)


def _index_select(out: Out, x: Array, dim: int, index: Array) -> Array:
    x, axis = along(x, dim)
    return jnp.take(x, index, axis, mode="clip")


def _embedding(
    out: Out, table: Array, indices: Array, padding_idx: int = -1, **options: bool
) -> Array:
    if options.get("scale_grad_by_freq"):
        return NotImplemented
    rows = jnp.take(table, indices, 0, mode="clip")
    if padding_idx < 0:
        return rows
    return jnp.where((indices == padding_idx)[..., None], lax.stop_gradient(rows), rows)


OPS: dict[str, Rule] = {
    "index": lambda out, x, indices: x[_key(indices)],
    "index_put": _index_put,
    "index_select": _index_select,
    "index_reduce": _index_reduce,
    "embedding": _embedding,
    "gather": _gather,
    "scatter": _scatter(None),
    "scatter_add": _scatter("sum"),
    "scatter_reduce": _scatter(None),
}
