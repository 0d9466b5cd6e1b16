"""Reading by index."""

from functools import reduce

import numpy as np

from ..graph import Node
from ..interval import Interval, Value, choose, hull
from .places import Access, Reach, as_indices, gathered, sliced
from .rule import Rule, Sources, always, whole


def _take(x: np.ndarray, places: np.ndarray, fill: np.ndarray) -> np.ndarray:
    if not x.size:
        return np.full(places.shape, fill, x.dtype)
    taken, skipped = np.take(x, places, mode="clip"), places == x.size
    return np.where(skipped, np.asarray(fill).astype(x.dtype), taken) if skipped.any() else taken


def _fill(node: Node) -> np.ndarray:
    return np.asarray(node.params.get("fill_value") or 0).astype(node.dtype)


def _read(node: Node, access: Access, value: Value, indices: Value) -> Value:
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


def _window(node: Node) -> Access:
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
