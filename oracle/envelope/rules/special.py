"""The error and gamma functions."""

from collections.abc import Callable

import numpy as np

from ..interval import ANYTHING, Interval, choose
from ..precision import Step
from .functions import approximate, near_one
from .rule import Rule, computed, on_intervals

# erf is commonly 1 - p(t) exp(-x^2), with a five-term p whose terms cancel. torch's reaches 11.4.
ERF_NEAR_ONE = 16
GAMMA_ULPS = 16
GAMMA_NEAR_ONE = 128  # unit roundoffs, absolute: Lanczos's series, as in XLA, has terms near 10
LEAST_GAMMA_AT = 1.4616321449683623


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
