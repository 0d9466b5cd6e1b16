"""Approximated functions. Each gets the looser of its bounds in the CUDA and WGSL tables."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from ..interval import ANYTHING, Interval, choose, hull
from ..precision import ULP, Step
from .rule import Rule, computed, on_intervals

Function = Callable[[np.ndarray], np.ndarray]
ROOT_ULPS = 4.5  # either root may be the other's inverse: 2 ulps, and a division's 2.5
LOG_ULPS = 3
LOG_NEAR_ONE = 8  # unit roundoffs, absolute, from 0.5 to 2
REACH = 700.0
LARGEST_LOGIT = 8192  # stands for one whose exp has underflowed
NEAR_ONE = 8  # unit roundoffs, absolute, for a function that may be built from values near 1
INVERSE_ULPS = 4
# erf is commonly 1 - p(t) exp(-x^2), with a five-term p whose terms cancel. torch's reaches 11.4.
ERF_NEAR_ONE = 16
GAMMA_ULPS = 16
GAMMA_NEAR_ONE = 128  # unit roundoffs, absolute: Lanczos's series, as in XLA, has terms near 10
LEAST_GAMMA_AT = 1.4616321449683623


def _exp_ulps(x: Interval) -> np.ndarray:
    """Fast exp scales its argument first, so its error grows with it, until it saturates."""
    return 3 + 2 * np.fmin(x.magnitude, 750)


def approximate(
    step: Step, exact: Interval, ulps: np.ndarray | float, absolute: np.ndarray | float
) -> Interval:
    return step.rounded(exact, ulps * ULP * step.fine + step.storage, absolute * step.fine)


def _in_reach(x: Interval) -> Interval:
    """Where even float64's exp overflows or vanishes, the true value is still neither."""
    if x.least > -REACH and x.most < REACH:
        return x
    low = np.where(x.low < np.inf, np.minimum(x.low, REACH), x.low)
    return Interval(low, np.where(x.high > -np.inf, np.maximum(x.high, -REACH), x.high), x.nan)


def _exponential(function: Function) -> Rule:
    def bounds(step: Step, x: Interval) -> Interval:
        return approximate(step, _in_reach(x).increasing(function), _exp_ulps(x), 0)

    return Rule(computed(function), on_intervals(bounds))


def near_one(
    function: Function,
    absolute: float = NEAR_ONE,
    domain: tuple[float, float] = (-np.inf, np.inf),
    falls: bool = False,
    steps: int = 1,
) -> Rule:
    """Such as tanh from 2 * logistic(2x) - 1. The allowance may pass the function's own range.

    In a 16-bit type, a compiler may round each of the `steps` of the function's usual formula.
    """

    def bounds(step: Step, x: Interval) -> Interval:
        x = x.at_least(domain[0]).at_most(domain[1])
        exact = x.decreasing(function) if falls else x.increasing(function)
        ulps = LOG_ULPS if step.other_formulas else _exp_ulps(x) + LOG_ULPS
        exact = exact.widened((steps - 1) * step.storage)
        return approximate(step, exact, ulps, absolute * step.other_formulas)

    return Rule(computed(function), on_intervals(bounds))


def _expm1(step: Step, x: Interval) -> Interval:
    exact = _in_reach(x).increasing(np.expm1)
    return approximate(step, exact, _exp_ulps(x), NEAR_ONE * step.other_formulas)


_LOG1P = near_one(np.log1p, domain=(-1, np.inf))


def _log1p(step: Step, x: Interval) -> Interval:
    """A softplus of -t may come from that of t, less t. Then it has t's rounding."""
    result = Interval.of(_LOG1P.bounds(step, x))
    if step.node.operands[0].primitive != "exp" or not step.other_formulas:
        return result
    return result.widened(0, 2 * step.fine * np.fmin(np.abs(np.log(x.low)), LARGEST_LOGIT))


def _logarithm(function: Function, steps: int = 1) -> Rule:
    def bounds(step: Step, x: Interval) -> Interval:
        exact = x.at_least(0).increasing(function).widened((steps - 1) * step.storage)
        return approximate(step, exact, LOG_ULPS, LOG_NEAR_ONE * ((x.high >= 0.5) & (x.low <= 2)))

    return Rule(computed(function), on_intervals(bounds))


def _cbrt(step: Step, x: Interval) -> Interval:
    """As a power."""
    logarithm = np.fmin(abs(x).increasing(np.log).magnitude, 750)
    return approximate(step, x.increasing(np.cbrt), 5 + 2 * logarithm, 0)


def _sqrt(step: Step, x: Interval) -> Interval:
    return approximate(step, x.at_least(0).increasing(np.sqrt), ROOT_ULPS, 0)


def _rsqrt(step: Step, x: Interval) -> Interval:
    return approximate(step, x.at_least(0).increasing(np.sqrt).reciprocal(), ROOT_ULPS, 0)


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
    return approximate(step, exact, of_log + 3 + 2 * np.fmin(y.magnitude * logarithm, 750), 0)


def _sinh(step: Step, x: Interval) -> Interval:
    absolute = NEAR_ONE * step.other_formulas
    return approximate(step, x.increasing(np.sinh), _exp_ulps(x) + 2, absolute)


def _cosh(step: Step, x: Interval) -> Interval:
    return approximate(step, abs(x).increasing(np.cosh), _exp_ulps(x) + 2, 0)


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


def _scipy(name: str) -> Callable[..., np.ndarray]:
    def function(*xs: np.ndarray) -> np.ndarray:
        from scipy import special  # slow to import, and few ops need it

        return np.asarray(getattr(special, name)(*xs))

    return function


def _erf_inv(step: Step, x: Interval) -> Interval:
    """It starts from 1 - x * x, whose rounding acts as one of x."""
    x = x.at_least(-1).at_most(1)
    moved = x.widened(2 * step.fine).increasing(lambda end: np.clip(end, -1, 1))
    return approximate(step, moved.increasing(_scipy("erfinv")), 8, 0)


def _of_gamma(step: Step, x: Interval, exact: Interval) -> Interval:
    """Among the poles at and below zero, implementations reflect, and nothing is claimed."""
    return choose(
        (x.low > 0) & (x.high < np.inf),
        approximate(step, exact, GAMMA_ULPS, GAMMA_NEAR_ONE),
        ANYTHING,
    )


def _lgamma(step: Step, x: Interval) -> Interval:
    function = _scipy("gammaln")
    least = function(np.clip(LEAST_GAMMA_AT, x.low, x.high))
    return _of_gamma(step, x, Interval(least, np.maximum(function(x.low), function(x.high)), x.nan))


def _polygamma(step: Step, order: Interval, x: Interval) -> Interval:
    ends = [_scipy("polygamma")(order.low, np.maximum(end, 0)) for end in (x.low, x.high)]
    return _of_gamma(step, x, Interval(np.minimum(*ends), np.maximum(*ends), x.nan))


RULES = {
    "exp": _exponential(np.exp),
    "exp2": _exponential(np.exp2),
    "expm1": Rule(computed(np.expm1), on_intervals(_expm1)),
    "log": _logarithm(np.log),
    "log2": _logarithm(np.log2, steps=3),  # log, a constant, and their product
    "log1p": Rule(_LOG1P.point, on_intervals(_log1p)),
    "logistic": near_one(lambda x: 1 / (1 + np.exp(-x))),
    "tanh": near_one(np.tanh),
    "sinh": Rule(computed(np.sinh), on_intervals(_sinh)),
    "cosh": Rule(computed(np.cosh), on_intervals(_cosh)),
    "asinh": near_one(np.arcsinh, steps=4),
    "acosh": near_one(np.arccosh, domain=(1, np.inf), steps=4),
    "atanh": near_one(np.arctanh, domain=(-1, 1), steps=4),
    "cbrt": Rule(computed(np.cbrt), on_intervals(_cbrt)),
    "pow": Rule(computed(np.power), on_intervals(_pow)),
    "sqrt": Rule(computed(np.sqrt), on_intervals(_sqrt)),
    "rsqrt": Rule(computed(lambda x: 1 / np.sqrt(x)), on_intervals(_rsqrt)),
    "sin": Rule(computed(np.sin), on_intervals(_sin)),
    "cos": Rule(computed(np.cos), on_intervals(_cos)),
    "tan": Rule(computed(np.tan), on_intervals(_tan)),
    "asin": near_one(np.arcsin, domain=(-1, 1)),
    "acos": near_one(np.arccos, domain=(-1, 1), falls=True),
    "atan": near_one(np.arctan),
    "atan2": Rule(computed(np.arctan2), on_intervals(_atan2)),
    "erf": near_one(_scipy("erf"), ERF_NEAR_ONE),
    "erfc": near_one(_scipy("erfc"), ERF_NEAR_ONE, falls=True),
    "erf_inv": Rule(computed(_scipy("erfinv")), on_intervals(_erf_inv)),
    "lgamma": Rule(computed(_scipy("gammaln")), on_intervals(_lgamma)),
    "digamma": Rule(
        computed(_scipy("digamma")),
        on_intervals(lambda step, x: _of_gamma(step, x, x.increasing(_scipy("digamma")))),
    ),
    "polygamma": Rule(computed(_scipy("polygamma")), on_intervals(_polygamma)),
}
