"""Sums, products and extremes: along axes, running, and in windows. Terms may come in any order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from oracle.graph import Node
from oracle.model.dtypes import float_format, integer_limits, is_float

from ..interval import ANYTHING, NOWHERE, Interval, choose
from ..precision import Step
from .moves import padded
from .rule import Rule, always, beside, on_integers, on_intervals, whole, widen

LOG_ADD_EXP = 24  # unit roundoffs, absolute: an exp of up to 1, and a log1p of that
Bounds = Callable[[Step, Interval, "Grouping"], Interval]


@dataclass(frozen=True)
class Grouping:
    """Which terms a reduction combines into each element of its result.

    fold(function, terms): each group's terms, combined.
    spread(values): for each term, the largest of the values of the groups that it is in.
    """

    fold: Callable[[np.ufunc, np.ndarray], np.ndarray]
    spread: Callable[[np.ndarray], np.ndarray]

    def sum(self, terms: np.ndarray) -> np.ndarray:
        return self.fold(np.add, terms.astype(np.int32) if terms.dtype == np.bool_ else terms)

    def any(self, terms: np.ndarray) -> np.ndarray:
        return self.fold(np.logical_or, terms)


def identity(function: np.ufunc, dtype: np.dtype) -> np.ndarray:
    """What a group of no terms gives."""
    if function.identity is not None:
        return np.asarray(function.identity).astype(dtype)
    if dtype == np.bool_:
        return np.asarray(function is np.minimum)
    ends = (-np.inf, np.inf) if is_float(dtype) else integer_limits(dtype)
    return np.asarray(ends[function is np.minimum], dtype)


def _reduce(function: np.ufunc, x: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    return np.asarray(function.reduce(x, tuple(axes), initial=identity(function, x.dtype)))


def _along_axes(node: Node) -> Grouping:
    axes = tuple(node.params["axes"])
    return Grouping(lambda f, x: _reduce(f, x, axes), lambda values: np.expand_dims(values, axes))


def _running(node: Node) -> Grouping:
    axis = node.params["axis"]
    flipped = (axis,) if node.params["reverse"] else ()
    return Grouping(
        lambda f, x: np.flip(f.accumulate(np.flip(x, flipped), axis), flipped),
        lambda values: values.max(axis, keepdims=True, initial=0),
    )


def _in_windows(node: Node) -> Grouping:
    def fold(function: np.ufunc, x: np.ndarray) -> np.ndarray:
        terms = pooled(node, x, identity(function, x.dtype))
        return _reduce(function, terms, range(x.ndim, terms.ndim))

    return Grouping(fold, lambda values: values.max(initial=0))


def at_places(places: np.ndarray, shape: tuple[int, ...]) -> Grouping:
    """Group terms by their flat places in an array of this shape. One past its end drops a term."""
    size = int(np.prod(shape))

    def fold(function: np.ufunc, terms: np.ndarray) -> np.ndarray:
        result = np.full(size + 1, identity(function, terms.dtype))
        function.at(result, places, terms)
        return result[:size].reshape(shape)

    return Grouping(fold, lambda values: np.append(values, 1.0)[places])


def pooled(node: Node, x: np.ndarray, fill: np.ndarray | float) -> np.ndarray:
    params, ones = node.params, (1,) * x.ndim
    return windows(
        x, fill, params["window_dimensions"], params["window_strides"], params["padding"],
        params.get("base_dilation", ones), params.get("window_dilation", ones),
    )  # fmt: skip


def windows(
    x: np.ndarray,
    fill: np.ndarray | float,
    sizes: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    base_dilation: Sequence[int],
    window_dilation: Sequence[int],
) -> np.ndarray:
    """A view whose first axes pick a window, and whose last run along it."""
    x = padded(x, fill, [(*ends, n - 1) for ends, n in zip(padding, base_dilation, strict=True)])
    spans = [max((size - 1) * n + 1, 0) for size, n in zip(sizes, window_dilation, strict=True)]
    counts = [
        max((n - span) // s + 1, 0) for n, span, s in zip(x.shape, spans, strides, strict=True)
    ]
    if 0 in counts or 0 in spans:
        return np.zeros((*counts, *sizes), x.dtype)
    steps = tuple(slice(None, None, step) for step in (*strides, *window_dilation))
    return sliding_window_view(x, spans)[steps]


def finest_exact_grid(magnitudes: np.ndarray, unit: float) -> np.ndarray:
    """The finest power of two whose multiples are all representable, up to `magnitudes`."""
    return np.ldexp(1.0, np.frexp(magnitudes * unit)[1])


def _on_grid(values: np.ndarray, grid: np.ndarray) -> np.ndarray:
    steps = np.abs(values * (1 / grid))
    # An interval's middle is a grid point only to within float64's own rounding.
    return np.abs(steps - np.rint(steps)) <= 2.0**-44 * steps


def carried_error(step: Step, a: Interval, b: Interval) -> np.ndarray:
    """The error of a + b if one side is the first value of the accumulator that sums the other."""
    left, right = (step.roundings(x.summed - 1) for x in step.node.operands)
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
    general = step.roundings(terms) * unit * magnitudes
    if step.node.dtype == np.float64:  # whose grid is too fine for float64 to test
        return general
    # Terms that are scaled first are off the grid, and their errors add up as a random walk does.
    tight = 2 * unit * magnitudes * (np.sqrt(terms) if step.allows("scaled_terms") else 1) + radii
    return np.where(representable, np.minimum(general, tight), general)


def finite_part(x: Interval) -> Interval:
    if x.finite:
        return x
    low = np.where(np.isfinite(x.low), x.low, np.where(np.isfinite(x.high), x.high, 0))
    return Interval(low, np.where(np.isfinite(x.high), x.high, low))


def with_non_finite(result: Interval, may: list[np.ndarray], must: list[np.ndarray]) -> Interval:
    """Complete a sum of finite parts, given where terms may and must be -inf, +inf and NaN."""
    (may_fall, may_rise, may_nan), (falls, rises, is_nan) = may, must
    is_nan = is_nan | falls & rises
    low = np.where(rises, np.inf, np.where(may_fall, -np.inf, result.low))
    high = np.where(falls, -np.inf, np.where(may_rise, np.inf, result.high))
    nan = result.nan | may_nan | may_fall & may_rise
    return Interval(np.where(is_nan, np.nan, low), np.where(is_nan, np.nan, high), nan)


def finished_sum(
    step: Step, exact: Interval, error: np.ndarray, magnitudes: np.ndarray
) -> Interval:
    """Widen a sum by its error, and to anything where some order of its terms may overflow."""
    result, overflows = step.rounded(exact, step.storage, error), magnitudes > step.largest_sum
    if not overflows.any():
        return result
    low, high = np.where(overflows, -np.inf, result.low), np.where(overflows, np.inf, result.high)
    return Interval(low, high, overflows)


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
    each = max(x.summed for x in step.node.operands) if step.allows("one_accumulator") else 1
    error = order_error(step, unit, terms * float(each), magnitudes, radii, representable)
    result = finished_sum(step, exact, np.where(terms > 1, error, 0), magnitudes)
    if x.finite and not x.nan.any():
        return result
    may = [x.low == -np.inf, x.high == np.inf, np.broadcast_to(x.nan, x.low.shape)]
    must = [x.high == -np.inf, x.low == np.inf, x.must_be_nan]
    return with_non_finite(result, [*map(groups.any, may)], [*map(groups.any, must)])


def _any_nan(x: Interval, groups: Grouping) -> np.ndarray:
    return groups.any(np.broadcast_to(x.nan, x.low.shape)) if x.nan.any() else NOWHERE


def _increasing(function: np.ufunc) -> Bounds:
    return lambda step, x, groups: Interval(
        groups.fold(function, x.low), groups.fold(function, x.high), _any_nan(x, groups)
    )


def _product(step: Step, x: Interval, groups: Grouping) -> Interval:
    """Bound a product in any order, whose large factors may overflow, or small ones underflow."""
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
    **{
        f"reduce_{kind}": _rule(kind, _along_axes, "axes") for kind in ("sum", "prod", "max", "min")
    },
    **{f"cum{kind}": _rule(kind, _running, "axis") for kind in KINDS},
    **{f"reduce_window_{kind}": _rule(kind, _in_windows) for kind in ("sum", "max", "min")},
}
