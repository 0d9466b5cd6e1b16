"""The power of a signal along its first axis, by octave and by stretch of time."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.fft import dct, idct

STRETCHES = 8
LEAST_CYCLES = 8  # in a stretch, at a band's centre. Lower octaves are all one band.


def band_powers(signal: np.ndarray) -> np.ndarray:
    """Mean squares, as [row, *channels]. `rows` says what each row is."""
    # This transform mirrors the ends, so that they make no click.
    spectrum, powers = dct(signal, axis=0), []
    for edges, bands in _scales(len(signal)):
        for gain in _gains(len(signal), bands):
            squares = idct((spectrum.T * gain).T, axis=0) ** 2
            powers += [squares[start:stop].mean(0) for start, stop in pairwise(edges)]
    return np.array(powers)


def rows(length: int) -> list[tuple[str, range]]:
    """The band and the samples of each row of `band_powers`."""
    return [
        (name, range(start, stop))
        for edges, bands in _scales(length)
        for name in _names(bands)
        for start, stop in pairwise(edges)
    ]


def _scales(length: int) -> Iterator[tuple[list[int], int]]:
    """The whole run, and then its stretches: where they are cut, and how many bands they have."""
    for parts in sorted({1, min(STRETCHES, length)}):
        bands = max(1, (length // parts // (2 * LEAST_CYCLES)).bit_length())
        yield [length * part // parts for part in range(parts + 1)], bands


def _gains(length: int, bands: int) -> Iterator[np.ndarray]:
    """Each band fades into the next, so a tone's pitch shows in how they share its power."""
    octaves = np.minimum(-np.log2((np.arange(length) + 0.5) / length), bands - 1)
    for band in range(bands):
        yield np.cos(np.pi / 2 * np.minimum(np.abs(octaves - band), 1))


def _names(bands: int) -> list[str]:
    if bands == 1:
        return ["the level"]
    octaves = [f"the octave around 1/{2 << band} of the sample rate" for band in range(bands - 1)]
    return [*octaves, f"the band up to 1/{1 << bands} of the sample rate"]
