"""Whether a launch's programs share memory: one writes a cell that another touches.

Only then can their order matter, and `interleaving` finds out whether it does.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..memory import MANY, Access, AccessKind, Observer
from ..places import Places
from ..values import Owner
from ..watch import Extent
from .shadows import blank, cells_of

_CLASHES = {
    AccessKind.LOAD: (AccessKind.STORE, AccessKind.ATOMIC),
    AccessKind.STORE: (AccessKind.LOAD, AccessKind.STORE, AccessKind.ATOMIC),
    AccessKind.ATOMIC: (AccessKind.LOAD, AccessKind.STORE),
}
_NOBODY, _FIRST = 0, 2  # a program's mark is its number plus _FIRST


class _Marks:
    """For each cell of a tensor, the program that has made one kind of access there."""

    def __init__(self, extent: Extent) -> None:
        self.cells, self._low, self._high = blank(extent, 4), np.inf, -np.inf

    def others(self, cells: Places, marks: np.ndarray) -> Any:
        """Which lanes' cells another program has marked. None if there are none."""
        if cells.high < self._low or self._high < cells.low:
            return None
        found = cells.take(self.cells)
        if not found.any():
            return None
        is_other = (found != _NOBODY) & ((found != marks) | (marks == MANY + _FIRST))
        return is_other if is_other.any() else None

    def add(self, cells: Places, marks: np.ndarray) -> Any:
        """Mark the cells. Return the lanes whose cell has several programs, if any has."""
        shared = self.others(cells, marks)
        self._low, self._high = min(self._low, cells.low), max(self._high, cells.high)
        cells.put(self.cells, marks)
        may_repeat = marks[0] != marks[-1] and not cells.cannot_repeat()
        if may_repeat and (lost := cells.take(self.cells) != marks).any():
            shared = lost if shared is None else shared | lost
        if shared is not None:
            self.cells[cells.offsets[shared]] = MANY + _FIRST
        return shared


class Sharing(Observer):
    """Programs that only store the same bits in a cell do not count as sharing it.

    Loads are marked only in the parameters that are in `written`, which the kernel keeps. A launch
    that has to add one that it has read is taken to share.
    """

    def __init__(self, tensors: Sequence[Owner], written: set[str]) -> None:
        self._tensors, self._written = tensors, written
        self._watched = {owner.extent for owner in tensors if owner.parameter in written}
        self._unmarked: set[Extent] = set()
        self._marks: dict[tuple[Extent, AccessKind], _Marks] = {}
        self._repeated: list[Any] = []  # lanes of the store that is being made
        self.found = False

    def before(self, access: Access) -> None:
        kind, lanes_seen = access.kind, 0
        for owner, lanes, cells in cells_of(access, self._tensors):
            extent, lanes_seen = owner.extent, lanes_seen + cells.count
            if kind == AccessKind.LOAD and extent not in self._watched:
                self._unmarked.add(extent)
                continue
            if kind != AccessKind.LOAD:
                self._written.add(owner.parameter)
                self._watched.add(extent)
                self.found |= extent in self._unmarked
            if not self.found:
                self._mark(access, extent, lanes, cells)
        # A pointer that was made from an integer may lead anywhere.
        self.found |= kind != AccessKind.LOAD and lanes_seen < access.places.count

    def after(self, access: Access, values: np.ndarray) -> np.ndarray:
        while self._repeated:
            self.found |= _would_change(access, self._repeated.pop())
        return values

    def _mark(self, access: Access, extent: Extent, lanes: Any, cells: Places) -> None:
        kind, marks = access.kind, access.numbered(_FIRST)[lanes]
        for other in _CLASHES[kind]:
            known = self._marks.get((extent, other))
            if known and (clash := known.others(cells, marks)) is not None:
                are_stores = kind == other == AccessKind.STORE
                self.found |= not are_stores or _would_change(access, (lanes, clash))
        if (extent, kind) not in self._marks:
            self._marks[extent, kind] = _Marks(extent)
        shared = self._marks[extent, kind].add(cells, marks)
        if kind == AccessKind.STORE and shared is not None:
            self._repeated.append((lanes, shared))


def _would_change(store: Access, among: tuple[Any, np.ndarray]) -> bool:
    """Whether memory now holds other bits than some of a store's lanes do."""
    return bool((store.read() != store.values)[among[0]][among[1]].any())
