"""Huge arrays that take little memory: each row is another window on one short strip of values.

Such an array is a NumPy view whose rows overlap. Only the kernel's own device ever holds it whole.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .dtypes import as_bits

FOLDED_FROM = 2**24  # elements
# Each axis but the last moves along so many values of the strip, and at least so many rows of them.
AXIS_SPAN, LEAST_ROWS = 2**20, 16


class Strip(NamedTuple):
    """The values that a folded array shows, and how many of them each axis steps over."""

    values: np.ndarray
    shape: tuple[int, ...]
    steps: tuple[int, ...]

    def folded(self) -> np.ndarray:
        strides = [step * self.values.itemsize for step in self.steps]
        return as_strided(as_bits(self.values), self.shape, strides).view(self.values.dtype)


def steps_for(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Distinct primes, so that no swap of axes and no offset by a tile finds the same values."""
    steps, span = [1], max(AXIS_SPAN, LEAST_ROWS * shape[-1])
    for size in reversed(shape[:-1]):
        step = max(span // size, 3)
        while step in steps or any(step % n == 0 for n in range(2, math.isqrt(step) + 1)):
            step += 1
        steps.insert(0, step)
    return tuple(steps)


def strip_length(shape: tuple[int, ...], steps: tuple[int, ...]) -> int:
    return 1 + sum((size - 1) * step for size, step in zip(shape, steps, strict=True))


def strip_of(array: np.ndarray) -> Strip | None:
    """What a folded array, or a part of one, is a view on. None if that is not much smaller."""
    steps = tuple(stride // array.itemsize for stride in array.strides)
    length = strip_length(array.shape, steps)
    if min(steps, default=0) < 0 or not 0 < 2 * length <= array.size:
        return None
    values = as_strided(as_bits(array), (length,), (array.itemsize,)).view(array.dtype)
    return Strip(values, array.shape, steps)


def held_values(array: np.ndarray) -> np.ndarray:
    """The array's strip if it has one, or else the array."""
    strip = strip_of(array)
    return strip.values if strip else array
