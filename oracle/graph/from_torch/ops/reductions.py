"""Reductions, scans, softmaxes and sorting."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from oracle.model.dtypes import is_float

from ...flatten import UNSTABLE
from .rule import Array, Out, Rule, along, axes_of, cast, takes_all


def _total(function: Callable[..., Array]) -> Rule:
    """A rule for a sum or a product. `dims`, the name in torch's prims, may be empty."""

    def rule(out: Out, x: Array, dim: Any = None, dims: Any = None) -> Array:
        axes = axes_of(x, dim) if dims is None else tuple(dims)
        return function(cast(x, out.wide), axes)

    return rule


def _mean(x: Array, axes: tuple[int, ...], fewer: float = 0) -> Array:
    count = max(math.prod(x.shape[axis] for axis in axes) - fewer, 0)
    return lax.div(lax.reduce_sum(x, axes), cast(count, x.dtype))


def _var_mean(
    out: Out, x: Array, dim: Any = None, correction: float | None = None
) -> tuple[Array, Array]:
    x, axes = cast(x, out.wide), axes_of(x, dim)
    centred = x - lax.expand_dims(mean := _mean(x, axes), axes)
    return _mean(centred * centred, axes, 1 if correction is None else correction), mean


def _extreme(function: Callable[..., Array], place: Callable[..., Array] | None = None) -> Rule:
    def rule(out: Out, x: Array, dim: Any = None, dims: Any = None) -> Any:
        values = function(x, axes_of(x, dim) if dims is None else tuple(dims))
        return (values, _place(place)(out, x, dim)) if place and dim is not None else values

    return rule


def _place(function: Callable[..., Array]) -> Rule:
    def rule(out: Out, x: Array, dim: int | None = None) -> Array:
        x, axis = along(x.ravel() if dim is None else x, dim or 0)
        return function(x, axis, jnp.int64)

    return rule


def _test(function: Callable[..., Array]) -> Rule:
    def rule(out: Out, x: Array, dim: Any = None) -> Array:
        return function(cast(x, np.dtype(bool)), () if dim == [] else axes_of(x, dim))

    return rule


def _scan(function: Callable[..., Array]) -> Rule:
    return lambda out, x, dim: function(*along(cast(x, out.wide), dim))


def _running_extreme(function: Callable[..., Array], reaches: Callable[..., Array]) -> Rule:
    def rule(out: Out, x: Array, dim: int) -> tuple[Array, Array]:
        x, axis = along(x, dim)
        is_best = reaches(x, function(lax.stop_gradient(x), axis)) | (x != x)
        places = lax.cummax(jnp.where(is_best, _places(x, axis), 0), axis)
        return jnp.take_along_axis(x, places, axis, mode="clip"), places

    return rule


def _softmax(function: Callable[..., Array]) -> Rule:
    def rule(out: Out, x: Array, dim: int, half_to_float: bool = False) -> Array:
        return function(*along(cast(x, out.wide), dim))

    return rule


def safe_softmax(x: Array, axis: int) -> Array:
    """A softmax that gives zeros for a row that is masked whole."""
    is_masked = (x == -jnp.inf).all(axis, keepdims=True)
    return jnp.where(is_masked, 0, jax.nn.softmax(jnp.where(is_masked, 0, x), axis))


def _norm(out: Out, x: Array, ord: float = 2, dim: Any = None) -> Array:
    x, axes = cast(x, out.wide), axes_of(x, dim)
    if math.isinf(ord):
        return (lax.reduce_max if ord > 0 else lax.reduce_min)(jnp.abs(x), axes)
    if ord in (0, 1):
        return lax.reduce_sum(jnp.abs(x) if ord else cast(x != 0, x.dtype), axes)
    if ord == 2:
        return lax.sqrt(lax.reduce_sum(x * x, axes))
    return lax.reduce_sum(jnp.abs(x) ** ord, axes) ** (1 / ord)


def _places(x: Array, axis: int) -> Array:
    return lax.broadcasted_iota(jnp.int64, x.shape, axis)


def _ranked(x: Array, k: int, dim: int, descends: bool, is_stable: bool) -> tuple[Array, ...]:
    """The first k values in order, and their places. Only a stable order settles ties."""
    x, axis = along(x, dim)
    if not descends:
        in_order = lax.sort_key_val(x, _places(x, axis), axis, is_stable)
        return tuple(lax.slice_in_dim(own, 0, k, 1, axis) for own in in_order)
    with nullcontext() if is_stable else jax.named_scope(UNSTABLE):
        found = lax.top_k(jnp.moveaxis(x, axis, -1), k)
    return tuple(jnp.moveaxis(own, -1, axis) for own in found)


def _top(
    out: Out, x: Array, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Array, ...]:
    return _ranked(x, k, dim, largest, is_stable=False)


def _sort(out: Out, x: Array, stable: Any = None, dim: int = -1, descending: bool = False) -> Any:
    return _ranked(x, along(x, dim)[0].shape[dim], dim, descending, bool(stable))


def _kth(out: Out, x: Array, k: int, dim: int = -1) -> tuple[Array, ...]:
    return tuple(jnp.take(own, k - 1, dim) for own in _top(out, x, k, dim, largest=False))


def _median(out: Out, x: Array, dim: int | None = None) -> Any:
    """The lower of two middle values, or the first NaN."""
    x, axis = along(x.ravel() if dim is None else x, dim or 0)
    value, place = _kth(out, x, (x.shape[axis] + 1) // 2, axis)
    if is_float(x.dtype):
        has_nan = (x != x).any(axis)
        value = jnp.where(has_nan, jnp.nan, value)
        place = jnp.where(has_nan, jnp.argmax(x != x, axis), place)
    return value if dim is None else (value, place)


def _searchsorted(
    out: Out, ends: Array, out_int32: bool = False, right: bool = False, **others: Any
) -> Array:
    if others.get("sorter") is not None:
        ends = jnp.take_along_axis(ends, others["sorter"], -1)
    x = jnp.asarray(others["self"])
    ends, x = (ends if ends.ndim == 1 else ends[..., None, :]), x[..., None]
    is_past = ~(ends > x) if right or others.get("side") == "right" else ~(ends >= x)
    return is_past.sum(-1)


OPS: dict[str, Rule] = {
    "sum": _total(lambda x, axes: x.any(axes) if x.dtype == bool else lax.reduce_sum(x, axes)),
    "prod": _total(lambda x, axes: jnp.prod(x, axes, x.dtype)),
    "mean": _total(_mean),
    "logsumexp": _total(jax.nn.logsumexp),
    "var_mean": _var_mean,
    "var": lambda out, x, **options: _var_mean(out, x, **options)[0],
    "linalg_vector_norm": _norm,
    "amax": _extreme(jnp.max),
    "amin": _extreme(jnp.min),
    "max": _extreme(jnp.max, lax.argmax),
    "min": _extreme(jnp.min, lax.argmin),
    "argmax": _place(lax.argmax),
    "argmin": _place(lax.argmin),
    "any": _test(jnp.any),
    "all": _test(jnp.all),
    "cumsum": _scan(lax.cumsum),
    "cumprod": _scan(lax.cumprod),
    "logcumsumexp": _scan(lax.cumlogsumexp),
    "cummax": _running_extreme(lax.cummax, lax.ge),
    "cummin": _running_extreme(lax.cummin, lax.le),
    "_softmax": _softmax(jax.nn.softmax),
    "_log_softmax": _softmax(jax.nn.log_softmax),
    "_safe_softmax": takes_all(_softmax(safe_softmax)),
    "topk": _top,
    "sort": _sort,
    "kthvalue": _kth,
    "median": _median,
    "searchsorted": _searchsorted,
}
