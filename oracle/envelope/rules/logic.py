"""Comparisons and choices. Every outcome that rounding could lead to is allowed."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from oracle.graph import Node
from oracle.model.dtypes import is_float

from ..interval import NOTHING, Interval, Value, choose, hull
from ..precision import Step
from .moves import OF_ONE_OPERAND
from .rule import Rule, Sources, always, computed, elementwise, on_intervals, widen
from .sorting import (
    axis_of,
    nan_last,
)

# Whether a comparison of two intervals is sure to hold, and whether it can.
Test = Callable[[Interval, Interval], tuple[np.ndarray, np.ndarray]]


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
        lambda node, a, b: test(nan_last(a), nan_last(b))[0],
        lambda step, a, b: truth(*test(nan_last(a), nan_last(b))),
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
}
