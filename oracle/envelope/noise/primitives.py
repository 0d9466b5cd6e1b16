"""JAX's common primitives, on arrays that have a first axis for the runs."""

import math
import operator
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from oracle.graph import Node

from ..rounding_samples import SAMPLES
from ..rules.indexing import gathered, scattered
from .libraries import Array, Library

RUNS = 1 + SAMPLES

Step = Callable[..., Array]  # takes the library, the node and its operands


def elementwise(function: Callable[..., Array]) -> Step:
    """A step from function(xp, node, *operands), in which a scalar stands for each element."""

    def step(library: Library, node: Node, *xs: Array) -> Array:
        ones = (1,) * len(node.shape)
        aligned = (x.reshape(-1, *ones) if x.ndim == 1 else x for x in xs)
        result = function(library.xp, node, *aligned)
        if result.shape[1:] == node.shape:
            return result
        return library.xp.broadcast_to(result, (len(result), *node.shape))

    return step


def _named(name: str) -> Step:
    return elementwise(lambda xp, node, *xs: getattr(xp, name)(*xs))


def _operator(name: str) -> Callable[..., Array]:
    return lambda xp, node, *xs: getattr(operator, name)(*xs)


def _select(xp: Any, node: Node, which: Array, *cases: Array) -> Array:
    result = cases[0]
    for index, case in enumerate(cases[1:], 1):
        result = xp.where(which if node.operands[0].dtype == bool else which == index, case, result)
    return result


def _past_runs(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(int(axis) + 1 for axis in axes)


def _permuted(xp: Any, x: Array, order: Sequence[int]) -> Array:
    return xp.moveaxis(x, _past_runs(order), tuple(range(1, x.ndim)))


def _alike(xp: Any, xs: Sequence[Array]) -> list[Array]:
    """The arrays, each with as many runs as any has."""
    runs = max(map(len, xs))
    return [x if len(x) == runs else xp.broadcast_to(x, (runs, *x.shape[1:])) for x in xs]


def stacked(xp: Any, xs: Sequence[Array], axis: int = 0) -> Array:
    return xp.stack(_alike(xp, xs), axis + 1)


def joined(xp: Any, xs: Sequence[Array], axis: int = 0) -> Array:
    return xp.concatenate(_alike(xp, xs), axis + 1)


def along(axis: int, index: slice | int) -> tuple[slice | int, ...]:
    return (*[slice(None)] * (axis + 1), index)


def _reshape(library: Library, node: Node, x: Array) -> Array:
    order = node.params.get("dimensions") if node.primitive == "reshape" else None
    return (_permuted(library.xp, x, order) if order else x).reshape(len(x), *node.shape)


def _broadcast(library: Library, node: Node, x: Array) -> Array:
    sizes = dict(zip(node.params["broadcast_dimensions"], x.shape[1:], strict=True))
    x = x.reshape(len(x), *(sizes.get(axis, 1) for axis in range(len(node.shape))))
    return library.xp.broadcast_to(x, (len(x), *node.shape))


def _slice(library: Library, node: Node, x: Array) -> Array:
    starts, stops, steps = (node.params[k] for k in ("start_indices", "limit_indices", "strides"))
    return x[(slice(None), *map(slice, starts, stops, steps or [1] * len(starts)))]


def _split(library: Library, node: Node, x: Array) -> Array:
    axis, start = node.params["axis"], int(sum(node.params["sizes"][: node.params["result"]]))
    return x[along(axis, slice(start, start + node.shape[axis]))]


def _pad(library: Library, node: Node, x: Array, fill: Array) -> Array:
    result = library.empty((max(len(x), len(fill)), *node.shape), x)
    result[...] = fill.reshape(-1, *[1] * len(node.shape))
    ends = zip(node.params["padding_config"], node.shape, strict=True)
    result[(slice(None), *(slice(a, size - b, gap + 1) for (a, b, gap), size in ends))] = x
    return result


def _reduction(name: str) -> Step:
    def step(library: Library, node: Node, x: Array) -> Array:
        axes = _past_runs(node.params["axes"])
        return getattr(library.xp, name)(x, axes) if axes else x

    return step


def _cumsum(library: Library, node: Node, x: Array) -> Array:
    xp, axis = library.xp, node.params["axis"] + 1
    x = xp.broadcast_to(x, (RUNS, *node.shape))  # a GPU adds up a lone row in any order
    if node.params["reverse"]:
        return xp.flip(xp.cumsum(xp.flip(x, (axis,)), axis), (axis,))
    return xp.cumsum(x, axis)


def _matrices(xp: Any, node: Node, side: int, x: Array) -> Array:
    """An operand of a product as [runs, batch, free, summed]."""
    summed, batch = (list(axes[side]) for axes in node.params["dimension_numbers"])
    free = [axis for axis in range(x.ndim - 1) if axis not in summed + batch]
    sizes = (math.prod(x.shape[axis + 1] for axis in axes) for axes in (batch, free, summed))
    return _permuted(xp, x, batch + free + summed).reshape(len(x), *sizes)


def _dot(library: Library, node: Node, *xs: Array) -> Array:
    """A product or, with "parts", the sum of the squares of that many partial products."""
    a, b = (_matrices(library.xp, node, side, x) for side, x in enumerate(xs))
    b = b.swapaxes(2, 3)
    if parts := node.params.get("parts"):
        ends = pairwise(a.shape[3] * part // parts for part in range(parts + 1))
        result: Array = sum((a[..., start:stop] @ b[:, :, start:stop]) ** 2 for start, stop in ends)
    else:
        result = a * b if a.shape[3] == 1 else a @ b
    return result.reshape(len(result), *node.shape)


def _whole_numbers(library: Library, node: Node, x: Array) -> np.ndarray:
    return library.download(x)[0, ...].astype(node.dtype)


def _gather(library: Library, node: Node, x: Array, indices: Array) -> Array:
    places = gathered(node).places(_whole_numbers(library, node.operands[1], indices))
    size = math.prod(x.shape[1:])
    taken = x.reshape(len(x), size)[:, library.upload(np.minimum(places, size - 1).reshape(-1))]
    if (skipped := places.reshape(-1) == size).any():
        taken[:, library.upload(skipped)] = float(node.params.get("fill_value") or 0)
    return taken.reshape(len(x), *node.shape)


def _scatter_add(library: Library, node: Node, x: Array, indices: Array, terms: Array) -> Array:
    places = scattered(node).places(_whole_numbers(library, node.operands[1], indices))
    totals = library.empty((len(terms), math.prod(node.shape) + 1), terms)
    totals[...] = 0
    library.add_at(totals, library.upload(places.reshape(-1)), terms.reshape(len(terms), -1))
    return x + totals[:, :-1].reshape(len(terms), *node.shape)


def _window(library: Library, outer: Node, inner: Node, starts: Sequence[Array]) -> tuple:
    given = (int(library.download(start)[0]) for start in starts)
    sizes = zip(given, outer.shape, inner.shape, strict=True)
    firsts = [min(max(start, 0), whole - size) for start, whole, size in sizes]
    return (slice(None), *(slice(a, a + n) for a, n in zip(firsts, inner.shape, strict=True)))


def _dynamic_slice(library: Library, node: Node, x: Array, *starts: Array) -> Array:
    return x[_window(library, node.operands[0], node, starts)]


def _dynamic_update(library: Library, node: Node, x: Array, new: Array, *starts: Array) -> Array:
    result = library.empty((max(len(x), len(new)), *node.shape), x)
    result[...] = x
    result[_window(library, node, node.operands[1], starts)] = new
    return result


MOVES: dict[str, Step] = {
    "reshape": _reshape,
    "squeeze": _reshape,
    "broadcast_in_dim": _broadcast,
    "transpose": lambda lib, node, x: _permuted(lib.xp, x, node.params["permutation"]),
    "rev": lambda lib, node, x: lib.xp.flip(x, _past_runs(node.params["dimensions"])),
    "slice": _slice,
    "split": _split,
    "pad": _pad,
    "unstack": lambda _, node, x: x[along(node.params["axis"], node.params["result"])],
    "stack": lambda lib, node, *xs: stacked(lib.xp, xs, node.params["axis"]),
    "concatenate": lambda lib, node, *xs: joined(lib.xp, xs, node.params["dimension"]),
    "select_n": elementwise(_select),
}
LOGIC = {
    **{name: elementwise(_operator(name)) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    **{name: _named(f"logical_{name}") for name in ("and", "or", "not")},
    "is_finite": _named("isfinite"),
}
_SAME_NAME = "add abs floor ceil square sqrt exp exp2 expm1 log log2 log1p tanh sin cos erf erfc"
_RENAMED = {"add_any": "add", "sub": "subtract", "mul": "multiply", "div": "divide"}
_RENAMED |= {"neg": "negative", "max": "maximum", "min": "minimum"}

# Steps that read their indices on the host, each with the operands that hold those.
INDEXED: dict[str, tuple[Step, slice]] = {
    "gather": (_gather, slice(1, 2)),
    "scatter-add": (_scatter_add, slice(1, 2)),
    "dynamic_slice": (_dynamic_slice, slice(1, None)),
    "dynamic_update_slice": (_dynamic_update, slice(2, None)),
}
PRIMITIVES: dict[str, Step] = {
    **MOVES,
    **LOGIC,
    **{name: _named(name) for name in _SAME_NAME.split()},
    **{name: _named(own) for name, own in _RENAMED.items()},
    "pow": elementwise(_operator("pow")),
    "sign": elementwise(lambda xp, node, x: xp.where(xp.isnan(x), x, xp.sign(x))),
    "rsqrt": elementwise(lambda xp, node, x: 1 / xp.sqrt(x)),
    "logistic": elementwise(lambda xp, node, x: 1 / (1 + xp.exp(-x))),
    "integer_pow": elementwise(lambda xp, node, x: x ** node.params["y"]),
    "convert_element_type": lambda lib, node, x: lib.xp.asarray(x, dtype=lib.xp.float64),
    "reduce_sum": _reduction("sum"),
    "reduce_max": _reduction("amax"),
    "reduce_min": _reduction("amin"),
    "cumsum": _cumsum,
    "dot_general": _dot,
}
