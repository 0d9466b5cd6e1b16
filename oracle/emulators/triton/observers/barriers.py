"""Two lanes of one program at one address, one of them storing, with no barrier between.

The lanes may lie in different warps, and either may then come first.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from triton._C.libtriton import ir

from oracle.model.problem import Kind, Problem

from ..ir import Line, Op
from ..memory import Access, AccessKind, Batch, Observer, program_name
from ..ops.memory import is_awaited_atomic
from ..values import Owner
from ..warps import Lanes
from ..watch import Extent
from .shadows import blank, cells_of

# An access's note is its lane, under a number for its program's time between two barriers.
LANE_BITS, EPOCH_SHIFT = 20, 28
_LANE, MOST_LOADS = 2**LANE_BITS - 1, 2 ** (EPOCH_SHIFT - LANE_BITS) - 1
MOST_WAITING = 4  # loads of one tensor

MayOvertake = Callable[[Lanes, Lanes], np.ndarray]  # for each lane of a load, and that of a store


class Overtaken(NamedTuple):
    """For cells of a tensor: a load's note, and the bits of a store that may come before it."""

    loads: np.ndarray
    bits: np.ndarray
    line: Line | None  # of one such store


def _orders(atomic: Op) -> bool:
    """Whether the other threads wait for the one that makes a scalar atomic."""
    is_relaxed = atomic.has("sem") and atomic.number("sem") == ir.MEM_SEMANTIC.RELAXED.value
    return is_awaited_atomic(atomic) or not is_relaxed


class _Lanes(Observer):
    """Numbers the lanes of each access, and the times between a program's barriers.

    Accesses are noted only in the parameters that are in `suspects`, which the kernel keeps. A
    launch that has to add one counts as having `found` a pair.
    """

    def __init__(self, tensors: Sequence[Owner], suspects: set[str]) -> None:
        self._tensors, self._suspects = tensors, suspects
        self._watched = {owner.extent for owner in tensors if owner.parameter in suspects}
        self._recent: dict[Extent, Line | None] = {}  # the last noted since the batch's barrier
        self._notes: dict[Extent, np.ndarray] = {}
        self._epochs, self._first, self._count = np.zeros(0, np.int64), 0, 1
        self.found = False
        self.race: Problem | None = None

    def start(self, batch: Batch) -> None:
        self._first, self._epochs = batch.programs[0], np.empty(len(batch.programs), np.int64)
        self.barrier(batch)

    def barrier(self, batch: Batch) -> None:
        if self._watched:
            count = len(batch.programs)
            self._epochs[batch.programs - self._first] = np.arange(self._count, self._count + count)
            self._count += count
        if len(batch.programs) == len(self._epochs):
            self._recent.clear()

    def before(self, access: Access) -> None:
        if access.kind == AccessKind.ATOMIC and len(access.shape) == 1 and _orders(access.op):
            self.barrier(access.batch)

    def _is_watched(self, owner: Owner) -> bool:
        if owner.extent not in self._watched:
            self._suspects.add(owner.parameter)
            self.found = True
        return owner.extent in self._watched

    def _notes_for(self, access: Access) -> np.ndarray:
        epochs = self._epochs[access.batch.programs - self._first] << EPOCH_SHIFT
        notes = epochs[:, None] + np.arange(math.prod(access.shape[1:]))
        return access.live(notes.reshape(access.shape))

    def _replace(
        self,
        load: Access,
        owner: Owner,
        values: np.ndarray,
        lanes: np.ndarray,
        other: np.ndarray,
        store: Line | None,
    ) -> None:
        """Have these lanes of a load see the `other` values, from before or after that store."""
        if len(changed := lanes[other != values[lanes]]) and not self.race:
            offset = (load.addresses[changed[0]] - owner.extent.start) // owner.extent.width
            program = program_name(load.programs[changed[0]], load.batch.launch.grid)
            message = (
                f"at {load.line}, {program} reads {owner.name} at offset {offset}, which another "
                f"of its threads writes at {store}, with no tl.debug_barrier() between"
            )
            self.race = Problem(Kind.RACE, message, line=PurePath(str(load.line)).name)
        values[lanes] = other


class EarlyLoads(_Lanes):
    """A load of what another lane has stored. With `goes_stale`, it gives what was there before."""

    def __init__(self, tensors: Sequence[Owner], suspects: set[str], goes_stale: bool) -> None:
        super().__init__(tensors, suspects)
        self._goes_stale, self._earlier = goes_stale, dict[Extent, np.ndarray]()

    def before(self, access: Access) -> None:
        super().before(access)
        if access.kind != AccessKind.STORE:
            return
        for owner, lanes, cells in cells_of(access, self._tensors):
            extent = owner.extent
            self._recent[extent] = access.line
            if extent not in self._watched:
                continue
            if extent not in self._notes:
                self._notes[extent] = blank(extent, 8)
                self._earlier |= {extent: blank(extent, 8)} if self._goes_stale else {}
            cells.put(self._notes[extent], self._notes_for(access)[lanes])
            if self._goes_stale:
                cells.put(self._earlier[extent], access.read()[lanes])

    def after(self, access: Access, values: np.ndarray) -> np.ndarray:
        if access.kind != AccessKind.LOAD or not self._recent or _is_shared(access):
            return values
        for owner, lanes, cells in cells_of(access, self._tensors):
            if (extent := owner.extent) not in self._recent or not self._is_watched(owner):
                continue
            is_early = _are_apart(cells.take(self._notes[extent]), self._notes_for(access)[lanes])
            if is_early.any():
                self.found = True
                if self._goes_stale and access.width == extent.width:
                    early = np.arange(len(values))[lanes][is_early]
                    earlier = self._earlier[extent][cells.offsets[is_early]]
                    self._replace(access, owner, values, early, earlier, self._recent[extent])
        return values


class EarlyStores(_Lanes):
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
        if access.kind == AccessKind.ATOMIC or len(access.owners) != 1 or _is_shared(access):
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
            is_other = _are_apart(firsts, notes) | is_again & (len(load.shape) == 1)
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
                own = own[self._may_overtake(load, Lanes(store.op, store.line, notes[own] & _LANE))]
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
                    yield Lanes(op, line, notes[places] & _LANE), places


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


def _is_shared(access: Access) -> bool:
    """Whether all of a batch make it at once. Then `sharing` sees to it."""
    return access.shape[0] < len(access.batch.programs)


def _are_apart(notes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Where two accesses are by different lanes, with no barrier between."""
    apart = notes ^ others
    return (apart >> EPOCH_SHIFT == 0) & (apart & _LANE > 0)
