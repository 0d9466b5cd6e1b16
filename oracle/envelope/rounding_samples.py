"""The value of a float in several runs of the reference, each with random roundings of its own."""

import numpy as np

from .interval import NOWHERE, Interval, once

SAMPLES = 8
SPREADS = 6  # how many spreads a right kernel may lie from the centre
MOST_POOLED = 4  # the most that its neighbours may raise an element's spread by, as a factor


class RoundingSamples(Interval):
    """One value's runs: `runs[0]` is the centre, which no step has rounded, and the rest samples.

    As an interval it reaches SPREADS spreads each way. Where no sample strays it is a point.
    """

    def __init__(self, runs: np.ndarray) -> None:
        self.runs = runs

    @once
    def spread(self) -> np.ndarray:
        """The samples' root mean square distance from the centre, or inf if it is not finite."""
        centre, samples = self.runs[0], self.runs[1:]
        spread = root_mean_square(samples - centre)
        if np.isfinite(spread).all():
            return spread
        agree = ((samples == centre) | np.isnan(samples) & np.isnan(centre)).all(0)
        return np.where(agree, 0, np.where(np.isfinite(spread), spread, np.inf))

    def __getattr__(self, name: str) -> np.ndarray:
        """Work out the interval's ends when first asked for. Most values never need them."""
        if name not in ("low", "high", "nan"):
            raise AttributeError(name)
        vars(self).update(vars(self._around(self.spread)))
        return vars(self)[name]

    def pooled(self) -> Interval:
        """The interval, with each nonzero spread that is below both neighbours' raised toward them.

        Among millions of elements, some have samples that fall close together by luck.
        """
        own = self.spread.reshape(-1)
        beside = np.minimum(np.roll(own, 1), np.roll(own, -1))
        return self._around(np.clip(beside, own, MOST_POOLED * own).reshape(self.spread.shape))

    def _around(self, spread: np.ndarray) -> Interval:
        centre, lost = self.runs[0], np.isinf(spread)
        low, high = centre - SPREADS * spread, centre + SPREADS * spread
        if not (nan := lost | np.isnan(centre)).any():
            return Interval(low, high, NOWHERE)
        return Interval(np.where(lost, -np.inf, low), np.where(lost, np.inf, high), nan)


def root_mean_square(samples: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("i...,i...->...", samples, samples) / SAMPLES)
