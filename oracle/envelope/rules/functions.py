"""Approximated functions. Each gets the looser of its bounds in the CUDA and WGSL tables."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from ..interval import Interval, choose, hull
from ..precision import ULP, Step
from .rule import Rule, computed, on_intervals

Function = Callable[[np.ndarray], np.ndarray]

ROOT_ULPS = 4.5  # either root may be the other's inverse: 2 ulps, and a division's 2.5
LOG_ULPS = 3
LOG_NEAR_ONE = 8  # unit roundoffs, absolute, from 0.5 to 2
NEAR_ONE = 8  # unit roundoffs, absolute, for a function that may be built from values near 1
# erf is commonly 1 - p(t) exp(-x^2), with a five-term p whose terms cancel. torch's reaches 11.4.
ERF_NEAR_ONE = 16


def _exp_ulps(x: Interval) -> np.ndarray:
    """Fast exp scales its argument first, so its error grows with it, until it saturates."""
    return 3 + 2 * np.fmin(x.magnitude, 750)


def _approximate(
    step: Step, exact: Interval, ulps: np.ndarray | float, absolute: np.ndarray | float
) -> Interval:
    return step.rounded(exact, ulps * ULP * step.fine + step.storage, absolute * step.fine)


def _exponential(function: Function) -> Rule:
    def bounds(step: Step, x: Interval) -> Interval:
        return _approximate(step, x.increasing(function), _exp_ulps(x), 0)

    return Rule(computed(function), on_intervals(bounds))


def _near_one(
    function: Function, absolute: float = NEAR_ONE, domain: float = -np.inf, falls: bool = False
) -> Rule:
    """Such as tanh from 2 * logistic(2x) - 1. The allowance may pass the function's own range."""

    def bounds(step: Step, x: Interval) -> Interval:
        x = x.at_least(domain)
        exact = x.decreasing(function) if falls else x.increasing(function)
        ulps = LOG_ULPS if step.other_formulas else _exp_ulps(x) + LOG_ULPS
        return _approximate(step, exact, ulps, absolute * step.other_formulas)

    return Rule(computed(function), on_intervals(bounds))


def _expm1(step: Step, x: Interval) -> Interval:
    return _approximate(step, x.increasing(np.expm1), _exp_ulps(x), NEAR_ONE * step.other_formulas)


def _log(step: Step, x: Interval) -> Interval:
    exact = x.at_least(0).increasing(np.log)
    near_one = (x.high >= 0.5) & (x.low <= 2)
    return _approximate(step, exact, LOG_ULPS, LOG_NEAR_ONE * near_one)


def _sqrt(step: Step, x: Interval) -> Interval:
    return _approximate(step, x.at_least(0).increasing(np.sqrt), ROOT_ULPS, 0)


def _rsqrt(step: Step, x: Interval) -> Interval:
    return _approximate(step, x.at_least(0).increasing(np.sqrt).reciprocal(), ROOT_ULPS, 0)


def _pow(step: Step, x: Interval, y: Interval) -> Interval:
    """As exp(y * log|x|). A negative base needs a whole exponent, whose parity gives the sign."""
    whole = y.is_point & (y.low == np.rint(y.low))
    may_be_whole = np.floor(y.high) >= y.low
    base = choose(may_be_whole, abs(x), x.at_least(0))
    nan = base.nan | y.nan | (x.low < 0) & ~whole
    corners = [np.power(b, e) for b in (base.low, base.high) for e in (y.low, y.high)]
    size = Interval(reduce(np.fmin, corners), reduce(np.fmax, corners), nan)
    may_be_odd = may_be_whole & ~(whole & (y.low % 2 == 0))
    signed = choose(whole & (x.high < 0), -size, hull(size, -size))
    exact = choose(may_be_odd & (x.low < 0), signed, size)
    logarithm = np.fmin(base.increasing(np.log).magnitude, 750)
    of_log = np.fmin(y.magnitude * (LOG_ULPS * logarithm + LOG_NEAR_ONE / ULP), 1e6)
    return _approximate(step, exact, of_log + 3 + 2 * np.fmin(y.magnitude * logarithm, 750), 0)


def _special(name: str) -> Function:
    def function(x: np.ndarray) -> np.ndarray:
        from scipy import special  # slow to import, and few ops need it

        return getattr(special, name)(x)

    return function


RULES = {
    "exp": _exponential(np.exp),
    "exp2": _exponential(np.exp2),
    "expm1": Rule(computed(np.expm1), on_intervals(_expm1)),
    "log": Rule(computed(np.log), on_intervals(_log)),
    "log1p": _near_one(np.log1p, domain=-1),
    "logistic": _near_one(lambda x: 1 / (1 + np.exp(-x))),
    "tanh": _near_one(np.tanh),
    "erf": _near_one(_special("erf"), ERF_NEAR_ONE),
    "erfc": _near_one(_special("erfc"), ERF_NEAR_ONE, falls=True),
    "pow": Rule(computed(np.power), on_intervals(_pow)),
    "sqrt": Rule(computed(np.sqrt), on_intervals(_sqrt)),
    "rsqrt": Rule(computed(lambda x: 1 / np.sqrt(x)), on_intervals(_rsqrt)),
}
