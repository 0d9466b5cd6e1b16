"""Whether it matters that a launch's programs share memory.

They are run one at a time and their accesses are logged, which shows the addresses that they
contest. Then the launch is undone and run again with each such race decided the other way: a load
misses an earlier program's write or sees a later one's, and of two writes either one stays.

Two accesses do not race if both are atomic, or if atomics order them: the first program makes one
after its access, and the second looks at the result of one before its own. A volatile load, as of
a flag, orders all that follows it.
"""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import PurePath

import numpy as np

from oracle.model.problem import Kind, Problem, Stop

from .. import budget
from ..ir import Line
from ..memory import Access, AccessKind, Batch, Observer, memory_at, program_name
from ..ops.memory import is_awaited_atomic, is_volatile
from ..values import Owner

MOST_LOGGED = 2**23  # lanes in a launch
LOGGING_STEPS, LOGGING_WORK = 24, 48  # that an access costs, and that each of its lanes does
NOBODY = -1


class Acquired(IntEnum):
    NOTHING = 0
    RELEASED = 1  # what others did before their last atomic
    ALL = 2


@dataclass(slots=True)
class Event:
    """An access by one program. `turn` counts its accesses, and `addresses` are the live lanes'."""

    kind: AccessKind
    program: int
    turn: int
    acquired: Acquired
    addresses: np.ndarray
    width: int
    owners: tuple[Owner, ...]
    line: Line | None
    before: np.ndarray | None = None  # what a write replaced

    def cells(self, width: int) -> np.ndarray:
        """Its addresses, cut into pieces of this width: [lanes, pieces]."""
        return self.addresses[:, None] + np.arange(0, self.width, width)


def _place(addresses: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    indices = (addresses - (start := int(addresses.min()))) // width
    return memory_at(start, int(indices.max()) + 1, width), indices


def peek(addresses: np.ndarray, width: int) -> np.ndarray:
    return np.take(*_place(addresses, width)) if addresses.size else addresses.astype(f"i{width}")


def poke(addresses: np.ndarray, values: np.ndarray) -> None:
    memory, indices = _place(addresses, values.itemsize)
    memory[indices] = values


class _InOrder(Observer):
    """Follows programs that run one at a time."""

    def start(self, batch: Batch) -> None:
        self._program, self._turn, self._acquired = int(batch.programs[0]), 0, Acquired.NOTHING

    def event(self, x: Access) -> Event:
        budget.step(LOGGING_STEPS, LOGGING_WORK * x.places.count)
        self._turn += 1
        if is_volatile(x.op):
            self._acquired = Acquired.ALL
        elif is_awaited_atomic(x.op):
            self._acquired = max(self._acquired, Acquired.RELEASED)
        progress = self._program, self._turn, self._acquired
        return Event(x.kind, *progress, x.addresses, x.width, x.owners, x.line)


class Log(_InOrder):
    """A launch's first run."""

    def __init__(self) -> None:
        self.accesses: list[Event] = []
        self.released: dict[int, int] = {}  # each program's last atomic's turn
        self._lanes = 0

    def before(self, access: Access) -> None:
        self._lanes += access.places.count
        if self._lanes > MOST_LOGGED:
            raise Stop(Kind.OVER_BUDGET, f"a launch of over {MOST_LOGGED:,} lanes")
        self.accesses.append(event := self.event(access))
        if event.kind == AccessKind.ATOMIC:
            self.released[event.program] = event.turn
        if event.kind != AccessKind.LOAD:
            event.before = access.read()

    def contested(self) -> tuple[np.ndarray, int]:
        """Sorted cells that one program writes and another touches, not both atomically."""
        writes = [x for x in self.accesses if x.kind != AccessKind.LOAD]
        written = {owner.extent.start for x in writes for owner in x.owners}
        is_unknown = not all(x.owners for x in writes)
        accesses = writes + [
            x
            for x in self.accesses
            if x.kind == AccessKind.LOAD
            and (is_unknown or not x.owners or any(o.extent.start in written for o in x.owners))
        ]
        if not writes:
            return np.empty(0, np.int64), 1
        width = min(x.width for x in accesses)
        cells = [x.cells(width).ravel() for x in accesses]
        counts, every = [len(own) for own in cells], np.concatenate(cells)
        order = np.argsort(every, kind="stable")
        every = every[order]
        starts = np.flatnonzero(np.diff(every, prepend=-1))
        if len(starts) == len(every):
            return every[:0], width

        def ends(values: list[int]) -> tuple[np.ndarray, np.ndarray]:
            each = np.repeat(values, counts)[order]
            return np.minimum.reduceat(each, starts), np.maximum.reduceat(each, starts)

        first, last = ends([x.program for x in accesses])
        plainest, most = ends([int(x.kind) for x in accesses])
        is_contested = (first < last) & (most > AccessKind.LOAD) & (plainest < AccessKind.ATOMIC)
        return every[starts[is_contested]], width

    def undo(self) -> None:
        for access in reversed(self.accesses):
            if access.before is not None:
                poke(access.addresses, access.before)


class Interleaving(_InOrder):
    """A launch's second run. Making one undoes the first."""

    def __init__(self, log: Log, grid: tuple[int, ...], first_write_stays: bool) -> None:
        (cells, width), self._first_write_stays = log.contested(), first_write_stays
        self._cells, self._width, self._grid = cells, width, grid
        self._writes = [x for x in log.accesses if x.kind != AccessKind.LOAD]
        self._releases = log.released
        # For each cell, places in `_writes`: its first in the first run, and its latest in this.
        self._first, self._latest = np.full((2, len(cells)), NOBODY)
        self._visitor = np.full(len(cells), NOBODY)  # the last program to read or write it
        for index, write in reversed(list(enumerate(self._writes if cells.size else ()))):
            places, found = self._find(write)
            self._first[places[found]] = index
        self._final = peek(cells, width)
        log.undo()
        self._initial = peek(cells, width)
        self.race: Problem | None = None

    def before(self, access: Access) -> None:
        self._event = event = self.event(access)
        self._lost = (
            self._lose(event) if event.kind != AccessKind.LOAD and self._cells.size else None
        )

    def after(self, access: Access, values: np.ndarray) -> np.ndarray:
        if self._event.kind == AccessKind.LOAD and self._cells.size:
            return self._seen(self._event, values)
        if self._lost:
            self._restore(self._event, *self._lost)
        return values

    def _seen(self, load: Event, values: np.ndarray) -> np.ndarray:
        """What the live lanes read, where they would have read `values` in order."""
        places, found = self._find(load)
        if load.acquired == Acquired.ALL or not found.any():
            return values
        pieces = values.view(self._initial.dtype).reshape(places.shape).copy()
        # A program cannot miss its own write, and a loop which polls must end.
        found &= self._visitor[places] != load.program
        self._visitor[places[found]] = load.program
        for index, lanes in _groups(self._latest[places], found):
            if self._races(earlier := self._writes[index], load):
                self._swap(pieces, lanes, self._initial[places], load, earlier)
        for index, lanes in _groups(self._first[places], found & (self._latest[places] == NOBODY)):
            if self._races(load, later := self._writes[index]):
                self._swap(pieces, lanes, self._final[places], load, later)
        return pieces.reshape(-1).view(values.dtype)

    def _lose(self, write: Event) -> tuple[np.ndarray, np.ndarray] | None:
        """The cells in which an earlier program's write lands after this one, and its values."""
        places, found = self._find(write)
        loses = np.zeros(found.shape, bool)
        for index, lanes in _groups(self._latest[places], found):
            earlier = self._writes[index]
            if earlier.kind == AccessKind.STORE or write.kind == AccessKind.STORE:
                loses |= lanes & (self._first_write_stays and self._races(earlier, write))
        self._writes.append(write)
        self._visitor[places[found]] = write.program
        self._latest[places[found & ~loses]] = len(self._writes) - 1
        cells = self._cells[places[loses]]
        return (cells, peek(cells, self._width)) if cells.size else None

    def _restore(self, write: Event, cells: np.ndarray, values: np.ndarray) -> None:
        if (changed := peek(cells, self._width) != values).any():
            cell = cells[changed][0]
            self._note(write, self._writes[self._latest[np.searchsorted(self._cells, cell)]], cell)
            poke(cells, values)

    def _find(self, access: Event) -> tuple[np.ndarray, np.ndarray]:
        cells = access.cells(self._width)
        places = np.minimum(np.searchsorted(self._cells, cells), len(self._cells) - 1)
        return places, (self._cells[places] == cells) & (access.width >= self._width)

    def _races(self, earlier: Event, later: Event) -> bool:
        is_released = earlier.turn <= self._releases.get(earlier.program, NOBODY)
        needed = Acquired.RELEASED if is_released else Acquired.ALL
        return earlier.program < later.program and later.acquired < needed

    def _swap(
        self, pieces: np.ndarray, lanes: np.ndarray, other: np.ndarray, load: Event, write: Event
    ) -> None:
        if (changed := lanes & (pieces != other)).any():
            self._note(load, write, load.cells(self._width)[changed][0])
            pieces[changed] = other[changed]

    def _note(self, access: Event, write: Event, address: int) -> None:
        if self.race:
            return
        owners = [x for x in access.owners if x.extent.start <= address < x.extent.stop]
        places = [
            f"{x.name} at offset {(address - x.extent.start) // x.extent.width}" for x in owners
        ]
        first, second = (program_name(own.program, self._grid) for own in (access, write))
        message = (
            f"at {access.line}, {first} {'writes' if access.kind else 'reads'} "
            f"{[*places, 'an address'][0]}, which {second} writes at {write.line}"
        )
        self.race = Problem(Kind.RACE, message, line=PurePath(str(access.line)).name)


def _groups(indices: np.ndarray, among: np.ndarray) -> list[tuple[int, np.ndarray]]:
    return [(n, among & (indices == n)) for n in np.unique(indices[among]) if n != NOBODY]
