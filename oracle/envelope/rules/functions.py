"""Exponentials, logarithms, roots, and the trigonometric, error and gamma functions.

Each gets the looser of its bounds in the CUDA and WGSL tables, which covers CUDA's fast intrinsics.
"""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from ..interval import ANYTHING, Interval, choose, hull
from ..precision import ULP, Step
from .rule import Rule, computed, on_intervals

Function = Callable[[np.ndarray], np.ndarray]
ROOT_ULPS = 4.5  # either root may be the other's inverse: 2 ulps, and a division's 2.5
LOG_ULPS = 3
LOG_NEAR_ONE = 8  # unit roundoffs, absolute, from 0.5 to 2
SAFE_LOG = 700.0  # in size, of an argument whose exp float64 still holds
LARGEST_LOG = 750  # in size, of any float64: log(2^-1074) is -744.4
LARGEST_LOGIT = 8192  # stands in for a logit whose exp has underflowed
NEAR_ONE = 8  # unit roundoffs, absolute, for a function that may be built from values near 1
INVERSE_ULPS = 4
# erf is commonly 1 - p(t) exp(-x^2), with a five-term p whose terms cancel. torch's reaches 11.4.
ERF_NEAR_ONE = 16
GAMMA_ULPS = 16
GAMMA_NEAR_ONE = 128  # unit roundoffs, absolute: Lanczos's series, as in XLA, has terms near 10
LEAST_GAMMA_AT = 1.4616321449683623


def _exp_ulps(x: Interval) -> np.ndarray:
    """WGSL's bound for exp. It scales its argument first, so its error grows with that."""
    return 3 + 2 * np.fmin(x.magnitude, LARGEST_LOG)


def _approximate(
    step: Step, exact: Interval, ulps: np.ndarray | float, absolute: np.ndarray | float
) -> Interval:
    """Widen an exact result by some ulps, and by an `absolute` error in unit roundoffs."""
    return step.rounded(exact, ulps * ULP * step.fine + step.storage, absolute * step.fine)


def _with_safe_exp(x: Interval) -> Interval:
    """Widen finite arguments until float64's exp of the inner end is neither 0 nor infinite."""
    if x.least > -SAFE_LOG and x.most < SAFE_LOG:
        return x
    low = np.where(x.low < np.inf, np.minimum(x.low, SAFE_LOG), x.low)
    return Interval(low, np.where(x.high > -np.inf, np.maximum(x.high, -SAFE_LOG), x.high), x.nan)


def _exponential(function: Function) -> Rule:
    def bounds(step: Step, x: Interval) -> Interval:
        return _approximate(step, _with_safe_exp(x).increasing(function), _exp_ulps(x), 0)

    return Rule(computed(function), on_intervals(bounds))


def _near_one(
    function: Function,
    absolute: float = NEAR_ONE,
    domain: tuple[float, float] = (-np.inf, np.inf),
    falls: bool = False,
    steps: int = 1,
) -> Rule:
    """The rule for a monotonic function in FROM_NEAR_ONE. Bounds may pass the function's range.

    In a 16-bit type, a compiler may round each of the `steps` of the function's usual formula.
    """

    def bounds(step: Step, x: Interval) -> Interval:
        x = x.at_least(domain[0]).at_most(domain[1])
        exact = x.decreasing(function) if falls else x.increasing(function)
        ulps = LOG_ULPS if step.allows("from_near_one") else _exp_ulps(x) + LOG_ULPS
        exact = exact.widened((steps - 1) * step.storage)
        return _approximate(step, exact, ulps, absolute * step.allows("from_near_one"))

    return Rule(computed(function), on_intervals(bounds))


def _expm1(step: Step, x: Interval) -> Interval:
    exact = _with_safe_exp(x).increasing(np.expm1)
    return _approximate(step, exact, _exp_ulps(x), NEAR_ONE * step.allows("from_near_one"))


def _logarithm(function: Function, steps: int = 1) -> Rule:
    def bounds(step: Step, x: Interval) -> Interval:
        exact = x.at_least(0).increasing(function).widened((steps - 1) * step.storage)
        return _approximate(step, exact, LOG_ULPS, LOG_NEAR_ONE * ((x.high >= 0.5) & (x.low <= 2)))

    return Rule(computed(function), on_intervals(bounds))


def _cbrt(step: Step, x: Interval) -> Interval:
    """Bound a cube root as exp(log|x| / 3)."""
    logarithm = np.fmin(abs(x).increasing(np.log).magnitude, LARGEST_LOG)
    return _approximate(step, x.increasing(np.cbrt), 5 + 2 * logarithm, 0)


def _sqrt(step: Step, x: Interval) -> Interval:
    return _approximate(step, x.at_least(0).increasing(np.sqrt), ROOT_ULPS, 0)


def _rsqrt(step: Step, x: Interval) -> Interval:
    return _approximate(step, x.at_least(0).increasing(np.sqrt).reciprocal(), ROOT_ULPS, 0)


def _pow(step: Step, x: Interval, y: Interval) -> Interval:
    """Bound x^y as exp(y * log|x|). A negative x needs a whole y, whose parity gives the sign."""
    whole = y.is_point & (y.low == np.rint(y.low))
    may_be_whole = np.floor(y.high) >= y.low
    base = choose(may_be_whole, abs(x), x.at_least(0))
    nan = base.nan | y.nan | (x.low < 0) & ~whole
    corners = [np.power(b, e) for b in (base.low, base.high) for e in (y.low, y.high)]
    size = Interval(reduce(np.fmin, corners), reduce(np.fmax, corners), nan)
    may_be_odd = may_be_whole & ~(whole & (y.low % 2 == 0))
    signed = choose(whole & (x.high < 0), -size, hull(size, -size))
    exact = choose(may_be_odd & (x.low < 0), signed, size)
    logarithm = np.fmin(base.increasing(np.log).magnitude, LARGEST_LOG)
    # The log's error times y, capped to stay finite, and then the exp's own.
    ulps = np.fmin(y.magnitude * (LOG_ULPS * logarithm + LOG_NEAR_ONE / ULP), 1e6) + 3
    return _approximate(step, exact, ulps + 2 * np.fmin(y.magnitude * logarithm, LARGEST_LOG), 0)


def _sinh(step: Step, x: Interval) -> Interval:
    absolute = NEAR_ONE * step.allows("from_near_one")
    return _approximate(step, x.increasing(np.sinh), _exp_ulps(x) + 2, absolute)


def _cosh(step: Step, x: Interval) -> Interval:
    return _approximate(step, abs(x).increasing(np.cosh), _exp_ulps(x) + 2, 0)


def _wave(step: Step, x: Interval, function: Function, crest: float) -> Interval:
    """Bound a sine or cosine. Fast ones scale their argument first, so the error grows with it."""

    def passes(angle: float) -> np.ndarray:
        turns = [(end - angle) / (2 * np.pi) for end in (x.low, x.high)]
        return (np.floor(turns[1]) >= turns[0]) & (x.low < x.high)

    ends = function(x.low), function(x.high)
    low = np.where(passes(crest + np.pi), -1, np.minimum(*ends))
    high = np.where(passes(crest), 1, np.maximum(*ends))
    exact = Interval(low, high, x.nan | np.isinf(x.magnitude))
    return _approximate(step, exact, 2, NEAR_ONE + np.fmin(4 * x.magnitude, 2 / step.fine))


_sin = partial(_wave, function=np.sin, crest=np.pi / 2)
_cos = partial(_wave, function=np.cos, crest=0)


def _tan(step: Step, x: Interval) -> Interval:
    return _approximate(step, _sin(step, x) * _cos(step, x).reciprocal(), INVERSE_ULPS, 0)


def _atan2(step: Step, y: Interval, x: Interval) -> Interval:
    corners = [np.arctan2(a, b) for a in (y.low, y.high) for b in (x.low, x.high)]
    exact = Interval(reduce(np.minimum, corners), reduce(np.maximum, corners))
    on_the_cut = y.contains(0) & (x.low <= 0) & (y.low is not y.high or x.low is not x.high)
    exact = choose(on_the_cut, Interval(-np.pi, np.pi), exact)
    return _approximate(
        step, Interval(exact.low, exact.high, x.nan | y.nan), INVERSE_ULPS, NEAR_ONE
    )


def _scipy(name: str) -> Callable[..., np.ndarray]:
    def function(*xs: np.ndarray) -> np.ndarray:
        from scipy import special  # slow to import, and few ops need it

        return np.asarray(getattr(special, name)(*xs))

    return function


def _erf_inv(step: Step, x: Interval) -> Interval:
    """Bound erf's inverse. Its formula starts from 1 - x * x, which acts as a rounding of x."""
    x = x.at_least(-1).at_most(1)
    moved = x.widened(2 * step.fine).increasing(lambda end: np.clip(end, -1, 1))
    return _approximate(step, moved.increasing(_scipy("erfinv")), 8, 0)


def _of_gamma(step: Step, x: Interval, exact: Interval) -> Interval:
    """Bound a gamma function. At and below zero, where implementations reflect, allow anything."""
    bounds = _approximate(step, exact, GAMMA_ULPS, GAMMA_NEAR_ONE)
    return choose((x.low > 0) & (x.high < np.inf), bounds, ANYTHING)


def _lgamma(step: Step, x: Interval) -> Interval:
    function = _scipy("gammaln")
    least = function(np.clip(LEAST_GAMMA_AT, x.low, x.high))
    return _of_gamma(step, x, Interval(least, np.maximum(function(x.low), function(x.high)), x.nan))


def _polygamma(step: Step, order: Interval, x: Interval) -> Interval:
    ends = [_scipy("polygamma")(order.low, np.maximum(end, 0)) for end in (x.low, x.high)]
    return _of_gamma(step, x, Interval(np.minimum(*ends), np.maximum(*ends), x.nan))


# Those that have the allowance "from_near_one".
FROM_NEAR_ONE = {
    "expm1": Rule(computed(np.expm1), on_intervals(_expm1)),
    "log1p": _near_one(np.log1p, domain=(-1, np.inf)),
    "logistic": _near_one(lambda x: 1 / (1 + np.exp(-x))),
    "tanh": _near_one(np.tanh),
    "sinh": Rule(computed(np.sinh), on_intervals(_sinh)),
    "asinh": _near_one(np.arcsinh, steps=4),
    "acosh": _near_one(np.arccosh, domain=(1, np.inf), steps=4),
    "atanh": _near_one(np.arctanh, domain=(-1, 1), steps=4),
    "asin": _near_one(np.arcsin, domain=(-1, 1)),
    "acos": _near_one(np.arccos, domain=(-1, 1), falls=True),
    "atan": _near_one(np.arctan),
    "erf": _near_one(_scipy("erf"), ERF_NEAR_ONE),
    "erfc": _near_one(_scipy("erfc"), ERF_NEAR_ONE, falls=True),
}
RULES = FROM_NEAR_ONE | {
    "exp": _exponential(np.exp),
    "exp2": _exponential(np.exp2),
    "log": _logarithm(np.log),
    "log2": _logarithm(np.log2, steps=3),  # log, a constant, and their product
    "cosh": Rule(computed(np.cosh), on_intervals(_cosh)),
    "cbrt": Rule(computed(np.cbrt), on_intervals(_cbrt)),
    "pow": Rule(computed(np.power), on_intervals(_pow)),
    "sqrt": Rule(computed(np.sqrt), on_intervals(_sqrt)),
    "rsqrt": Rule(computed(lambda x: 1 / np.sqrt(x)), on_intervals(_rsqrt)),
    "sin": Rule(computed(np.sin), on_intervals(_sin)),
    "cos": Rule(computed(np.cos), on_intervals(_cos)),
    "tan": Rule(computed(np.tan), on_intervals(_tan)),
    "atan2": Rule(computed(np.arctan2), on_intervals(_atan2)),
    "erf_inv": Rule(computed(_scipy("erfinv")), on_intervals(_erf_inv)),
    "lgamma": Rule(computed(_scipy("gammaln")), on_intervals(_lgamma)),
    "digamma": Rule(
        computed(_scipy("digamma")),
        on_intervals(lambda step, x: _of_gamma(step, x, x.increasing(_scipy("digamma")))),
    ),
    "polygamma": Rule(computed(_scipy("polygamma")), on_intervals(_polygamma)),
}
