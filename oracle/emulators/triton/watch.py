"""What the guards tell the emulator about a call, and what it finds. It imports no Triton."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from oracle.model.problem import Problem

_LABEL = "kernel_oracle_extent"


@dataclass
class LaunchWatch:
    """What the guards ask of the launches in one call, and what those found.

    `may_race` says, by a launch's number, whether its programs must run in order to tell. Give it
    as the `suspects` of a later call.
    """

    suspects: dict[int, bool] = field(default_factory=dict)
    interleaves: bool = False  # decide each of the suspects' races the other way
    first_write_stays: bool = True  # there, of two to one place
    is_dry: bool = False  # run only a few programs, and look for offsets that wrap
    compiles: bool = False  # take each kernel through the compiler's later stages too
    is_probe: bool = False  # end the call at its first launch
    launches: int = 0
    launches_on_a_gpu: bool = False
    may_race: dict[int, bool] = field(default_factory=dict)
    race: Problem | None = None  # the first access that went otherwise
    unchecked: set[str] = field(default_factory=set)
    lines: set[tuple[str, int, bool]] = field(default_factory=set)  # and whether each has run
    tiles: dict[str, int] = field(default_factory=dict)  # each kernel's largest: see `tile_of`


class FirstLaunch(BaseException):
    """Ends a probe. Not an Exception, so that no subject's code catches it."""


current: LaunchWatch | None = None  # outside the guard, nothing is checked


@contextmanager
def watching(watch: LaunchWatch) -> Iterator[LaunchWatch]:
    global current
    outer, current = current, watch
    try:
        yield current
    finally:
        current = outer


class Extent(NamedTuple):
    """The memory that a torch tensor may reach, where its storage also holds guard bands."""

    name: str
    start: int
    stop: int
    width: int
    axes: tuple[tuple[int, int], ...] = ()  # each a size and a step in bytes, if there are gaps

    def in_gaps(self, addresses: np.ndarray) -> np.ndarray:
        rest, outside = addresses - self.start, np.zeros(addresses.shape, bool)
        for size, step in self.axes:
            index, rest = np.divmod(rest, step)
            outside |= index >= size
        return outside | (rest >= self.width) if self.axes else outside


def label(tensor: Any, name: str = "") -> None:
    """Only this tensor's elements are the kernel's, of all its storage."""
    width, start = tensor.element_size(), tensor.data_ptr()
    axes = [
        (n, step * width) for n, step in zip(tensor.shape, tensor.stride(), strict=True) if n > 1
    ]
    span = width + sum((n - 1) * step for n, step in axes) if tensor.numel() else 0
    gaps = sorted(axes, key=lambda axis: -axis[1]) if span > tensor.nbytes else ()
    setattr(tensor.untyped_storage(), _LABEL, Extent(name, start, start + span, width, tuple(gaps)))


def extent_of(tensor: Any) -> Extent:
    """A view may reach all of its base, as a kernel does that is passed one slice and a stride."""
    storage = tensor.untyped_storage()
    start, width = storage.data_ptr(), tensor.element_size()
    return getattr(storage, _LABEL, None) or Extent("", start, start + storage.nbytes(), width)
