"""Sort, top-k and argmax. Where rounding could change the order, any of the rivals may come."""

from collections.abc import Sequence

import numpy as np

from oracle.graph import Node
from oracle.model.dtypes import bit_width

from ..interval import Interval, Value, moved
from ..precision import Step
from .rule import Rule, Sources, always, beside, widen

CHOOSERS = ("sort", "top_k", "argmax", "argmin")


def axis_of(node: Node) -> int:
    """The axis along which a sort, a top-k or an argmax works."""
    if "axes" in node.params:
        return node.params["axes"][0]
    return node.params.get("dimension", node.params.get("axis", -1))


def is_sibling(a: Node, b: Node) -> bool:
    """Whether two nodes are results of one sort, top-k or argmax."""
    return (a.primitive, a.operands) == (b.primitive, b.operands) and axis_of(a) == axis_of(b)


def _descends(node: Node) -> bool:
    return node.primitive in ("top_k", "argmax")


def nan_last(value: Value) -> Interval:
    """Map NaN to infinity, and infinity to the largest float, so that NaN sorts last."""
    x, top = Interval.of(value), np.finfo(np.float64).max
    low, high = (np.where(np.isnan(end), np.inf, np.minimum(end, top)) for end in (x.low, x.high))
    return Interval(low, np.where(x.nan, np.inf, high))


def rank_key(node: Node, x: Value) -> Interval:
    """A key whose ascending order along the last axis is the node's. Argmin picks NaN too."""
    x = Interval.of(x).moved(lambda end: np.moveaxis(end, axis_of(node), -1))
    key = nan_last(-x if node.primitive == "argmin" else x)
    return key if node.primitive == "sort" else -key


def _keys(node: Node, operands: Sequence[Value]) -> list[Interval]:
    return [rank_key(node, x) for x in operands[: node.params.get("num_keys", 1)]]


def _carried(node: Node, operands: Sequence[Value]) -> Value:
    """What this result is an arrangement of: an operand, or the positions."""
    if node.primitive == "sort" or node.params.get("result") == 0:
        return moved(operands[node.params["result"]], lambda x: np.moveaxis(x, axis_of(node), -1))
    shape = list(node.operands[0].shape)
    length = shape.pop(axis_of(node))
    return np.broadcast_to(np.arange(length, dtype=node.dtype), (*shape, length))


def _in_result_shape(node: Node, ranked: np.ndarray) -> np.ndarray:
    if node.primitive in ("argmax", "argmin"):
        return ranked[..., 0]
    return np.moveaxis(ranked[..., : node.params.get("k")], -1, axis_of(node))


def in_order(node: Node, operands: Sequence[Value], order: np.ndarray) -> Value:
    """The node's result, if its operand sorts as `order` says along the last axis."""

    def arranged(array: np.ndarray) -> np.ndarray:
        return _in_result_shape(node, np.take_along_axis(array, order, -1))

    return moved(_carried(node, operands), arranged)


def _sort_point(node: Node, *operands: np.ndarray) -> np.ndarray:
    keys = [key.low for key in _keys(node, operands)]
    if any(x.dtype.kind in "iu" and bit_width(x.dtype) == 64 for x in operands):  # past float64
        exact = (np.moveaxis(widen(x), axis_of(node), -1) for x in operands[: len(keys)])
        keys = [~key if _descends(node) else key for key in exact]
    return np.asarray(in_order(node, operands, np.lexsort(keys[::-1])))


def _sort_bounds(step: Step, *operands: Value) -> Value:
    node, keys = step.node, _keys(step.node, operands)
    order = np.lexsort([key.low for key in keys[::-1]])
    low, high = (np.take_along_axis(end, order, -1) for end in (keys[0].low, keys[0].high))
    reach = np.maximum.accumulate(high, -1)[..., :-1]
    # Rivals are neighbours that rounding could swap, or that tie where no rule breaks the tie.
    starts = np.ones(order.shape, bool)
    starts[..., 1:] = reach < low[..., 1:]
    unsure = np.take_along_axis(np.any([x.low != x.high for x in keys], axis=0), order, -1)
    if not step.allows("either_side_of_kink") and node.params.get("is_stable", True):
        starts |= ~over_runs(np.logical_or, unsure, starts)
    if starts.all():
        return in_order(node, operands, order)

    unsorted = Interval.of(_carried(node, operands))
    carried = unsorted.moved(lambda x: np.take_along_axis(x, order, -1))
    least = over_runs(np.fmin, carried.low, starts)
    most = over_runs(np.fmax, carried.high, starts)
    nan = over_runs(np.logical_or, np.broadcast_to(carried.nan, order.shape), starts)
    if node.params.get("result") == 0 and not nan.any():  # a k-th value moves less than its rivals
        ends = low, np.sort(high, -1)
        least, most = (-ends[1], -ends[0]) if _descends(node) else ends
        least, most = (np.where(np.abs(x) < 1e308, x, x * np.inf) for x in (least, most))
    return Interval(least, most, nan).moved(lambda end: _in_result_shape(node, end))


def over_runs(function: np.ufunc, x: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """For each element, the fold of the run that it is in."""
    if not x.size:
        return x
    folded = function.reduceat(x.reshape(-1), np.flatnonzero(starts))
    return folded[np.cumsum(starts) - 1].reshape(x.shape)


def _has_a_tie_rule(node: Node) -> bool:
    return node.params.get("is_stable", True) and not node.params.get("open_ties")


def _beside_top_k(node: Node, axis: int) -> Sources:
    return None if axis == axis_of(node) % len(node.shape) else [axis]


RULES = {
    "sort": Rule(_sort_point, _sort_bounds, _has_a_tie_rule, beside("dimension"), computes=False),
    "top_k": Rule(_sort_point, _sort_bounds, _has_a_tie_rule, _beside_top_k, computes=False),
    "argmax": Rule(_sort_point, _sort_bounds, always, beside("axes")),
    "argmin": Rule(_sort_point, _sort_bounds, always, beside("axes")),
}
