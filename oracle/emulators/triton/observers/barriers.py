"""Two lanes of one program at one address, one of them storing, with no barrier between.

The lanes may lie in different warps, and either may then come first. Here the load comes too
early; in `early_stores` the store does.
"""

import math
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np
from triton._C.libtriton import ir

from oracle.model.problem import Kind, Problem

from ..ir import Line, Op
from ..memory import Access, AccessKind, Batch, Observer, program_name
from ..ops.memory import is_awaited_atomic
from ..values import Owner
from ..watch import Extent
from .shadows import blank, cells_of

# An access's note is its lane, under a number for its program's time between two barriers.
LANE_BITS, EPOCH_SHIFT = 20, 28
LANE = 2**LANE_BITS - 1


def _orders(atomic: Op) -> bool:
    """Whether the other threads wait for the one that makes a scalar atomic."""
    is_relaxed = atomic.has("sem") and atomic.number("sem") == ir.MEM_SEMANTIC.RELAXED.value
    return is_awaited_atomic(atomic) or not is_relaxed


class LaneObserver(Observer):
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


class EarlyLoads(LaneObserver):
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
        if access.kind != AccessKind.LOAD or not self._recent or is_shared(access):
            return values
        for owner, lanes, cells in cells_of(access, self._tensors):
            if (extent := owner.extent) not in self._recent or not self._is_watched(owner):
                continue
            is_early = are_apart(cells.take(self._notes[extent]), self._notes_for(access)[lanes])
            if is_early.any():
                self.found = True
                if self._goes_stale and access.width == extent.width:
                    early = np.arange(len(values))[lanes][is_early]
                    earlier = self._earlier[extent][cells.offsets[is_early]]
                    self._replace(access, owner, values, early, earlier, self._recent[extent])
        return values


def is_shared(access: Access) -> bool:
    """Whether all of a batch make it at once. Then `sharing` sees to it."""
    return access.shape[0] < len(access.batch.programs)


def are_apart(notes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Where two accesses are by different lanes, with no barrier between."""
    apart = notes ^ others
    return (apart >> EPOCH_SHIFT == 0) & (apart & LANE > 0)
