"""Comparisons and choices. One that rounding could flip takes both branches."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from oracle.dtypes import is_float

from ..graph import Node
from ..interval import Interval, Value, choose, hull
from ..precision import Step
from .rule import Rule, always, computed, on_intervals, widen

# Whether a comparison of two intervals is sure to hold, and whether it can.
Test = Callable[[Interval, Interval], tuple[np.ndarray, np.ndarray]]

_NOTHING = Interval(np.nan, np.nan)


def _truth(surely: np.ndarray, possibly: np.ndarray) -> Value:
    surely, possibly = np.broadcast_arrays(surely, possibly)
    if np.array_equal(surely, possibly):
        return np.asarray(surely)
    return Interval(surely.astype(np.float64), possibly.astype(np.float64))


def _less(a: Interval, b: Interval) -> tuple[np.ndarray, np.ndarray]:
    return a.high < b.low, a.low < b.high


def _at_most(a: Interval, b: Interval) -> tuple[np.ndarray, np.ndarray]:
    return a.high <= b.low, a.low <= b.high


def _equal(a: Interval, b: Interval) -> tuple[np.ndarray, np.ndarray]:
    return a.is_point & b.is_point & (a.low == b.low), (a.low <= b.high) & (b.low <= a.high)


def _comparison(function: np.ufunc, test: Test, swap: bool = False, negate: bool = False) -> Rule:
    def bounds(step: Step, a: Interval, b: Interval) -> Value:
        if step.node.operands[0] is step.node.operands[1]:  # as in x != x
            a = b = Interval(a.low, a.low, a.nan)
        surely, possibly = test(b, a) if swap else test(a, b)
        surely = surely & ~(a.nan | b.nan)
        return _truth(~possibly, ~surely) if negate else _truth(surely, possibly)

    return Rule(computed(function), on_intervals(bounds), always)


def _is_finite(step: Step, x: Interval) -> Value:
    return _truth(np.isfinite(x.magnitude) & ~x.nan, (x.low < np.inf) & (x.high > -np.inf))


def _select_point(node: Node, which: np.ndarray, *cases: np.ndarray) -> np.ndarray:
    if len({case.dtype for case in cases}) > 1:
        cases = tuple(map(widen, cases))
    result = cases[0]
    for index, case in enumerate(cases[1:], 1):
        result = np.where(which == index, case, result)
    return result


def _select(step: Step, which: Interval, *cases: Interval) -> Interval:
    return reduce(hull, (choose(which.contains(i), case, _NOTHING) for i, case in enumerate(cases)))


def _maximum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """NaN wins, and +0 is above -0."""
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


def _extreme(function: np.ufunc) -> Rule:
    def point(node: Node, x: np.ndarray) -> np.ndarray:
        over_nothing = _ends(node.dtype)[function is np.minimum]
        return function.reduce(widen(x), axis=tuple(node.params["axes"]), initial=over_nothing)

    def bounds(step: Step, x: Interval) -> Interval:
        nan = np.broadcast_to(x.nan, x.low.shape).any(axis=tuple(step.node.params["axes"]))
        return Interval(point(step.node, x.low), point(step.node, x.high), nan)

    return Rule(point, bounds, always)


def _ends(dtype: np.dtype) -> tuple[float, float]:
    if dtype == np.bool_:
        return False, True
    return (-np.inf, np.inf) if is_float(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)


RULES = {
    "lt": _comparison(np.less, _less),
    "le": _comparison(np.less_equal, _at_most),
    "gt": _comparison(np.greater, _less, swap=True),
    "ge": _comparison(np.greater_equal, _at_most, swap=True),
    "eq": _comparison(np.equal, _equal),
    "ne": _comparison(np.not_equal, _equal, negate=True),
    "is_finite": Rule(computed(np.isfinite), _is_finite, always),
    "select_n": Rule(_select_point, on_intervals(_select), always),
    "max": _increasing(_maximum),
    "min": _increasing(_minimum),
    "clamp": _increasing(_clamp),
    "reduce_max": _extreme(np.maximum),
    "reduce_min": _extreme(np.minimum),
}
