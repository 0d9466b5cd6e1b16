"""Which elements a gather, a scatter or a dynamic slice reaches, and the rules for reading them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np

from oracle.graph import Node

from ..interval import Interval, Value, choose, hull
from .rule import Rule, Sources, always, whole


@dataclass(frozen=True)
class IndexedAccess:
    """How the elements that are read or written, an array of `shape`, lie in the `operand`.

    The array's `window_axes` run along a window of sizes `window`, less its `dropped` axes. The
    array's other axes pick indices, which give the window's start along the `indexed` axes.
    """

    operand: tuple[int, ...]
    shape: tuple[int, ...]
    window: Sequence[int]
    window_axes: Sequence[int]
    dropped: Sequence[int]
    indexed: Sequence[int]
    batching: Mapping[int, int]
    skips: bool = False  # whether a window outside the operand is skipped, or else moved inside

    def places(self, indices: np.ndarray) -> np.ndarray:
        """Each element's flat place in the operand, or one past its end if it is skipped."""
        rank = len(self.shape)
        picking_axes = [axis for axis in range(rank) if axis not in self.window_axes]
        spanned = iter(self.window_axes)

        def counting(axis: int) -> np.ndarray:
            return np.arange(self.shape[axis]).reshape(-1, *[1] * (rank - 1 - axis))

        starts = np.expand_dims(indices.astype(np.int64), tuple(self.window_axes))
        flat, inside = np.zeros((), np.int64), np.ones((), bool)
        for axis, size in enumerate(self.operand):
            position = np.zeros((), np.int64)
            if axis in self.indexed:
                start = starts[..., list(self.indexed).index(axis)]
                position = np.clip(start, 0, size - self.window[axis])
                inside = inside & (position == start) if self.skips else inside
            if axis in self.batching:
                position = counting(picking_axes[self.batching[axis]])
            elif axis not in self.dropped:
                position = position + counting(next(spanned))
            flat = flat * size + position
        return np.broadcast_to(np.where(inside, flat, np.prod(self.operand, dtype=int)), self.shape)

    def each(self, of_windows: np.ndarray) -> np.ndarray:
        """Repeat one value for each window over that window's elements."""
        return np.broadcast_to(np.expand_dims(of_windows, tuple(self.window_axes)), self.shape)


class Reach:
    """The places that an access may reach, where rounding leaves its indices open.

    An index that is one of two neighbours, as after a floor, is tried both ways. One that is less
    sure than that is `astray`: it may be anywhere along the axes that are `open`.
    """

    def __init__(self, access: IndexedAccess, indices: Value) -> None:
        self.access, self.indices = access, Interval.of(indices)
        spans = self.indices.high - self.indices.low
        self._unsure = [i for i in range(spans.shape[-1]) if spans[..., i].any()]
        self.open = tuple(access.indexed[i] for i in self._unsure)
        self.sure = access.each(~spans.any(-1))
        self.astray = access.each((spans > 1).any(-1))

    def places(self) -> Iterator[np.ndarray]:
        for highs in product((False, True), repeat=len(self._unsure)):
            is_high = np.zeros(self.indices.low.shape[-1], bool)
            is_high[self._unsure] = highs
            yield self.access.places(np.where(is_high, self.indices.high, self.indices.low))

    def lines(self) -> np.ndarray:
        """Each element's place with its open indices at 0, to stand for all that they may be."""
        first = self.indices.low.copy()
        first[..., self._unsure] = 0
        return self.access.places(first)


def gathered(node: Node) -> IndexedAccess:
    dims = node.params["dimension_numbers"]
    batching = dict(zip(dims.operand_batching_dims, dims.start_indices_batching_dims, strict=True))
    return IndexedAccess(
        node.operands[0].shape, node.shape, node.params["slice_sizes"], dims.offset_dims,
        dims.collapsed_slice_dims, dims.start_index_map, batching,
        skips=node.params["mode"].name == "FILL_OR_DROP",
    )  # fmt: skip


def scattered(node: Node) -> IndexedAccess:
    dims, (operand, _, updates) = node.params["dimension_numbers"], (x.shape for x in node.operands)
    batching = dict(
        zip(dims.operand_batching_dims, dims.scatter_indices_batching_dims, strict=True)
    )
    sizes = (updates[axis] for axis in dims.update_window_dims)
    single = {*dims.inserted_window_dims, *batching}
    window = [1 if axis in single else next(sizes) for axis in range(len(operand))]
    return IndexedAccess(
        operand, updates, window, dims.update_window_dims, dims.inserted_window_dims,
        dims.scatter_dims_to_operand_dims, batching, skips=node.params["mode"].name != "CLIP",
    )  # fmt: skip


def sliced(operand: tuple[int, ...], window: tuple[int, ...]) -> IndexedAccess:
    axes = range(len(operand))
    return IndexedAccess(operand, window, window, axes, (), axes, {})


def as_indices(starts: Sequence[Value]) -> Interval:
    """Turn a dynamic slice's starts into a gather's indices."""
    ends = [Interval.of(start) for start in starts]
    return Interval(np.array([x.low for x in ends]), np.array([x.high for x in ends]))


def _take(x: np.ndarray, places: np.ndarray, fill: np.ndarray) -> np.ndarray:
    if not x.size:
        return np.full(places.shape, fill, x.dtype)
    taken, skipped = np.take(x, places, mode="clip"), places == x.size
    return np.where(skipped, np.asarray(fill).astype(x.dtype), taken) if skipped.any() else taken


def _fill(node: Node) -> np.ndarray:
    return np.asarray(node.params.get("fill_value") or 0).astype(node.dtype)


def _read(node: Node, access: IndexedAccess, value: Value, indices: Value) -> Value:
    reach, fill = Reach(access, indices), Interval.of(_fill(node))
    if isinstance(value, np.ndarray) and not reach.open:
        return np.asarray(_take(value, next(reach.places()), _fill(node)))

    def take(x: Interval, places: np.ndarray) -> Interval:
        taken = x.moved(lambda end: _take(end, places, np.zeros(())))
        return choose(places == x.low.size, fill, taken) if access.skips else taken

    x = Interval.of(value)
    result = reduce(hull, (take(x, places) for places in reach.places()))
    if not reach.astray.any():
        return result
    ends = (np.fmin, x.low), (np.fmax, x.high), (np.logical_or, np.broadcast_to(x.nan, x.low.shape))
    along = (
        np.broadcast_to(f.reduce(end, reach.open, keepdims=True), end.shape) for f, end in ends
    )
    return choose(reach.astray, hull(result, take(Interval(*along), reach.lines())), result)


def _gather_follows(node: Node, axis: int) -> Sources:
    """The result's first axis runs with that of the indices, and of a batched operand."""
    dims = node.params["dimension_numbers"]
    if axis or 0 in dims.offset_dims:
        return None
    batching = dict(zip(dims.start_indices_batching_dims, dims.operand_batching_dims, strict=True))
    return [batching.get(0), 0]


def _window(node: Node) -> IndexedAccess:
    return sliced(node.operands[0].shape, node.shape)


RULES = {
    "gather": Rule(
        lambda node, x, indices: _take(x, gathered(node).places(indices), _fill(node)),
        lambda step, x, indices: _read(step.node, gathered(step.node), x, indices),
        always,
        _gather_follows,
    ),
    "dynamic_slice": Rule(
        lambda node, x, *starts: np.take(x, _window(node).places(np.array(starts))),
        lambda step, x, *starts: _read(step.node, _window(step.node), x, as_indices(starts)),
        always,
        whole,
    ),
}
