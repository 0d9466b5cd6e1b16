"""A load of what another lane of the same program has stored, with no barrier between.

The two lanes may lie in different warps, and the load may then come first.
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

LANE_BITS = 24  # a store's note is its lane, under a number for its program's time between barriers


def _orders(atomic: Op) -> bool:
    """Whether the other threads wait for the one that makes a scalar atomic."""
    is_relaxed = atomic.has("sem") and atomic.number("sem") == ir.MEM_SEMANTIC.RELAXED.value
    return is_awaited_atomic(atomic) or not is_relaxed


class Barriers(Observer):
    """With `goes_stale`, such a load gives what was there before the store.

    Stores are noted only in the parameters that are in `reread`, which the kernel keeps. A launch
    that has to add one counts as having `found` such a load.
    """

    def __init__(self, tensors: Sequence[Owner], reread: set[str], goes_stale: bool) -> None:
        self._tensors, self._reread, self._goes_stale = tensors, reread, goes_stale
        self._watched = {owner.extent for owner in tensors if owner.parameter in reread}
        self._stored: dict[Extent, Line | None] = {}  # since the batch's last barrier
        self._notes: dict[Extent, np.ndarray] = {}
        self._earlier: dict[Extent, np.ndarray] = {}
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
            self._stored.clear()

    def before(self, access: Access) -> None:
        if access.kind == AccessKind.ATOMIC and len(access.shape) == 1 and _orders(access.op):
            self.barrier(access.batch)
        if access.kind != AccessKind.STORE:
            return
        for owner, lanes, cells in cells_of(access, self._tensors):
            extent = owner.extent
            self._stored[extent] = access.line
            if extent not in self._watched:
                continue
            if extent not in self._notes:
                self._notes[extent] = blank(extent, 8)
                self._earlier |= {extent: blank(extent, 8)} if self._goes_stale else {}
            cells.put(self._notes[extent], self._notes_for(access)[lanes])
            if self._goes_stale:
                cells.put(self._earlier[extent], access.read()[lanes])

    def after(self, access: Access, values: np.ndarray) -> np.ndarray:
        if access.kind != AccessKind.LOAD or not self._stored:
            return values
        if access.shape[0] < len(access.batch.programs):  # then programs share it too
            return values
        for owner, lanes, cells in cells_of(access, self._tensors):
            if owner.extent not in self._stored:
                continue
            if owner.extent not in self._watched:
                self._reread.add(owner.parameter)
                self.found = True
                continue
            apart = cells.take(self._notes[owner.extent]) ^ self._notes_for(access)[lanes]
            if (is_early := (apart > 0) & (apart < 1 << LANE_BITS)).any():
                self.found = True
                if self._goes_stale and access.width == owner.extent.width:
                    early = np.arange(len(values))[lanes][is_early]
                    self._go_stale(access, owner, values, early, cells.offsets[is_early])
        return values

    def _notes_for(self, access: Access) -> np.ndarray:
        epochs = self._epochs[access.batch.programs - self._first] << LANE_BITS
        notes = epochs[:, None] + np.arange(math.prod(access.shape[1:]))
        return access.live(notes.reshape(access.shape))

    def _go_stale(
        self, load: Access, owner: Owner, values: np.ndarray, lanes: np.ndarray, cells: np.ndarray
    ) -> None:
        earlier = self._earlier[owner.extent][cells]
        if len(changed := lanes[earlier != values[lanes]]) and not self.race:
            offset = (load.addresses[changed[0]] - owner.extent.start) // owner.extent.width
            program = program_name(load.programs[changed[0]], load.batch.launch.grid)
            message = (
                f"at {load.line}, {program} reads {owner.name} at offset {offset}, which another "
                f"of its threads writes at {self._stored[owner.extent]}, with no "
                "tl.debug_barrier() between"
            )
            self.race = Problem(Kind.RACE, message, line=PurePath(str(load.line)).name)
        values[lanes] = earlier
