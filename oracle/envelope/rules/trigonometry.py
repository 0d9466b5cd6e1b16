"""Sines and their kin, as fast as CUDA's intrinsics may make them."""

from functools import reduce

import numpy as np

from ..interval import Interval, choose
from ..precision import Step
from .functions import NEAR_ONE, Function, approximate, near_one
from .rule import Rule, computed, on_intervals

INVERSE_ULPS = 4


def _wave(step: Step, x: Interval, function: Function, crest: float) -> Interval:
    """The fast forms scale their argument by 1 / 2 pi first, so the error grows with it."""

    def passes(angle: float) -> np.ndarray:
        turns = [(end - angle) / (2 * np.pi) for end in (x.low, x.high)]
        return (np.floor(turns[1]) >= turns[0]) & (x.low < x.high)

    ends = function(x.low), function(x.high)
    low = np.where(passes(crest + np.pi), -1, np.minimum(*ends))
    high = np.where(passes(crest), 1, np.maximum(*ends))
    exact = Interval(low, high, x.nan | np.isinf(x.magnitude))
    return approximate(step, exact, 2, NEAR_ONE + np.fmin(4 * x.magnitude, 2 / step.fine))


def _sin(step: Step, x: Interval) -> Interval:
    return _wave(step, x, np.sin, np.pi / 2)


def _cos(step: Step, x: Interval) -> Interval:
    return _wave(step, x, np.cos, 0)


def _tan(step: Step, x: Interval) -> Interval:
    return approximate(step, _sin(step, x) * _cos(step, x).reciprocal(), INVERSE_ULPS, 0)


def _atan2(step: Step, y: Interval, x: Interval) -> Interval:
    corners = [np.arctan2(a, b) for a in (y.low, y.high) for b in (x.low, x.high)]
    exact = Interval(reduce(np.minimum, corners), reduce(np.maximum, corners))
    on_the_cut = y.contains(0) & (x.low <= 0) & (y.low is not y.high or x.low is not x.high)
    exact = choose(on_the_cut, Interval(-np.pi, np.pi), exact)
    return approximate(step, Interval(exact.low, exact.high, x.nan | y.nan), INVERSE_ULPS, NEAR_ONE)


RULES = {
    "sin": Rule(computed(np.sin), on_intervals(_sin)),
    "cos": Rule(computed(np.cos), on_intervals(_cos)),
    "tan": Rule(computed(np.tan), on_intervals(_tan)),
    "asin": near_one(np.arcsin, domain=(-1, 1)),
    "acos": near_one(np.arccos, domain=(-1, 1), falls=True),
    "atan": near_one(np.arctan),
    "atan2": Rule(computed(np.arctan2), on_intervals(_atan2)),
}
