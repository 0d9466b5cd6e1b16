"""A store that comes before another lane's load, though the program has the load first."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..ir import Line, Op
from ..memory import Access, AccessKind, Batch
from ..values import Owner
from ..warps import Lanes
from ..watch import Extent
from .barriers import EPOCH_SHIFT, LANE, LANE_BITS, LaneObserver, are_apart, is_shared
from .shadows import blank

MOST_LOADS = 2 ** (EPOCH_SHIFT - LANE_BITS) - 1
MOST_WAITING = 4  # loads of one tensor

MayOvertake = Callable[[Lanes, Lanes], np.ndarray]  # for each lane of a load, and that of a store


class Overtaken(NamedTuple):
    """For cells of a tensor: a load's note, and the bits of a store that may come before it."""

    loads: np.ndarray
    bits: np.ndarray
    line: Line | None  # of one such store


class EarlyStores(LaneObserver):
    """A store over what another lane has loaded, where `may_overtake` says that it can come first.

    A load's note also holds its op. Each cell keeps those of two loads: its first since the
    barrier, and its last by another lane. Most loads are followed by a barrier, or by a store from
    the same lanes, so a few wait before they are noted.
    """

    def __init__(
        self, tensors: Sequence[Owner], suspects: set[str], may_overtake: MayOvertake
    ) -> None:
        super().__init__(tensors, suspects)
        self._may_overtake, self._others = may_overtake, dict[Extent, np.ndarray]()
        self._loads: dict[tuple[Op, Line | None], int] = {}  # numbered as they come
        self._waiting: dict[Extent, list[Access]] = {}
        self._noted: set[Extent] = set()  # since the batch's barrier
        self.overtaken: dict[Extent, Overtaken] = {}

    def barrier(self, batch: Batch) -> None:
        if len(batch.programs) == len(self._epochs):
            self._waiting.clear()
            self._noted.clear()
        for extent in [*self._waiting]:
            self._note_loads(extent)
        super().barrier(batch)

    def after(self, access: Access, values: np.ndarray) -> np.ndarray:
        if access.kind == AccessKind.ATOMIC or len(access.owners) != 1 or is_shared(access):
            return values
        if access.width == (owner := access.owners[0]).extent.width:
            (self._load if access.kind == AccessKind.LOAD else self._store)(access, owner, values)
        return values

    def _notes_of_load(self, load: Access) -> np.ndarray:
        number = self._loads.setdefault((load.op, load.line), len(self._loads))
        return self._notes_for(load) | min(number, MOST_LOADS) << LANE_BITS

    def _load(self, load: Access, owner: Owner, values: np.ndarray) -> None:
        self._recent[extent := owner.extent] = load.line
        if extent in self._watched:
            self._waiting.setdefault(extent, []).append(load)
            if len(self._waiting[extent]) > MOST_WAITING:
                self._note_loads(extent)

    def _note_loads(self, extent: Extent) -> None:
        for load in self._waiting.pop(extent, ()):
            self._note(load, extent)

    def _note(self, load: Access, extent: Extent) -> None:
        self._noted.add(extent)
        cells = load.places
        if extent not in self._notes:
            self._notes[extent], self._others[extent] = blank(extent, 8), blank(extent, 8)
        notes, firsts = self._notes_of_load(load), cells.take(self._notes[extent])
        if (is_again := (firsts ^ notes) >> EPOCH_SHIFT == 0).any():
            is_other = are_apart(firsts, notes) | is_again & (len(load.shape) == 1)
            self._others[extent][cells.offsets[is_other]] = notes[is_other]
            notes = np.where(is_again, firsts, notes)
        cells.put(self._notes[extent], notes)

    def _store(self, store: Access, owner: Owner, values: np.ndarray) -> None:
        extent, cells = owner.extent, store.places
        if extent not in self._recent or not self._is_watched(owner):
            return
        waiting = self._waiting.get(extent, [])
        waiting[:] = [load for load in waiting if not store.is_lane_for_lane(load)]
        self._note_loads(extent)
        if extent not in self._noted:
            return
        notes = self._notes_for(store)
        for loaded in cells.take(self._notes[extent]), cells.take(self._others[extent]):
            for load, own in self._by_op(loaded, (loaded ^ notes) >> EPOCH_SHIFT == 0):
                own = own[self._may_overtake(load, Lanes(store.op, store.line, notes[own] & LANE))]
                if own.size:
                    self.found, known = True, self._overtaken_in(extent, store.line)
                    known.loads[cells.offsets[own]] = loaded[own]
                    known.bits[cells.offsets[own]] = values[own]

    def _overtaken_in(self, extent: Extent, store: Line | None) -> Overtaken:
        if extent not in self.overtaken:
            self.overtaken[extent] = Overtaken(blank(extent, 8), blank(extent, 8), store)
        return self.overtaken[extent]

    def _by_op(self, notes: np.ndarray, among: np.ndarray) -> Iterator[tuple[Lanes, np.ndarray]]:
        """Each load's lanes that are in some of these notes, and their places there."""
        if among.any():
            numbers = np.where(among, notes >> LANE_BITS & MOST_LOADS, -1)
            for number, (op, line) in enumerate([*self._loads][:MOST_LOADS]):
                if (places := np.flatnonzero(numbers == number)).size:
                    yield Lanes(op, line, notes[places] & LANE), places


class LateLoads(EarlyStores):
    """Gives loads what `earlier` has found stored over them, in a run with the same batches."""

    def __init__(self, earlier: EarlyStores) -> None:
        super().__init__(earlier._tensors, earlier._suspects, earlier._may_overtake)
        self._loads, self.overtaken = earlier._loads, earlier.overtaken

    def _load(self, load: Access, owner: Owner, values: np.ndarray) -> None:
        if known := self.overtaken.get(owner.extent):
            late = np.flatnonzero(load.places.take(known.loads) == self._notes_of_load(load))
            stored = known.bits[load.places.offsets[late]]
            self._replace(load, owner, values, late, stored, known.line)
