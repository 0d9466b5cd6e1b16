"""`rule: signal`: a long or chaotic run is judged by its levels, and not sample by sample.

A level is the signal's power along its first axis, in one octave band and one stretch of time.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.fft import dct, idct

from oracle.errors import DeclarationError
from oracle.graph import Arrays, CompiledReference
from oracle.model.case import Sample
from oracle.model.dtypes import is_float
from oracle.model.problem import WrongOutput

from .allowances.scalars import NUDGE
from .precision import FLOAT32
from .rounding_samples import SPREADS

BELOW_STRETCH = 40  # dB under the loudest band of a channel's stretch, where a band fades out
BELOW_ALL = 80  # and under the loudest of the whole output
FIRST_PAIRS, MOST_PAIRS = 2, 8  # of runs: one in float64, and one in the reference's own types
STEADY = 0.05  # of the decibels allowed. If the first runs agree so well, they are enough.
PARTED = 0.075  # dB by which runs of one type must differ to count as parted by chaos
STRETCHES = 8
LEAST_CYCLES = 8  # in a stretch, at a band's centre. Lower octaves are all one band.


@dataclass(frozen=True)
class Levels:
    """What a signal's levels may be, in dB, as [row, *channels]. NaN where the reference blew up.

    `floor` is a power that is added to each, so that what is far quieter makes no difference.
    """

    middle: np.ndarray
    margin: np.ndarray
    floor: np.ndarray

    @property
    def lost(self) -> np.ndarray:
        """The channels that prove nothing."""
        return np.isnan(self.middle).any(0)

    @property
    def is_silent(self) -> bool:
        return bool((self.middle - _decibels(self.floor) < 1e-9).all())

    @property
    def rules_out_silence(self) -> bool:
        return bool((self.middle - self.margin > _decibels(self.floor)).any())

    def miss(self, output: str, sample: Sample, counts: np.ndarray) -> WrongOutput | None:
        own, got = self, sample.values if sample.axis else sample.period
        if sample.indices is not None and sample.axis:  # its channels repeat
            parts = self.middle, self.margin, self.floor, counts
            *levels, counts = (np.take(x, sample.indices, sample.axis, mode="wrap") for x in parts)
            own = Levels(*levels)
        signal = _judged(got, counts)
        if (broken := ~np.isfinite(signal) & ~own.lost).any():
            at = np.argwhere(broken)[0].tolist()
            return WrongOutput(
                output, f"{output} is {got[tuple(at)]} at {at}; its reference is not"
            )
        found = _decibels(_powers(signal) + own.floor)
        excess = np.nan_to_num(np.abs(found - own.middle) - own.margin)
        if not (excess > 0).any():
            return None
        worst = np.unravel_index(np.argmax(excess), excess.shape)
        (band, stretch), channel = _rows(len(got))[worst[0]], [int(i) for i in worst[1:]]
        if sample.indices is not None and sample.axis:
            channel[sample.axis - 1] = int(sample.indices[channel[sample.axis - 1]])
        index = ", ".join([f"{stretch.start}:{stretch.stop}", *map(str, channel)])
        return WrongOutput(
            output,
            f"{(excess > 0).sum()} of {excess.size} levels differ from the reference; "
            f"worst is {band}, in {output}[{index}]\n  got {found[worst]:.2f} dB   "
            f"reference {own.middle[worst]:.2f} dB, give or take {own.margin[worst]:.2f}",
        )


def allowed_levels(
    reference: CompiledReference,
    inputs: Arrays,
    decibels: Mapping[str, float],
    counts: Callable[[str], np.ndarray],
) -> dict[str, Levels]:
    """The levels that each output in `decibels` may have, from several runs of the reference.

    Runs in the reference's own types show what rounding noise adds to a quiet band, and runs on
    inputs that are a few roundings off show what chaos may do.
    """
    rng = np.random.default_rng(0)

    def powers(arrays: Arrays) -> list[dict[str, np.ndarray]]:
        pair = reference.in_float64(arrays), reference.in_own_types(arrays)
        return [{n: _powers(_judged(run[n], counts(n))) for n in decibels} for run in pair]

    def nudged(pairs: int) -> list[dict[str, np.ndarray]]:
        others = ({name: _nudged(rng, x) for name, x in inputs.items()} for _ in range(pairs))
        return [run for arrays in others for run in powers(arrays)]

    def levels() -> dict[str, Levels]:
        return {n: _levels([run[n] for run in runs], x, counts(n)) for n, x in decibels.items()}

    for name in decibels:
        if name.startswith("grad:") or not counts(name).ndim:
            raise DeclarationError(f"rule: signal is for results with a time axis, unlike {name}")
    with np.errstate(all="ignore"):
        runs = powers(inputs) + nudged(FIRST_PAIRS - 1)
        widest = 1 + SPREADS * STEADY
        if any((x.margin > decibels[name] * widest).any() for name, x in levels().items()):
            runs += nudged(MOST_PAIRS - FIRST_PAIRS)
        return levels()


def _levels(runs: list[np.ndarray], decibels: float, counts: np.ndarray) -> Levels:
    true = np.nan_to_num(runs[0], posinf=0)
    stretches = [stretch for _, stretch in _rows(len(counts))] if counts.size else []
    loudest = np.zeros_like(true)
    for stretch in set(stretches):
        own = np.array([other == stretch for other in stretches])
        loudest[own] = true[own].max(0)
    least = max(true.max(initial=0) * 10 ** (-BELOW_ALL / 10), FLOAT32.tiny**2)
    floor = np.maximum(loudest * 10 ** (-BELOW_STRETCH / 10), least)
    levels = _decibels(np.array(runs) + floor)
    middle = np.where(np.isfinite(levels).all(0), levels.mean(0), np.nan)
    return Levels(middle, decibels + SPREADS * _deviations(levels, stretches), floor)


def _deviations(levels: np.ndarray, stretches: list[range]) -> np.ndarray:
    """Each level's standard deviation over the runs, raised where chaos has parted them.

    A few runs show rare behaviour in only some stretches, so from there on each band gets the most
    that it varies in any. That starts a stretch early, since a kernel may part sooner.
    """
    own = levels.std(0, ddof=1)
    short = np.array([stretch != stretches[0] for stretch in stretches], bool)
    if not short.any():
        return own
    # What sets one type's runs apart from the other's is rounding noise, and no chaos.
    chaos = np.sqrt((levels[::2].var(0, ddof=1) + levels[1::2].var(0, ddof=1)) / 2)[short]
    chaos = chaos.reshape(-1, len(set(stretches)) - 1, *own.shape[1:])  # [band, stretch, ...]
    parted = np.logical_or.accumulate((chaos > PARTED).any(0))
    parted = np.concatenate([parted[1:], parted[-1:]])
    most = np.where(parted, chaos.max(1, keepdims=True), 0)
    most[:, -1] = most[:, -1].max(0)  # a run that ends in mid-swing spills into every band
    own[short] = np.maximum(own[short], most.reshape(own[short].shape))
    return own


def _nudged(rng: np.random.Generator, x: np.ndarray) -> np.ndarray:
    """Move floats a few roundings away from zero, so that whole numbers still truncate alike."""
    if not is_float(x.dtype):
        return x
    return np.asarray(x.astype(np.float64) * (1 + NUDGE * rng.random(x.shape)))


def _judged(signal: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.where(counts, signal.astype(np.float64), 0)


def _decibels(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(power)


def _powers(signal: np.ndarray) -> np.ndarray:
    """The mean square in each band and stretch, as [row, *channels]. `_rows` names the rows."""
    if not signal.size:
        return np.zeros((0, *signal.shape[1:]))
    # This transform mirrors the ends, so that they make no click.
    spectrum, powers = dct(signal, axis=0), []
    for edges, bands in _scales(len(signal)):
        for gain in _gains(len(signal), bands):
            squares = idct((spectrum.T * gain).T, axis=0) ** 2
            powers += [squares[start:stop].mean(0) for start, stop in pairwise(edges)]
    return np.array(powers)


def _rows(length: int) -> list[tuple[str, range]]:
    """The band and the samples of each row of `_powers`."""
    return [
        (name, range(start, stop))
        for edges, bands in _scales(length)
        for name in _band_names(bands)
        for start, stop in pairwise(edges)
    ]


def _scales(length: int) -> Iterator[tuple[list[int], int]]:
    """The whole run, and then its stretches: where they are cut, and how many bands they have."""
    for parts in sorted({1, min(STRETCHES, length)}):
        bands = max(1, (length // parts // (2 * LEAST_CYCLES)).bit_length())
        yield [length * part // parts for part in range(parts + 1)], bands


def _gains(length: int, bands: int) -> Iterator[np.ndarray]:
    """Each band's filter. Bands overlap, so a tone's pitch shows in how they share its power."""
    octaves = np.minimum(-np.log2((np.arange(length) + 0.5) / length), bands - 1)
    for band in range(bands):
        yield np.cos(np.pi / 2 * np.minimum(np.abs(octaves - band), 1))


def _band_names(bands: int) -> list[str]:
    if bands == 1:
        return ["the level"]
    octaves = [f"the octave around 1/{2 << band} of the sample rate" for band in range(bands - 1)]
    return [*octaves, f"the band up to 1/{1 << bands} of the sample rate"]
