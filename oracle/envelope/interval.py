"""Intervals of float64, with exact arithmetic over the reals, the infinities and NaN."""

from collections.abc import Callable
from functools import reduce
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from oracle.model.dtypes import bit_width, integer_limits

NOWHERE = np.zeros((), bool)

T = TypeVar("T")


class once(Generic[T]):
    """A cached property. Before Python 3.12, functools' own lets only one thread in at a time."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        self._function = function

    def __get__(self, instance: object, owner: type) -> T:
        value = vars(instance)[self._function.__name__] = self._function(instance)
        return value


class Interval:
    """Each element is a number from `low` to `high` or, where `nan` is set, may be NaN.

    An element that must be NaN has NaN ends. `nan` broadcasts, so that the usual case costs
    nothing. Integers and booleans are held as floats too.
    """

    def __init__(self, low: ArrayLike, high: ArrayLike, nan: ArrayLike = NOWHERE) -> None:
        self.low: np.ndarray = np.asarray(low)
        self.high: np.ndarray = np.asarray(high)
        self.nan: np.ndarray = np.asarray(nan)

    @staticmethod
    def of(value: "Value") -> "Interval":
        if isinstance(value, Interval):
            return value
        point = np.asarray(value, np.float64)
        nan = np.isnan(point)
        return Interval(point, point, nan if nan.any() else NOWHERE)

    @once
    def least(self) -> float:
        """The lowest of all its elements, or NaN if one must be."""
        return float(self.low.min(initial=np.inf))

    @once
    def most(self) -> float:
        return float(self.high.max(initial=-np.inf))

    @once
    def magnitude(self) -> np.ndarray:
        if self.least > 0:
            return self.high
        if self.low is self.high:
            return np.abs(self.low)
        return np.maximum(np.abs(self.low), np.abs(self.high))

    @property
    def finite(self) -> bool:
        """Whether every end is finite."""
        return -np.inf < self.least and self.most < np.inf

    @once
    def is_point(self) -> np.ndarray:
        """Where it is a single value. The mask broadcasts, like `nan`."""
        points = self.low == self.high
        return points if points.any() else NOWHERE

    @property
    def must_be_nan(self) -> np.ndarray:
        return np.isnan(self.low)

    def is_exactly(self, dtype: np.dtype) -> np.ndarray:
        """Where it is one value, which `dtype` can hold."""
        if self.is_point is NOWHERE:
            return NOWHERE
        held = (
            self.low.astype(np.float32) if bit_width(dtype) < 32 else self.low
        )  # which is quicker
        return self.is_point & (held.astype(dtype).astype(np.float64) == self.low)

    def contains(self, value: np.ndarray | float) -> np.ndarray:
        return (self.low <= value) & (value <= self.high)

    def meets(self, other: "Interval") -> np.ndarray:
        return (self.low <= other.high) & (other.low <= self.high)

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> "Interval":
        """The interval with its elements rearranged by a function of arrays."""
        nan = move(np.broadcast_to(self.nan, self.low.shape)) if self.nan.any() else NOWHERE
        low = move(self.low)
        return Interval(low, low if self.low is self.high else move(self.high), nan)

    def increasing(self, function: Callable[[np.ndarray], np.ndarray]) -> "Interval":
        low = function(self.low)
        return Interval(low, low if self.low is self.high else function(self.high), self.nan)

    def decreasing(self, function: Callable[[np.ndarray], np.ndarray]) -> "Interval":
        return Interval(function(self.high), function(self.low), self.nan)

    def at_least(self, least: float) -> "Interval":
        """Clip it to a function's domain, from `least` up. What lay outside may give NaN."""
        outside = self.low < least
        if not outside.any():
            return self
        empty = self.high < least
        low = np.where(empty, np.nan, np.maximum(self.low, least))
        return Interval(low, np.where(empty, np.nan, self.high), self.nan | outside)

    def at_most(self, most: float) -> "Interval":
        return -(-self).at_least(-most) if (self.high > most).any() else self

    def widened(self, relative: np.ndarray | float, absolute: np.ndarray | float = 0) -> "Interval":
        """Move each end outward. Zero becomes [-0, +0], so that a bitcast sees its sign is open."""
        # Each end is one expression, so that NumPy reuses its temporary array.
        if np.ndim(absolute) or absolute:
            low = -(np.abs(self.low) * relative + absolute - self.low)
            high = np.abs(self.high) * relative + absolute + self.high
        else:
            low = -(np.abs(self.low) * relative - self.low)
            high = np.abs(self.high) * relative + self.high
        if not self.finite:  # an infinite end stays as it is
            low = np.where(np.isfinite(self.low), low, self.low)
            high = np.where(np.isfinite(self.high), high, self.high)
        return Interval(low, high, self.nan)

    def __neg__(self) -> "Interval":
        negated = self.increasing if self.low is self.high else self.decreasing
        return negated(np.negative)

    def __abs__(self) -> "Interval":
        if self.low is self.high:
            return self.increasing(np.abs)
        low = np.maximum(np.maximum(self.low, -self.high), 0) + 0.0  # which turns -0 to +0
        return Interval(low, self.magnitude, self.nan)

    def __add__(self, other: "Interval") -> "Interval":
        low, high, nan = self.low + other.low, self.high + other.high, self.nan | other.nan
        if self.finite and other.finite:
            return Interval(low, high, nan)
        nan = nan | np.isnan(self.low + other.high) | np.isnan(self.high + other.low)
        nan = nan | np.isnan(low) | np.isnan(high)
        return Interval(np.fmin(low, high), np.fmax(low, high), nan)

    def __mul__(self, other: "Interval") -> "Interval":
        nan, finite = self.nan | other.nan, self.finite and other.finite
        if finite and self.low is self.high and other.low is other.high:
            product = self.low * other.low
            return Interval(product, product, nan)
        if finite and self.least > 0 and other.least > 0:
            return Interval(self.low * other.low, self.high * other.high, nan)
        corners = [a * b for a in self._ends for b in other._ends]
        if finite and len(corners) == 4 and (self.least > 0 or other.least > 0):
            # The low end comes from the low end of the factor that may be negative.
            lows, highs = (
                (corners[::2], corners[1::2]) if self.least > 0 else (corners[:2], corners[2:])
            )
            return Interval(np.minimum(*lows), np.maximum(*highs), nan)
        if finite:
            return Interval(reduce(np.minimum, corners), reduce(np.maximum, corners), nan)
        for a, b in (self, other), (other, self):
            zero_by_infinity = a.contains(0) & np.isinf(b.magnitude)
            nan = nan | zero_by_infinity
            # An interval that reaches infinity holds finite values too, which zero keeps zero.
            corners.append(np.where(zero_by_infinity & (b.low < b.high), 0, np.nan))
        return Interval(reduce(np.fmin, corners), reduce(np.fmax, corners), nan)

    def reciprocal(self) -> "Interval":
        if self.least > 0:
            return self.decreasing(lambda end: 1 / end)
        spans_zero = (self.low < self.high) & self.contains(0)
        low, high = 1 / self.high, 1 / self.low
        if spans_zero.any():
            low = np.where(spans_zero & (self.low < 0), -np.inf, low)
            high = np.where(spans_zero & (self.high > 0), np.inf, high)
        return Interval(np.minimum(low, high), np.maximum(low, high), self.nan)

    @property
    def _ends(self) -> tuple[np.ndarray, ...]:
        return (self.low,) if self.low is self.high else (self.low, self.high)


Value = np.ndarray | Interval

ANYTHING = Interval(-np.inf, np.inf, True)
NOTHING = Interval(np.nan, np.nan)  # which adds nothing to a hull


def either(*masks: np.ndarray) -> np.ndarray:
    """The union of some masks. An empty one is a scalar, which keeps later arithmetic cheap."""
    found = [mask for mask in masks if mask.any()]
    return reduce(np.logical_or, found) if found else NOWHERE


def moved(value: Value, move: Callable[[np.ndarray], np.ndarray]) -> Value:
    return move(value) if isinstance(value, np.ndarray) else value.moved(move)


def choose(condition: np.ndarray, a: Interval, b: Interval) -> Interval:
    return Interval(
        np.where(condition, a.low, b.low),
        np.where(condition, a.high, b.high),
        np.where(condition, a.nan, b.nan) if a.nan.any() or b.nan.any() else NOWHERE,
    )


def hull(a: Interval, b: Interval) -> Interval:
    return Interval(np.fmin(a.low, b.low), np.fmax(a.high, b.high), a.nan | b.nan)


def whole_range(dtype: np.dtype) -> Interval:
    """Every value of an integer type."""
    low, high = integer_limits(dtype)
    return Interval(float(low), float(high))
