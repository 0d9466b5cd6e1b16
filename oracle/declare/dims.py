"""The sizes that a dimension may take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from oracle.errors import DeclarationError

LARGEST_SIZE = 2**62
# A listed size past this is run where it fits, but is never taken for a small one.
LARGEST_USUAL = 2**18


@dataclass(frozen=True, kw_only=True)
class Dim:
    """Bounds on one dimension. `min` is 1 unless given, so empty inputs need `min=0`.

    `multiple_of` is an integer, or the name of an integer `OneOf`. `independent=True` says that
    the op treats each index, or each short run of them, alone, so a huge case can be sampled.
    """

    min: int | None = None
    max: int | None = None
    multiple_of: int | str = 1
    values: Sequence[int] | None = None
    independent: bool = False

    def __post_init__(self) -> None:
        step = 1 if isinstance(self.multiple_of, str) else self.multiple_of
        numbers = [self.min or 0, self.max or 0, step, *(self.values or ())]
        if not all(isinstance(n, int) and n >= 0 for n in numbers) or step == 0:
            raise DeclarationError(f"{self!r} needs whole numbers, and a multiple_of from 1")
        if max(self.least, step, *(self.values or ())) > LARGEST_SIZE:
            raise DeclarationError(f"{self!r} goes past 2^62, which no array's size does")
        candidates = self.values if self.values is not None else [-(-self.least // step) * step]
        if not any(n % step == 0 and self._within(n) for n in candidates):
            raise DeclarationError(f"no size satisfies {self!r}")

    @property
    def least(self) -> int:
        return self.min if self.min is not None else 0 if self.values else 1

    def step(self, scalars: Mapping[str, Any]) -> int:
        return scalars[self.multiple_of] if isinstance(self.multiple_of, str) else self.multiple_of

    def near_least(self, steps: int) -> int:
        """The size that lies so many steps above its least, or else its greatest."""
        step = self.step({})
        first = -(-self.least // step) * step
        sizes = sorted(self.values or range(first, first + (steps + 1) * step, step))
        return usual_sizes([size for size in sizes if self.admits(size, {})])[: steps + 1][-1]

    def admits(self, size: int, scalars: Mapping[str, Any]) -> bool:
        listed = self.values is None or size in self.values
        return listed and self._within(size) and size % self.step(scalars) == 0

    def _within(self, size: int) -> bool:
        return self.least <= size and (self.max is None or size <= self.max)

    def __str__(self) -> str:
        if self.values is not None:
            return "|".join(map(str, self.values))
        bounds = f"{self.least}..{'' if self.max is None else self.max}"
        return bounds if self.multiple_of == 1 else f"{bounds} by {self.multiple_of}"


def usual_sizes(sizes: list[int]) -> list[int]:
    """Those of these sorted sizes that an ordinary case may have, or else the least."""
    return [size for size in sizes if size <= LARGEST_USUAL] or sizes[:1]
