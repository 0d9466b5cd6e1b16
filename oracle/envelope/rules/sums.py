"""Sums. A right kernel may add the terms in any order."""

import numpy as np

from oracle.dtypes import float_format, is_float

from ..graph import Node
from ..interval import Interval
from ..precision import Step
from . import moves
from .groupings import Grouping


def _is_scaled(node: Node) -> bool:
    """Whether the sum is multiplied or divided, as a mean is. A kernel may scale its terms."""
    return any(user.primitive in ("mul", "div") for user in node.uses(moves.RULES))


def finest_exact_grid(magnitudes: np.ndarray, unit: float) -> np.ndarray:
    """The finest power of two whose multiples are all representable, up to `magnitudes`."""
    return np.ldexp(1.0, np.frexp(magnitudes * unit)[1])


def _on_grid(values: np.ndarray, grid: np.ndarray) -> np.ndarray:
    steps = np.abs(values * (1 / grid))
    # An interval's middle is a grid point only to within float64's own rounding.
    return np.abs(steps - np.rint(steps)) <= 2.0**-44 * steps


def carried_error(step: Step, a: Interval, b: Interval) -> np.ndarray | float:
    """For a + b: one side may be the first value of the accumulator that sums the other."""
    left, right = (step.roundings(x.summed - 1) for x in step.node.operands)
    if not (left or right):
        return 0.0
    a, b = finite_part(a), finite_part(b)
    grid = 2 * finest_exact_grid(a.magnitude + b.magnitude, step.fine / step.tolerance.slack)
    is_exact = _on_grid(a.low + a.high, grid) & _on_grid(b.low + b.high, grid)
    is_exact &= step.node.dtype != np.float64
    return ~is_exact * step.fine * (a.magnitude * right + b.magnitude * left)


def order_error(
    step: Step,
    unit: float,
    terms: np.ndarray | int,
    magnitudes: np.ndarray,
    radii: np.ndarray | float,
    representable: np.ndarray,
) -> np.ndarray:
    """The most that the order of a sum can change it.

    Where every partial sum of the terms' middles is representable, an addition can at most round
    away the terms' own error. This is what lets small integers expose one lost term at any width.
    """
    node, general = step.node, step.roundings(terms) * unit * magnitudes
    tight = 2 * unit * magnitudes * (np.sqrt(terms) if _is_scaled(node) else 1) + radii
    if node.dtype == np.float64:  # whose grid is too fine for float64 to test
        return general
    return np.where(representable, np.minimum(general, tight), general)


def finite_part(x: Interval) -> Interval:
    if x.finite:
        return x
    low = np.where(np.isfinite(x.low), x.low, np.where(np.isfinite(x.high), x.high, 0))
    return Interval(low, np.where(np.isfinite(x.high), x.high, low))


def with_non_finite(result: Interval, may: list[np.ndarray], must: list[np.ndarray]) -> Interval:
    """A sum of finite parts, given where terms may and must be -inf, +inf and NaN."""
    (may_fall, may_rise, may_nan), (falls, rises, is_nan) = may, must
    is_nan = is_nan | falls & rises
    low = np.where(rises, np.inf, np.where(may_fall, -np.inf, result.low))
    high = np.where(falls, -np.inf, np.where(may_rise, np.inf, result.high))
    nan = result.nan | may_nan | may_fall & may_rise
    return Interval(np.where(is_nan, np.nan, low), np.where(is_nan, np.nan, high), nan)


def finished_sum(
    step: Step, exact: Interval, error: np.ndarray, magnitudes: np.ndarray
) -> Interval:
    result = step.rounded(exact, step.storage, error)
    # Some order of the terms may overflow on the way, whatever their sum.
    overflows = magnitudes > step.largest_sum
    if overflows.any():
        low, high = (
            np.where(overflows, -np.inf, result.low),
            np.where(overflows, np.inf, result.high),
        )
        return Interval(low, high, overflows)
    return result


def sum_bounds(step: Step, x: Interval, groups: Grouping) -> Interval:
    part, total = finite_part(x), groups.sum
    exact = Interval(total(part.low), total(part.high))
    if not is_float(step.node.dtype):
        return step.wrapped(exact)
    magnitudes = total(part.magnitude)
    terms = total(part.magnitude != 0)
    # A sum that the reference leaves in a 16-bit type may be accumulated in it.
    unit = max(step.accumulator, float_format(step.node.dtype).unit * step.tolerance.slack)
    grid = groups.spread(finest_exact_grid(magnitudes, unit / step.tolerance.slack))
    representable = ~groups.any(~_on_grid(part.low + part.high, 2 * grid))
    radii = (exact.high - exact.low) / 2
    # Where each term is a sum itself, one accumulator may take all of theirs in turn.
    each = max(x.summed for x in step.node.operands) if step.other_formulas else 1
    error = order_error(step, unit, terms * float(each), magnitudes, radii, representable)
    result = finished_sum(step, exact, np.where(terms > 1, error, 0), magnitudes)
    if x.finite and not x.nan.any():
        return result
    may = [x.low == -np.inf, x.high == np.inf, np.broadcast_to(x.nan, x.low.shape)]
    must = [x.high == -np.inf, x.low == np.inf, x.must_be_nan]
    return with_non_finite(result, [*map(groups.any, may)], [*map(groups.any, must)])
