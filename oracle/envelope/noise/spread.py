"""What the runs say of one output: each element's σ, and whether a kernel's errors fit them."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from oracle.model.dtypes import float_format

from ..interval import Interval, once
from ..precision import FLOAT32
from .conditioning import Leeway
from .perturbations import DIRECTION_SCALE
from .regions import LEAST_REGION, Index, beside, named, suspects
from .roundings import ROUNDING

MOST_SIGMAS = 10  # that one element may be off by
# In σ, over a region of many independent errors: their root mean square, and their lean, which is
# that of the part of them that is a common factor. With fewer, chance is allowed for to so many σ.
MOST_RMS, MOST_LEAN, CHANCE_SIGMAS = 1.4, 0.75, 6

LEAST_ROW = 16  # elements over which σ is pooled
NEIGHBOURS = 2  # rows on each side, along each axis
FLOOR = 0.5  # of a neighbouring row's σ, and of the median row's
MOST_COMPARED = 2**16  # elements from which it is found how alike a region's errors are


class OffRegion(NamedTuple):
    """Elements that are each near enough, but too far off together."""

    where: np.ndarray
    text: str


@dataclass(frozen=True, eq=False)
class Spread:
    """One float output in all runs.

    spread: the samples' root mean square distance from the centre. Not finite if one was lost.
    directions: each sample's distance from the centre, in spreads times DIRECTION_SCALE.
    specified: a mask of the elements that are judged.
    """

    centre: np.ndarray
    spread: np.ndarray
    directions: np.ndarray
    dtype: np.dtype
    specified: np.ndarray
    leeway: Leeway

    @once
    @np.errstate(all="ignore")
    def sigma(self) -> np.ndarray:
        """Each element's spread, raised to what the elements around it suggest.

        Eight samples may fall close together by luck. And where the reference gets an exact zero,
        another algorithm may get it by cancellation.
        """
        format, spread = float_format(self.dtype), self._known(self.spread)
        if not self.spread.any():
            return np.zeros_like(spread)
        scale, size = spread.max() or 1, np.abs(self._known(self.centre))
        variance, squares = (_in_rows(np.square(x / scale)) for x in (spread, size))
        rows = variance.mean(-1, keepdims=True)
        columns = variance.reshape(-1, variance.shape[-1]).mean(0)
        pooled = np.maximum(variance, rows * np.fmax(columns / columns.mean(), 1))
        floor = FLOOR**2 * np.maximum(_largest_nearby(rows), np.median(rows))
        if share := self.leeway.floor:
            overall = max(rows.mean(), (self.leeway.unit * ROUNDING) ** 2 * squares.mean())
            floor = np.maximum(floor, share * overall)
        sigma = np.sqrt(np.maximum(pooled, floor, out=pooled), out=pooled).reshape(spread.shape)
        underflow = format.least if format.tiny > FLOAT32.tiny else format.tiny  # which may flush
        own = ROUNDING * format.unit * size + underflow / 2
        return np.maximum(sigma * (scale * self.leeway.widening), own)

    @once
    @np.errstate(all="ignore")
    def interval(self) -> Interval:
        """What each element may be, with an infinity wherever that passes its type's range."""
        found, largest = self._around_centre(), float_format(self.dtype).largest
        if -largest <= found.least and found.most <= largest:
            return found
        low, high = (
            np.where(found.low < -largest, -np.inf, found.low),
            np.where(found.high > largest, np.inf, found.high),
        )
        return Interval(low, high, found.nan)

    def _around_centre(self) -> Interval:
        reach, centre = MOST_SIGMAS * self.sigma, self.centre
        if self._is_finite:
            return Interval(centre - reach, centre + reach)
        lost, nan = ~np.isfinite(self.spread) & ~np.isnan(centre), np.isnan(centre)
        if self.leeway.is_regrouped:
            nan = nan | np.isinf(centre)
            for axis in (a for a, size in enumerate(centre.shape) if size in self.leeway.turns):
                nan = nan | (nan | lost).any(axis, keepdims=True)
        stays_finite = np.isfinite(centre) & (not self.leeway.may_overflow)
        limit = np.where(stays_finite, float_format(self.dtype).largest, np.inf)
        low, high = np.where(lost, -limit, centre - reach), np.where(lost, limit, centre + reach)
        return Interval(low, high, nan | lost & np.isinf(limit))

    def sigmas_off(self, got: np.ndarray) -> np.ndarray:
        """A result's error in σ, or 0 where that has no meaning."""
        with np.errstate(all="ignore"):
            errors = (got.astype(np.float64) - self.centre) / self.sigma
        if self._is_finite and self.specified.all() and np.isfinite(errors.sum()):
            return errors
        is_known = np.isfinite(errors) & self.specified
        return np.where(
            is_known if self._is_finite else is_known & np.isfinite(self.spread), errors, 0
        )

    def off_region(self, got: np.ndarray) -> OffRegion | None:
        """A region in which a result's errors are too large together, or lean one way."""
        if not self._judges_regions:
            return None
        errors, values = self.sigmas_off(got), self._in_sigmas
        fields = errors * errors, errors * values, values * values, self._mask
        for index, rms, lean in suspects(fields, self._limits):
            most_rms, most_lean = self._limits(*self._chance_in(index))
            if abs(lean) > most_lean and (abs(lean) > rms / 2 or rms <= most_rms):
                gain = fields[1][index].sum() / fields[2][index].sum()
                size = f"{100 * abs(gain):.3g}% too {'large' if gain > 0 else 'small'} on the whole"
                text = f"{size}, which is {abs(lean):.2f}σ where {most_lean:.2f}σ is allowed"
            elif rms > most_rms:
                text = f"off by {rms:.2f}σ in root mean square, where {most_rms:.2f}σ is allowed"
            else:
                continue
            where = np.zeros(got.shape, bool)
            where[index] = True
            return OffRegion(where & self.specified, f"{named(index, got.shape)} is {text}")
        return None

    def rules_out_zeros(self, index: Index) -> bool:
        """Whether `off_region` would find fault with zeros in this region."""
        if not self._judges_regions:
            return False
        values = self._in_sigmas[index][self._mask[index]]
        if values.size < LEAST_REGION:
            return False
        return math.sqrt(np.mean(values * values)) > self._limits(*self._chance_in(index))[1]

    @once
    def _in_sigmas(self) -> np.ndarray:
        return self._known(self.centre) / self.sigma

    @once
    def _judges_regions(self) -> bool:
        return bool(self.centre.ndim and self.sigma.any())

    def _limits(self, independent: Any, lean: float = 0) -> tuple[Any, Any]:
        """The most root mean square and lean for so many independent errors, which lean so far.

        One of them may hold up to 1 / sqrt(independent) of the variance, and be CHANCE_SIGMAS out.
        """
        share, room = independent**-0.5, self.leeway.for_regions
        most_lean = MOST_LEAN * self.leeway.lean + np.maximum(
            CHANCE_SIGMAS * share, MOST_SIGMAS * lean
        )
        return room * np.sqrt(MOST_RMS**2 + CHANCE_SIGMAS**2 * share), room * most_lean

    @property
    def _mask(self) -> np.ndarray:
        return np.broadcast_to(self.specified, self.centre.shape)

    def _chance_in(self, index: Index) -> tuple[float, float]:
        """How many independent errors a region has, and how far its samples lean.

        With few errors, the samples all point the same way. But an error that a whole row shares
        may be small in every sample by luck, so the regions beside it are asked too.
        """
        samples, values = self._samples_in(index)
        others = (self._samples_in(x)[0] for x in beside(index, self.centre.shape, NEIGHBOURS))
        lengths, overlaps = np.array([_by_pairs(x) for x in (samples, *others)]).T + 1e-300
        counts = lengths[0] / overlaps[0], lengths.sum() / overlaps.sum()
        variance = np.square(samples).sum(1).mean()
        lean = np.square(samples @ values).mean() / max(values @ values * len(values), 1e-300)
        return max(min(*counts, variance), 1), math.sqrt(lean)

    def _samples_in(self, index: Index) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's errors, and the true values, in σ, at a spread of a region's elements."""
        sigma = self.sigma[index].reshape(-1)
        some = slice(None, None, len(sigma) // MOST_COMPARED | 1)
        weights, values = (
            self._known(x)[index].reshape(-1)[some] / sigma[some]
            for x in (self.spread, self.centre)
        )
        samples = self.directions[(slice(None), *index)].reshape(len(self.directions), -1)[:, some]
        return samples * (weights / DIRECTION_SCALE), values

    @once
    def _is_finite(self) -> bool:
        return bool(np.isfinite(self.spread.sum() + self.centre.sum()))

    def _known(self, values: np.ndarray) -> np.ndarray:
        if self._is_finite:
            return values
        return np.where(np.isfinite(self.spread + self.centre), values, 0)


def _by_pairs(samples: np.ndarray) -> tuple[float, float]:
    """Over all pairs of samples, the sums of |a|²|b|² and of (a·b)². One error makes them equal."""
    products = samples @ samples.T
    lengths = np.outer(products.diagonal(), products.diagonal())
    return np.triu(lengths, 1).sum(), np.square(np.triu(products, 1)).sum()


def _in_rows(x: np.ndarray) -> np.ndarray:
    """The array with as many of its last axes merged as make rows of LEAST_ROW elements."""
    kept = max((n for n in range(x.ndim) if math.prod(x.shape[n:]) >= LEAST_ROW), default=0)
    return x.reshape(*x.shape[:kept], -1)


def _largest_nearby(rows: np.ndarray) -> np.ndarray:
    largest = rows.copy()
    for axis in range(rows.ndim):
        own, result = np.moveaxis(rows, axis, 0), np.moveaxis(largest, axis, 0)
        for shift in range(1, min(NEIGHBOURS + 1, len(own))):
            np.maximum(result[shift:], own[:-shift], out=result[shift:])
            np.maximum(result[:-shift], own[shift:], out=result[:-shift])
    return largest
