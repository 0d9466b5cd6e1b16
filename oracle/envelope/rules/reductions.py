"""Sums, products and extremes: along axes, running, and in windows."""

from collections.abc import Callable

import numpy as np

from oracle.dtypes import float_format, is_float

from ..graph import Node
from ..interval import ANYTHING, NOWHERE, Interval, choose
from ..precision import Step
from .groupings import Grouping, along_axes, in_windows, running
from .rule import Rule, always, beside, on_integers, on_intervals, whole, widen
from .sums import finite_part, sum_bounds

Bounds = Callable[[Step, Interval, Grouping], Interval]

LOG_ADD_EXP = 24  # unit roundoffs, absolute: an exp of up to 1, and a log1p of that


def _any_nan(x: Interval, groups: Grouping) -> np.ndarray:
    return groups.any(np.broadcast_to(x.nan, x.low.shape)) if x.nan.any() else NOWHERE


def _increasing(function: np.ufunc) -> Bounds:
    return lambda step, x, groups: Interval(
        groups.fold(function, x.low), groups.fold(function, x.high), _any_nan(x, groups)
    )


def _product(step: Step, x: Interval, groups: Grouping) -> Interval:
    """In any order, so its large factors may overflow, or its small ones underflow, on the way."""
    size = abs(x)
    least, most = (groups.fold(np.multiply, end) for end in (size.low, size.high))
    may_overflow = NOWHERE
    if is_float(step.node.dtype):
        format = float_format(step.wide)
        large = groups.fold(np.multiply, np.maximum(size.high, 1))
        small = groups.fold(np.multiply, np.minimum(size.low, 1))
        lost = (small < format.tiny) & ~groups.any(size.high == 0)
        least, most = np.where(lost, 0, least), most + np.where(lost, large * format.tiny, 0)
        may_overflow = large > format.largest
    negative = groups.sum(x.high < 0) % 2 == 1
    result = choose(negative, Interval(-most, -least), Interval(least, most))
    result = choose(groups.any((x.low < 0) & (x.high >= 0)), Interval(-most, most), result)
    if not is_float(step.node.dtype):
        return step.wrapped(result)
    result = step.rounded(result, np.expm1(groups.sum(size.high != 1) * step.unit))
    result = choose(may_overflow, ANYTHING, result)
    return Interval(result.low, result.high, may_overflow | _any_nan(x, groups))


def _log_sum_exp(step: Step, x: Interval, groups: Grouping) -> Interval:
    exact = _increasing(np.logaddexp)(step, x, groups)
    # Each step rounds at the size of the running value, which lies between the first and the last.
    size = groups.fold(np.maximum, finite_part(exact).magnitude)
    terms = groups.sum(np.ones(x.low.shape))
    return step.rounded(exact, step.storage, terms * (LOG_ADD_EXP + 3 * size) * step.fine)


# Each kind of reduction, by its name in JAX's primitives.
KINDS: dict[str, tuple[np.ufunc, Bounds]] = {
    "sum": (np.add, sum_bounds),
    "prod": (np.multiply, _product),
    "max": (np.maximum, _increasing(np.maximum)),
    "min": (np.minimum, _increasing(np.minimum)),
    "logsumexp": (np.logaddexp, _log_sum_exp),
}


def _rule(kind: str, grouping: Callable[[Node], Grouping], along: str | None = None) -> Rule:
    function, bounds = KINDS[kind]
    return Rule(
        lambda node, x: grouping(node).fold(function, widen(x)),
        on_intervals(lambda step, x: bounds(step, x, grouping(step.node))),
        always if kind in ("max", "min") else on_integers,
        beside(along) if along else whole,
    )


RULES = {
    **{f"reduce_{kind}": _rule(kind, along_axes, "axes") for kind in ("sum", "prod", "max", "min")},
    **{f"cum{kind}": _rule(kind, running, "axis") for kind in KINDS},
    **{f"reduce_window_{kind}": _rule(kind, in_windows) for kind in ("sum", "max", "min")},
}
