"""Two lanes of one program at one address, one of them storing, with no barrier between.

The lanes may lie in different warps, and either may then come first.
"""

import math
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
from triton._C.libtriton import ir

from oracle.model.problem import Kind, Problem

from ..ir import Line, Op
from ..memory import Access, AccessKind, Batch, Observer, program_name
from ..ops.memory import is_awaited_atomic
from ..values import Owner
from ..watch import Extent
from .shadows import blank, cells_of

LANE_BITS = (
    24  # an access's note is its lane, under a number for its program's time between barriers
)
_SEVERAL = 1 << LANE_BITS - 1  # in a note: lanes of several warps
WARP = 32  # so many neighbouring lanes lie in one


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
        self._recent: dict[Extent, Any] = {}  # of the last access noted, since the batch's barrier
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
        epochs = self._epochs[access.batch.programs - self._first] << LANE_BITS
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
        """Have these lanes of a load see the `other` values, from the store's other side."""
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
    """A store over what a lane of another warp has loaded.

    Give it as `earlier` to the observer of the same launch's next run, and there such loads see
    what is stored. Both must run the programs in the same batches.
    """

    def __init__(
        self, tensors: Sequence[Owner], suspects: set[str], earlier: "EarlyStores | None" = None
    ) -> None:
        super().__init__(tensors, suspects)
        self._coming = earlier._stores if earlier else {}
        # For each cell: the note and the bits of its last such store. And one such store's line.
        self._stores: dict[Extent, tuple[np.ndarray, np.ndarray, Line | None]] = {}

    def after(self, access: Access, values: np.ndarray) -> np.ndarray:
        if access.kind == AccessKind.ATOMIC or len(access.owners) != 1 or _is_shared(access):
            return values
        if access.width == (owner := access.owners[0]).extent.width:
            (self._load if access.kind == AccessKind.LOAD else self._store)(access, owner, values)
        return values

    def _load(self, load: Access, owner: Owner, values: np.ndarray) -> None:
        extent, cells = owner.extent, load.places
        self._recent[extent] = load
        if extent not in self._watched:
            return
        if extent not in self._notes:
            self._notes[extent] = blank(extent, 8)
        notes = self._notes_for(load)
        has_two = _are_apart(cells.take(self._notes[extent]), notes, WARP)
        cells.put(self._notes[extent], np.where(has_two, notes | _SEVERAL, notes))
        if extent in self._coming:
            stores, bits, line = self._coming[extent]
            late = np.flatnonzero(_are_apart(cells.take(stores), notes, WARP))
            self._replace(load, owner, values, late, bits[cells.offsets[late]], line)

    def _store(self, store: Access, owner: Owner, values: np.ndarray) -> None:
        extent, cells = owner.extent, store.places
        load = self._recent.get(extent)
        if not (load and _keep_their_threads(load, store) and self._is_watched(owner)):
            return
        notes = self._notes_for(store)
        if (is_early := _are_apart(cells.take(self._notes[extent]), notes, WARP)).any():
            self.found = True
            if extent not in self._stores:
                self._stores[extent] = blank(extent, 8), blank(extent, 8), store.line
            for shadow, own in zip(self._stores[extent][:2], (notes, values), strict=True):
                shadow[cells.offsets[is_early]] = own[is_early]


def moves_between_threads(op: Op) -> bool:
    """Whether the compiler may give it a barrier, which would keep stores from coming early."""
    return op.name.startswith(("tt.dot", "tt.trans", "tt.gather", "tt.cat", "tt.histogram"))


def _keep_their_threads(load: Access, store: Access) -> bool:
    """False where the compiler may lay the two blocks out differently, with a barrier between."""
    if len(load.shape) == 1 or load.shape[1:] != store.shape[1:]:
        return len(load.shape) == 1
    return len(load.shape) == 2 or _is_along_rows(load) == _is_along_rows(store)


def _is_along_rows(access: Access) -> bool:
    return bool((np.abs(np.diff(access.places.offsets[:2])) == 1).all())


def _is_shared(access: Access) -> bool:
    """Whether all of a batch make it at once. Then `sharing` sees to it."""
    return access.shape[0] < len(access.batch.programs)


def _are_apart(notes: np.ndarray, others: np.ndarray, group: int = 1) -> np.ndarray:
    """Where two accesses have no barrier between, and lanes in different groups of this size."""
    apart = notes ^ others
    return (apart >= group) & (apart < 1 << LANE_BITS)
