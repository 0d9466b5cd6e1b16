"""A kernel's values in many programs at once.

An array's first axis is the program, and the others are its block's. Any axis has length 1 where
the value is the same along it, so a broadcast costs nothing. A descriptor is a tuple of values.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .watch import Extent

ALIGNMENT = 16  # bytes, of a pointer's origin
# An address that is no multiple of its type's width keeps the remainder in its offset's high bits.
SKEW_SHIFT = 56
LEAST_ROW, LEAST_IN_ROWS = 16, 2**12  # lanes, from which on it pays to look for a stride

Rows = slice | np.ndarray  # some of a batch's programs


@dataclass(eq=False)
class Owner:
    """A tensor that a kernel was passed."""

    extent: Extent
    parameter: str

    @property
    def name(self) -> str:
        own = self.extent.name
        return f"{self.parameter} ({own})" if own not in ("", self.parameter) else self.parameter


class Pointers(NamedTuple):
    """Offsets, in elements of `width` bytes, from the address `origin`.

    With a `stride`, `starts` has only the first of each row along the last axis, which is `length`
    long. A pointer cast from an integer has no owner, and one that `where` chose may have several.
    """

    starts: np.ndarray
    origin: int
    width: int
    owners: tuple[Owner, ...]
    stride: int = 0
    length: int = 1

    @staticmethod
    def to(addresses: np.ndarray, width: int, owners: tuple[Owner, ...] = ()) -> "Pointers":
        origin = owners[0].extent.start // ALIGNMENT * ALIGNMENT if owners else 0
        offsets, skew = np.divmod(addresses - origin, width)
        return Pointers(offsets + (skew << SKEW_SHIFT), origin, width, owners)

    @property
    def offsets(self) -> np.ndarray:
        return self.starts + self.stride * np.arange(self.length) if self.stride else self.starts

    @property
    def addresses(self) -> np.ndarray:
        offsets = self.offsets
        skew = (offsets + (1 << SKEW_SHIFT - 1)) >> SKEW_SHIFT
        return (offsets - (skew << SKEW_SHIFT)) * self.width + (skew + self.origin)

    def at(self, starts: np.ndarray, stride: int = 0, length: int = 1) -> "Pointers":
        return Pointers(starts, self.origin, self.width, self.owners, stride, length)

    def plus(self, steps: np.ndarray) -> "Pointers":
        starts, length = self.starts, max(self.starts.shape[-1], steps.shape[-1])
        if steps.ndim > 1 and length >= LEAST_ROW and starts.size * steps.size >= LEAST_IN_ROWS:
            ours, theirs = _stride_of(starts), _stride_of(steps)
            if ours is not None and theirs is not None:
                return self.at(
                    starts[..., :1] + steps[..., :1], self.stride + ours + theirs, length
                )
        if steps.shape[-1] == 1:
            return self.at(starts + steps, self.stride, self.length)
        return self.at(self.offsets + steps)


def _stride_of(x: np.ndarray) -> int | None:
    """The difference between all neighbours along the last axis, if they have just one."""
    if x.shape[-1] == 1:
        return 0
    stride = int(x.flat[1]) - int(x.flat[0])
    is_even = (x[..., 1:] - x[..., :-1] == stride).all()
    has_wrapped = (x[..., -1].astype(np.int64) - x[..., 0] != stride * (x.shape[-1] - 1)).any()
    return stride if is_even and not has_wrapped else None


def moved(move: Callable[..., np.ndarray], *values: Any) -> Any:
    """Apply a function that only moves elements, to arrays, pointers or descriptors alike."""
    first = values[0]
    if type(first) is tuple:
        return tuple(moved(move, *parts) for parts in zip(*values, strict=True))
    if type(first) is not Pointers:
        return move(*values)
    if all(x.owners == first.owners for x in values):
        return first.at(move(*[x.offsets for x in values]))
    known = [x.owners for x in values]
    owners = tuple(dict.fromkeys(sum(known, ()))) if all(known) else ()
    return Pointers.to(move(*[x.addresses for x in values]), first.width, owners)


def whole(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """An array with all of its block's elements. It may still be one for all programs."""
    return x if x.shape[1:] == shape else np.broadcast_to(x, (len(x), *shape))


def rows_where(mask: np.ndarray) -> Rows:
    rows = np.flatnonzero(mask)
    return slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows


def in_rows(values: Sequence[Any], rows: Rows) -> list[Any]:
    """The values of some of the programs."""

    def part(x: Any) -> Any:
        if type(x) is Pointers:
            return x.at(part(x.starts), x.stride, x.length)
        return tuple(map(part, x)) if type(x) is tuple else x if len(x) == 1 else x[rows]

    return [*map(part, values)]


def rejoined(parts: Sequence[tuple[Rows, Sequence[Any]]], count: int) -> list[Any]:
    """The values of `count` programs, from those of the groups into which they had parted."""

    def join(*arrays: np.ndarray) -> np.ndarray:
        if len(arrays[0]) == 1 and all(x is arrays[0] for x in arrays):
            return arrays[0]
        shape = map(max, zip(*[x.shape[1:] for x in arrays], strict=True))
        joined = np.empty((count, *shape), arrays[0].dtype)
        for (rows, _), array in zip(parts, arrays, strict=True):
            joined[rows] = array
        return joined

    return [moved(join, *own) for own in zip(*[values for _, values in parts], strict=True)]
