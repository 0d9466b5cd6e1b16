"""Intervals of float64, with exact arithmetic over the reals, the infinities and NaN."""

from collections.abc import Callable
from functools import cached_property, reduce

import numpy as np
from numpy.typing import ArrayLike

NO_NAN = np.zeros((), bool)


class Interval:
    """Each element is a number from `low` to `high` or, where `nan` is set, may be NaN.

    An element that must be NaN has NaN ends. `nan` broadcasts, so that the usual case costs
    nothing. Integers and booleans are held as floats too.
    """

    def __init__(self, low: ArrayLike, high: ArrayLike, nan: ArrayLike = NO_NAN) -> None:
        self.low: np.ndarray = np.asarray(low)
        self.high: np.ndarray = np.asarray(high)
        self.nan: np.ndarray = np.asarray(nan)

    @staticmethod
    def of(value: "Value") -> "Interval":
        if isinstance(value, Interval):
            return value
        point = np.asarray(value, np.float64)
        nan = np.isnan(point)
        return Interval(point, point, nan if nan.any() else NO_NAN)

    @cached_property
    def magnitude(self) -> np.ndarray:
        if self.low is self.high:
            return np.abs(self.low)
        return np.maximum(np.abs(self.low), np.abs(self.high))

    @cached_property
    def finite(self) -> bool:
        """Whether every end is finite."""
        return bool(np.isfinite(self.magnitude).all())

    @property
    def is_point(self) -> np.ndarray:
        return self.low == self.high

    @property
    def must_be_nan(self) -> np.ndarray:
        return np.isnan(self.low)

    def is_exactly(self, dtype: np.dtype) -> np.ndarray:
        """Where it is one value, which `dtype` can hold."""
        return self.is_point & (self.low.astype(dtype).astype(np.float64) == self.low)

    def contains(self, value: np.ndarray | float) -> np.ndarray:
        return (self.low <= value) & (value <= self.high)

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> "Interval":
        """With its elements rearranged."""
        nan = move(np.broadcast_to(self.nan, self.low.shape)) if self.nan.any() else NO_NAN
        return Interval(move(self.low), move(self.high), nan)

    def increasing(self, function: Callable[[np.ndarray], np.ndarray]) -> "Interval":
        low = function(self.low)
        return Interval(low, low if self.low is self.high else function(self.high), self.nan)

    def decreasing(self, function: Callable[[np.ndarray], np.ndarray]) -> "Interval":
        return Interval(function(self.high), function(self.low), self.nan)

    def at_least(self, least: float) -> "Interval":
        """The part inside a function's domain. The rest gives NaN."""
        outside = self.low < least
        if not outside.any():
            return self
        empty = self.high < least
        low = np.where(empty, np.nan, np.maximum(self.low, least))
        return Interval(low, np.where(empty, np.nan, self.high), self.nan | outside)

    def at_most(self, most: float) -> "Interval":
        return -(-self).at_least(-most) if (self.high > most).any() else self

    def widened(self, relative: np.ndarray | float, absolute: np.ndarray | float = 0) -> "Interval":
        """A zero comes out as [-0, +0]: its sign is not tracked, and a bitcast must know that."""
        low = -((relative * np.abs(self.low) + absolute) - self.low)
        high = self.high + (relative * np.abs(self.high) + absolute)
        if not self.finite:  # an infinite end stays as it is
            low = np.where(np.isfinite(self.low), low, self.low)
            high = np.where(np.isfinite(self.high), high, self.high)
        return Interval(low, high, self.nan)

    def __neg__(self) -> "Interval":
        return self.decreasing(np.negative)

    def __abs__(self) -> "Interval":
        return Interval(
            np.maximum(np.maximum(self.low, -self.high), 0) + 0.0, self.magnitude, self.nan
        )

    def __add__(self, other: "Interval") -> "Interval":
        low, high, nan = self.low + other.low, self.high + other.high, self.nan | other.nan
        if self.finite and other.finite:
            return Interval(low, high, nan)
        nan = nan | np.isnan(self.low + other.high) | np.isnan(self.high + other.low)
        return Interval(
            np.fmin(low, high), np.fmax(low, high), nan | np.isnan(low) | np.isnan(high)
        )

    def __mul__(self, other: "Interval") -> "Interval":
        corners = [a * b for a in self._ends for b in other._ends]
        nan = self.nan | other.nan
        if not (self.finite and other.finite):
            for a, b in (self, other), (other, self):
                nan = nan | a.contains(0) & np.isinf(b.magnitude)
                # An interval that reaches infinity holds finite values too, which zero keeps zero.
                corners.append(
                    np.where(a.contains(0) & (b.low < b.high) & np.isinf(b.magnitude), 0, np.nan)
                )
        return Interval(reduce(np.fmin, corners), reduce(np.fmax, corners), nan)

    def reciprocal(self) -> "Interval":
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


def moved(value: Value, move: Callable[[np.ndarray], np.ndarray]) -> Value:
    return move(value) if isinstance(value, np.ndarray) else value.moved(move)


def choose(condition: np.ndarray, a: Interval, b: Interval) -> Interval:
    return Interval(
        np.where(condition, a.low, b.low),
        np.where(condition, a.high, b.high),
        np.where(condition, a.nan, b.nan) if a.nan.any() or b.nan.any() else NO_NAN,
    )


def hull(a: Interval, b: Interval) -> Interval:
    return Interval(np.fmin(a.low, b.low), np.fmax(a.high, b.high), a.nan | b.nan)


def whole_range(dtype: np.dtype) -> Interval:
    """Every value of an integer type."""
    low, high = (0, 1) if dtype == np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return Interval(float(low), float(high))
