"""Ops whose result shares its operand's memory. Each rule gives a `View`, and takes no tensor."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from oracle.errors import DeclarationError

from ..places import View
from ..recording.parts import Part
from .rule import Array, Out, unseen_by_autograd

WHOLE = View(lambda x: x, lambda x, new: new, is_plain=True)
DETACHED = View(lax.stop_gradient, unseen_by_autograd)


def _reshaped(out: Out, **_: Any) -> View:
    base, shape = out.arguments[0], out.shape
    is_plain = base.dtype == out.meta.dtype
    if is_plain and base.shape == shape:
        return WHOLE
    return View(lambda x: _as(x, out.dtype, shape), lambda x, y: _as(y, x.dtype, x.shape), is_plain)


def _as(x: Array, dtype: np.dtype, shape: tuple[int, ...]) -> Array:
    if x.dtype != dtype:
        parts = dtype.itemsize // x.dtype.itemsize
        x = x.reshape(*shape, parts) if parts > 1 else x
        is_bool = np.dtype(bool) in (x.dtype, dtype)
        x = x.astype(dtype) if is_bool else lax.bitcast_convert_type(x, dtype)
    return lax.reshape(x, shape)


def _permuted(out: Out, **order: Sequence[int]) -> View:
    axes = [axis % len(out.shape) for axis in next(iter(order.values()))]
    return View(
        lambda x: lax.transpose(x, axes), lambda x, y: lax.transpose(y, np.argsort(axes)), True
    )


def _transposed(out: Out, dim0: int = 0, dim1: int = -1, **order: Sequence[int]) -> View:
    axes = list(range(len(out.shape)))
    if axes:
        axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
    return _permuted(out, **order or {"dims": axes})


def _sliced(
    out: Out, dim: int = 0, start: int | None = None, end: Any = None, step: int = 1
) -> View:
    base = out.arguments[0]
    axis = dim % base.ndim
    taken = range(base.shape[axis])[start:end:step]
    first, last = (taken[0], taken[-1] + 1) if taken else (0, 0)
    shape = *base.shape[:axis], len(taken), *base.shape[axis + 1 :]
    if out.shape == base.shape:
        return WHOLE

    def get(x: Array) -> Array:
        return lax.reshape(lax.slice_in_dim(x, first, last, step, axis), out.shape)

    def put(x: Array, new: Array) -> Array:
        ends = lax.slice_in_dim(x, 0, first, 1, axis), lax.slice_in_dim(x, last, None, 1, axis)
        parts = [ends[0], lax.reshape(new, shape), ends[1]]
        return lax.concatenate([part for part in parts if part.size] or [x], axis)

    if step != 1:
        return _by_places(get)
    if not taken or first % len(taken):
        return View(get, put, is_plain=True)
    part = Part(axis, len(taken), base.shape[axis] // len(taken), out.meta.ndim < base.ndim)
    return View(get, put, True, part, first // len(taken))


def _by_places(get: Callable[[Array], Array]) -> View:
    """A view that is written through the flat index of each of its elements."""

    def put(x: Array, new: Array) -> Array:
        places = get(lax.iota(jnp.int64, x.size).reshape(x.shape))
        return x.ravel().at[places.ravel()].set(new.ravel()).reshape(x.shape)

    return View(get, put)


def _broadcast(out: Out, broadcast_dimensions: Sequence[int] | None = None, **_: Any) -> View:
    rank, shape = out.arguments[0].ndim, out.shape
    axes = range(len(shape) - rank, len(shape))
    kept = axes if broadcast_dimensions is None else broadcast_dimensions
    return _by_places(lambda x: lax.broadcast_in_dim(x, shape, tuple(kept)))


def _unfolded(out: Out, dimension: int, size: int, step: int) -> View:
    base = out.arguments[0]
    if not base.ndim:
        return _by_places(lambda x: x[None][:size])
    axis = dimension % base.ndim
    places = np.arange(out.shape[axis])[:, None] * step + np.arange(size)
    return _by_places(lambda x: jnp.moveaxis(jnp.take(x, places, axis, mode="clip"), axis + 1, -1))


def _strided(out: Out, **_: Any) -> View:
    """`as_strided`, where it stays within a tensor that has no gaps."""
    base, view = out.arguments[0], out.meta
    order = sorted(range(base.ndim), key=base.stride, reverse=True)
    first = view.storage_offset() - base.storage_offset()
    last = first + sum((n - 1) * step for n, step in zip(view.shape, view.stride(), strict=True))
    is_inside = 0 <= first <= last < base.numel() and base.permute(order).is_contiguous()
    if view.numel() and not is_inside:
        raise DeclarationError("the oracle has no rule for an `as_strided` that leaves its tensor")

    def get(x: Array) -> Array:
        steps = enumerate(view.stride())
        places = sum(lax.broadcasted_iota(jnp.int64, out.shape, axis) * n for axis, n in steps)
        return lax.transpose(x, order).ravel()[first + places]

    return _by_places(get)


_RESHAPES = (
    "view _unsafe_view _reshape_alias alias squeeze unsqueeze lift_fresh view_of collapse_view "
    "split_dim"
)

VIEWS: dict[str, Callable[..., View]] = {
    **dict.fromkeys(_RESHAPES.split(), _reshaped),
    **dict.fromkeys(["t", "transpose"], _transposed),
    **dict.fromkeys(["expand", "broadcast_in_dim"], _broadcast),
    "detach": lambda out: DETACHED,
    "permute": _permuted,
    "slice": _sliced,
    "select": lambda out, dim, index: _sliced(out, dim, index, index + 1 or None),
    "diagonal": lambda out, offset=0, dim1=0, dim2=1: _by_places(
        lambda x: jnp.diagonal(x, offset, dim1, dim2)
    ),
    "unfold": _unfolded,
    "as_strided": _strided,
}
