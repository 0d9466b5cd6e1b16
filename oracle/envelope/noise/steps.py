"""One step of the reference in all runs at once.

Every array has a first axis for the runs: the centre and then the samples, or just one where they
cannot differ. Floats are float64, and integers int64. A primitive with no entry in `STEPS` is
worked out on the host, a run at a time, by its rule.
"""

import math
import operator
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from oracle.graph import Node
from oracle.model.dtypes import is_float

from ..rounding_samples import SAMPLES
from ..rules import RULES
from ..rules.indexing import gathered, scattered
from ..rules.sorting import axis_of, in_order
from .libraries import Array, Library

RUNS = 1 + SAMPLES
PUSH = 8  # spreads by which two of the samples are moved, ahead of a decision
STRAY_SCALE = 40  # a sample is at most √8 spreads out, so this many times that fits an int8

Step = Callable[..., Array]  # takes the library, the node and its operands


def step_for(library: Library, node: Node) -> Step:
    """The function that works a node out."""
    if stays_on_device(library, node):
        return STEPS[node.primitive]
    if node.primitive not in _INDEXED or not (node.float_bits and _has_elements(node)):
        return _on_host
    step, indices = _INDEXED[node.primitive]

    def indexed(library: Library, node: Node, *xs: Array) -> Array:
        is_sure = all(len(x) == 1 for x in xs[indices])
        return (step if is_sure else _on_host)(library, node, *xs)

    return indexed


def stays_on_device(library: Library, node: Node) -> bool:
    """Whether a step needs nothing of the host but its launch."""
    name = node.primitive
    if name not in STEPS or name not in RULES:
        return name in STEPS
    if name == "pad" and min(map(min, node.params["padding_config"]), default=0) < 0:
        return False
    if name in ("erf", "erfc") and not hasattr(library.xp, name):
        return False
    is_logic = name in _LOGIC and node.dtype == np.bool_
    return _has_elements(node) and (name in _MOVES or is_logic or node.float_bits > 8)


def _has_elements(node: Node) -> bool:
    return all(0 not in x.shape for x in (node, *node.operands))


def _load(library: Library, node: Node, x: np.ndarray) -> Array:
    if not is_float(x.dtype):
        return library.upload(x if x.dtype == np.bool_ else x.astype(np.int64))
    sent = library.upload(x.astype(np.promote_types(x.dtype, np.float32), copy=False))
    return library.xp.asarray(sent, dtype=library.xp.float64)


def _on_host(library: Library, node: Node, *xs: Array) -> Array:
    pairs = zip(node.operands, map(library.download, xs), strict=True)
    arrays = [x if operand.float_bits else x.astype(operand.dtype) for operand, x in pairs]

    def in_run(run: int) -> np.ndarray:
        own = [x[run % len(x), ...] for x in arrays]
        if "order" in node.params:  # which a kernel chose
            return np.asarray(in_order(node, own, node.params["order"]))
        result = np.broadcast_to(RULES[node.primitive].point(node, *own), node.shape)
        return result if node.float_bits else result.astype(node.dtype)

    return _load(library, node, np.stack([*map(in_run, range(max(map(len, xs), default=1)))]))


def _elementwise(function: Callable[..., Array]) -> Step:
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
    return _elementwise(lambda xp, node, *xs: getattr(xp, name)(*xs))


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
        result = sum((a[..., start:stop] @ b[:, :, start:stop]) ** 2 for start, stop in ends)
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


def _random(xp: Any, node: Node, x: Array, salt: Array, scale: Array) -> Array:
    """For each element and sample, a number between ±scale / 2^63 that depends on x alone.

    Like a real rounding error it is the same for values that agree in their first "bits" bits. It
    needs no generator, so it does not depend on how the graph is cut, nor on a loop's turn.
    """
    return ((x.view(xp.int64) & -(1 << 52 - node.params["bits"])) * salt) * scale


def _rounded(xp: Any, node: Node, x: Array, salt: Array, scale: Array, gain: Array) -> Array:
    result = _random(xp, node, x, salt, scale)
    result += gain
    result *= x
    return result


def _shaken(xp: Any, node: Node, x: Array, size: Array, salt: Array, scale: Array) -> Array:
    return x + size * _random(xp, node, x + size, salt, scale)


def _limited(xp: Any, node: Node, x: Array, limit: Array) -> Array:
    return xp.where(xp.abs(x) > limit, x * math.inf, x)


def _spread(xp: Any, x: Array) -> Array:
    """The samples' root mean square distance from the centre: 0 if all agree, NaN if one is lost."""
    if len(x) == 1:
        return xp.zeros_like(x)
    strays = xp.where(x[1:] == x[:1], 0.0, x[1:] - x[:1])
    return xp.sqrt(xp.mean(strays * strays, 0))[None]


def _pushed(xp: Any, node: Node, x: Array, rival: Array) -> Array:
    """Move the first two samples far out, one each way, so that they cross any threshold in reach."""
    if not node.params["open_ties"] and len(x) == 1 == len(rival):
        return x
    x, gap = (xp.broadcast_to(own, (RUNS, *node.shape)) for own in (x, x - rival))
    push = xp.nan_to_num(PUSH * _spread(xp, gap))
    if node.params["open_ties"]:
        push = push + (gap[:1] == 0) * (xp.abs(xp.nan_to_num(x[:1])) * 2.0**-50 + 1e-300)
    push = xp.where(gap[1:2] < gap[:1], -push, push)
    moved = xp.where(xp.isfinite(gap[:1]), gap[:1] + rival, x)
    return xp.concatenate([x[:1], moved[1:2] + push, moved[2:3] - push, x[3:]], 0)


def _rivalled(library: Library, node: Node, x: Array) -> Array:
    """Like `_pushed`, for values that are put in order. Neighbours in rank move opposite ways."""
    runs = np.array(np.broadcast_to(library.download(x), (RUNS, *node.shape)))
    centre, axis = runs[0], axis_of(node)
    push = np.nan_to_num(PUSH * _spread(np, runs)[0])
    push += node.params["open_ties"] * (np.abs(np.nan_to_num(centre)) * 2.0**-50 + 1e-300)
    push *= np.argsort(np.argsort(centre, axis), axis) % 2 * 2 - 1
    runs[1], runs[2] = centre + push, centre - push
    return library.upload(runs)


def _strays(library: Library, node: Node, x: Array) -> np.ndarray:
    xp, x = library.xp, library.xp.broadcast_to(x, (RUNS, *node.shape))
    strays = xp.nan_to_num((x[1:] - x[:1]) * (STRAY_SCALE / _spread(xp, x)), posinf=0, neginf=0)
    return library.download(xp.asarray(strays, dtype=xp.int8))


_MOVES: dict[str, Step] = {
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
    "select_n": _elementwise(_select),
}
_LOGIC = {
    **{name: _elementwise(_operator(name)) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    **{name: _named(f"logical_{name}") for name in ("and", "or", "not")},
    "is_finite": _named("isfinite"),
}
_SAME_NAME = "add abs floor ceil square sqrt exp exp2 expm1 log log2 log1p tanh sin cos erf erfc"
_RENAMED = {"add_any": "add", "sub": "subtract", "mul": "multiply", "div": "divide"}
_RENAMED |= {"neg": "negative", "max": "maximum", "min": "minimum"}

# Steps that read their indices on the host, each with the operands that hold those.
_INDEXED: dict[str, tuple[Step, slice]] = {
    "gather": (_gather, slice(1, 2)),
    "scatter-add": (_scatter_add, slice(1, 2)),
    "dynamic_slice": (_dynamic_slice, slice(1, None)),
    "dynamic_update_slice": (_dynamic_update, slice(2, None)),
}
STEPS: dict[str, Step] = {
    **_MOVES,
    **_LOGIC,
    **{name: _named(name) for name in _SAME_NAME.split()},
    **{name: _named(own) for name, own in _RENAMED.items()},
    "pow": _elementwise(_operator("pow")),
    "rsqrt": _elementwise(lambda xp, node, x: 1 / xp.sqrt(x)),
    "logistic": _elementwise(lambda xp, node, x: 1 / (1 + xp.exp(-x))),
    "integer_pow": _elementwise(lambda xp, node, x: x ** node.params["y"]),
    "convert_element_type": lambda lib, node, x: lib.xp.asarray(x, dtype=lib.xp.float64),
    "reduce_sum": _reduction("sum"),
    "reduce_max": _reduction("amax"),
    "reduce_min": _reduction("amin"),
    "cumsum": _cumsum,
    "dot_general": _dot,
    # The noise model's own, which `model` puts into the graph.
    "constant": lambda lib, node: node.params["value"],
    "load": _load,
    "store": lambda lib, node, x: lib.download(x),
    "centre": lambda lib, node, x: x[:1],
    "spread": lambda lib, node, x: _spread(lib.xp, x),
    "strays": _strays,
    "rounded": _elementwise(_rounded),
    "shaken": _elementwise(_shaken),
    "limited": _elementwise(_limited),
    "pushed": _elementwise(_pushed),
    "rivalled": _rivalled,
}
