"""Comparisons, choices and sorts. Every outcome that rounding could lead to is allowed."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from oracle.graph import Node
from oracle.model.dtypes import bit_width, is_float

from ..interval import NOTHING, Interval, Value, choose, hull, moved
from ..precision import Step
from .moves import OF_ONE_OPERAND
from .rule import Rule, Sources, always, beside, computed, elementwise, on_intervals, widen

# Whether a comparison of two intervals is sure to hold, and whether it can.
Test = Callable[[Interval, Interval], tuple[np.ndarray, np.ndarray]]
CHOOSERS = ("sort", "top_k", "argmax", "argmin")


def truth(surely: np.ndarray, possibly: np.ndarray) -> Value:
    """A boolean value, from where it is sure to be true and where it may be."""
    surely, possibly = np.broadcast_arrays(surely, possibly)
    if np.array_equal(surely, possibly):
        return np.asarray(surely)
    return Interval(surely.astype(np.float64), possibly.astype(np.float64))


def _less(a: Interval, b: Interval) -> tuple[np.ndarray, np.ndarray]:
    return a.high < b.low, a.low < b.high


def _at_most(a: Interval, b: Interval) -> tuple[np.ndarray, np.ndarray]:
    return a.high <= b.low, a.low <= b.high


def _equal(a: Interval, b: Interval) -> tuple[np.ndarray, np.ndarray]:
    return a.is_point & b.is_point & (a.low == b.low), a.meets(b)


def ranked_along(x: Node, other: Node) -> tuple[int, ...] | None:
    """The axes along which `other` is x's own maximum, minimum or k-th value, if it is."""
    source = other.origin(OF_ONE_OPERAND)
    if source.primitive in ("reduce_max", "reduce_min"):
        axes = tuple(source.params["axes"])
    elif source.primitive in ("sort", "top_k") and source.params["result"] == 0:
        axes = (axis_of(source),)
    else:
        return None
    is_own = source.operands[0] is x
    return axes if is_own and all(other.shape[axis] == 1 for axis in axes if other.shape) else None


def _against_a_rank(
    x: Interval, rank: Interval, axes: tuple[int, ...]
) -> tuple[Interval, Interval]:
    """Make x and its own k-th value one number, where only one element can have that rank."""
    rivals = x.meets(rank)
    is_it = rivals & (rivals.sum(axes, keepdims=True) == 1) & ~rank.nan
    same = Interval(x.low, x.low, x.nan)
    return choose(is_it, same, x), choose(is_it, same, rank)


def _comparison(function: np.ufunc, test: Test, swap: bool = False, negate: bool = False) -> Rule:
    def bounds(step: Step, a: Interval, b: Interval) -> Value:
        if step.node.operands[0] is step.node.operands[1]:  # as in x != x
            a = b = Interval(a.low, a.low, a.nan)
        elif (axes := ranked_along(*step.node.operands)) is not None:
            a, b = _against_a_rank(a, b, axes)
        elif (axes := ranked_along(*step.node.operands[::-1])) is not None:
            b, a = _against_a_rank(b, a, axes)
        surely, possibly = test(b, a) if swap else test(a, b)
        surely = surely & ~(a.nan | b.nan)
        if step.allows("either_side_of_kink"):
            tie = a.meets(b) & np.isfinite(a.low)
            surely, possibly = surely & ~tie, possibly | tie
        return truth(~possibly, ~surely) if negate else truth(surely, possibly)

    def exact(node: Node) -> bool:
        return "open_ties" not in node.params

    def follows(node: Node, axis: int) -> Sources:
        a, b = node.operands
        ranked = ranked_along(a, b) or ranked_along(b, a) or ()
        return None if axis in ranked else elementwise(node, axis)

    return Rule(computed(function), on_intervals(bounds), exact, follows)


def _in_total_order(test: Test) -> Rule:
    """The rule for a comparison in which NaN is above infinity, as in searchsorted."""
    return Rule(
        lambda node, a, b: test(_nan_last(a), _nan_last(b))[0],
        lambda step, a, b: truth(*test(_nan_last(a), _nan_last(b))),
        always,
    )


def _is_finite(step: Step, x: Interval) -> Value:
    return truth(np.isfinite(x.magnitude) & ~x.nan, (x.low < np.inf) & (x.high > -np.inf))


def _select_point(node: Node, which: np.ndarray, *cases: np.ndarray) -> np.ndarray:
    if len({case.dtype for case in cases}) > 1:
        cases = tuple(map(widen, cases))
    result = np.broadcast_to(cases[0], node.shape)
    for index, case in enumerate(cases[1:], 1):
        result = np.where(which == index, case, result)
    return result


def _select(step: Step, which: Interval, *cases: Interval) -> Interval:
    if len(cases) == 2 and which.low is which.high:
        return choose(which.low != 0, cases[1], cases[0])
    return reduce(hull, (choose(which.contains(i), case, NOTHING) for i, case in enumerate(cases)))


def _maximum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The larger of two values, where NaN wins and +0 is above -0."""
    if not is_float(a.dtype):
        return np.maximum(a, b)
    return np.where((a == 0) & (b == 0), a + b, np.maximum(a, b))


def _minimum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return -_maximum(-a, -b) if is_float(a.dtype) else np.minimum(a, b)


def _clamp(least: np.ndarray, x: np.ndarray, most: np.ndarray) -> np.ndarray:
    return _minimum(_maximum(x, least), most)


def _increasing(function: Callable[..., np.ndarray]) -> Rule:
    def bounds(step: Step, *xs: Interval) -> Interval:
        low, high = function(*(x.low for x in xs)), function(*(x.high for x in xs))
        return Interval(low, high, reduce(np.logical_or, (x.nan for x in xs)))

    return Rule(computed(function), on_intervals(bounds), always)


def axis_of(node: Node) -> int:
    """The axis along which a sort, a top-k or an argmax works."""
    if "axes" in node.params:
        return node.params["axes"][0]
    return node.params.get("dimension", node.params.get("axis", -1))


def _descends(node: Node) -> bool:
    return node.primitive in ("top_k", "argmax")


def _nan_last(value: Value) -> Interval:
    """Map NaN to infinity, and infinity to the largest float, so that NaN sorts last."""
    x, top = Interval.of(value), np.finfo(np.float64).max
    low, high = (np.where(np.isnan(end), np.inf, np.minimum(end, top)) for end in (x.low, x.high))
    return Interval(low, np.where(x.nan, np.inf, high))


def rank_key(node: Node, x: Value) -> Interval:
    """A key whose ascending order along the last axis is the node's. Argmin picks NaN too."""
    x = Interval.of(x).moved(lambda end: np.moveaxis(end, axis_of(node), -1))
    key = _nan_last(-x if node.primitive == "argmin" else x)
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
        starts |= ~_over_runs(np.logical_or, unsure, starts)
    if starts.all():
        return in_order(node, operands, order)

    unsorted = Interval.of(_carried(node, operands))
    carried = unsorted.moved(lambda x: np.take_along_axis(x, order, -1))
    least = _over_runs(np.fmin, carried.low, starts)
    most = _over_runs(np.fmax, carried.high, starts)
    nan = _over_runs(np.logical_or, np.broadcast_to(carried.nan, order.shape), starts)
    if node.params.get("result") == 0 and not nan.any():  # a k-th value moves less than its rivals
        ends = low, np.sort(high, -1)
        least, most = (-ends[1], -ends[0]) if _descends(node) else ends
        least, most = (np.where(np.abs(x) < 1e308, x, x * np.inf) for x in (least, most))
    return Interval(least, most, nan).moved(lambda end: _in_result_shape(node, end))


def _over_runs(function: np.ufunc, x: np.ndarray, starts: np.ndarray) -> np.ndarray:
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
    "lt": _comparison(np.less, _less),
    "le": _comparison(np.less_equal, _at_most),
    "gt": _comparison(np.greater, _less, swap=True),
    "ge": _comparison(np.greater_equal, _at_most, swap=True),
    "eq": _comparison(np.equal, _equal),
    "ne": _comparison(np.not_equal, _equal, negate=True),
    "lt_to": _in_total_order(_less),
    "le_to": _in_total_order(_at_most),
    "eq_to": _in_total_order(_equal),
    "is_finite": Rule(computed(np.isfinite), _is_finite, always),
    "select_n": Rule(_select_point, on_intervals(_select), always),
    "max": _increasing(_maximum),
    "min": _increasing(_minimum),
    "clamp": _increasing(_clamp),
    "sort": Rule(_sort_point, _sort_bounds, _has_a_tie_rule, beside("dimension"), computes=False),
    "top_k": Rule(_sort_point, _sort_bounds, _has_a_tie_rule, _beside_top_k, computes=False),
    "argmax": Rule(_sort_point, _sort_bounds, always, beside("axes")),
    "argmin": Rule(_sort_point, _sort_bounds, always, beside("axes")),
}
