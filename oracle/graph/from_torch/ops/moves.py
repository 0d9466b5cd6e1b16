"""New tensors, copies and casts, and ops that only move elements."""

from typing import Any

import jax.numpy as jnp
from jax import lax

from oracle.model.dtypes import is_float

from .rule import Array, Out, Rule, cast


def _filled(value: Any) -> Rule:
    return lambda out, *_, **__: lax.broadcast(cast(value, out.dtype), out.shape)


def _full(out: Out, _: Any, **options: Any) -> Array:
    value = options.get("fill_value", options.get("value"))
    return jnp.broadcast_to(cast(value, out.dtype), out.shape)


def _arange(out: Out, first: Any, end: Any = None, step: Any = 1) -> Array:
    start = 0 if end is None else first
    if is_float(out.dtype) and not all(float(x).is_integer() for x in (start, step)):
        return cast(start, out.wide) + lax.iota(out.wide, out.shape[0]) * cast(step, out.wide)
    counts = lax.iota(jnp.int64, out.shape[0])
    counts = counts if (start, step) == (0, 1) else counts * int(step) + int(start)
    return cast(counts, out.dtype, is_meant=True)


def _cat(out: Out, parts: list[Array], dim: int = 0) -> Array:
    parts = [cast(x, out.dtype) for x in parts if x.shape != (0,)]  # which goes with any shape
    return lax.concatenate(parts, dim % len(out.shape)) if parts else _filled(0)(out)


def _stack(out: Out, parts: list[Array], dim: int = 0) -> Array:
    return _cat(out, [lax.expand_dims(x, [dim]) for x in parts], dim)


def _pad(out: Out, x: Array, pad: list[int], value: Any = 0) -> Array:
    ends = [(pad[index], pad[index + 1], 0) for index in range(0, len(pad), 2)]
    return lax.pad(x, cast(value, x.dtype), [(0, 0, 0)] * (x.ndim - len(ends)) + ends[::-1])


def _flip(out: Out, x: Array, dims: list[int]) -> Array:
    return lax.rev(x, [axis % x.ndim for axis in dims]) if x.ndim else x


def _same(out: Out, x: Array) -> Array:
    return x


_EMPTY = "empty empty_like new_empty empty_strided new_empty_strided empty_permuted"

OPS: dict[str, Rule] = {
    **dict.fromkeys(["clone", "_to_copy", "convert_element_type", "reshape"], _same),
    **dict.fromkeys([*_EMPTY.split(), "zeros", "zeros_like", "new_zeros", "zero"], _filled(0)),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], _filled(1)),
    **dict.fromkeys(["full", "full_like", "new_full", "fill"], _full),
    "scalar_tensor": lambda out, value: cast(value, out.dtype),
    "arange": _arange,
    "iota": lambda out, length, start, step: _arange(out, start, length, step),
    "cat": _cat,
    "stack": _stack,
    "constant_pad_nd": _pad,
    "flip": _flip,
    "rev": _flip,
    "repeat": lambda out, x, repeats: jnp.tile(x, repeats),
    "tril": lambda out, x, diagonal=0: jnp.tril(x, diagonal),
    "triu": lambda out, x, diagonal=0: jnp.triu(x, diagonal),
}
