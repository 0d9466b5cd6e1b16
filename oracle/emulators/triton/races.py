"""Programs that race on an address, although the interpreter runs them in order.

A launch's accesses are logged, which shows the addresses that programs contest. To learn whether
that matters, the launch is undone and run again with each such race decided the other way: a load
misses an earlier program's write or sees a later one's, and of two writes the first stays.

Two accesses do not race if both are atomic, or if atomics order them: the first program makes one
after its access, and the second looks at the result of one before its own. A volatile load, as of
a flag, orders all that follows it.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

import numpy as np
from triton._C.libtriton import interpreter as memory

from oracle.model.problem import Kind, Problem

from .pointers import Owner, kernel_line

MOST_LOGGED = 2**25  # lanes in a launch. Past that, no race is looked for.
NOBODY = -1


class AccessKind(IntEnum):
    LOAD = 0
    STORE = 1
    ATOMIC = 2


class Acquired(IntEnum):
    NOTHING = 0
    RELEASED = 1  # what others did before their last atomic
    ALL = 2


@dataclass(slots=True)
class Access:
    """`turn` counts its program's accesses. `addresses` are the live lanes'."""

    kind: AccessKind
    program: int
    turn: int
    acquired: Acquired
    addresses: np.ndarray
    width: int
    owners: tuple[Owner, ...]
    line: str = ""
    before: np.ndarray | None = None  # what a write replaced

    def cells(self, width: int) -> np.ndarray:
        """Its addresses, cut into pieces of this width: [lanes, pieces]."""
        return self.addresses[:, None] + np.arange(0, self.width, width)


def peek(addresses: np.ndarray, width: int) -> np.ndarray:
    blank = np.zeros(addresses.shape, f"u{width}")
    return memory.load(addresses.astype(np.uint64), blank == 0, blank, blank.dtype)


def poke(addresses: np.ndarray, values: np.ndarray) -> None:
    memory.store(addresses.astype(np.uint64), values, np.ones(addresses.shape, bool))


@dataclass
class Log:
    """One launch's accesses. With `undoable`, it keeps their lines and what they overwrote."""

    undoable: bool
    accesses: list[Access] = field(default_factory=list)
    released: dict[int, int] = field(default_factory=dict)  # each program's last atomic's turn
    lanes: int = 0
    lapse: str | None = None  # why it was given up

    def give_up(self, why: str) -> None:
        self.lapse = why
        self.accesses.clear()

    def add(self, access: Access) -> None:
        self.lanes += access.addresses.size
        if self.lanes > MOST_LOGGED:
            self.give_up(f"of over {MOST_LOGGED:,} lanes")
        if self.lapse:
            return
        if access.kind == AccessKind.ATOMIC:
            self.released[access.program] = access.turn
        if self.undoable and access.kind != AccessKind.LOAD:
            access.line, access.before = kernel_line(), peek(access.addresses, access.width)
        self.accesses.append(access)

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


class Interleaving:
    """A launch's second run. Making one undoes the first."""

    def __init__(self, log: Log, cells: np.ndarray, width: int, grid: tuple[int, ...]) -> None:
        self._cells, self._width, self._grid = cells, width, grid
        self._writes = [x for x in log.accesses if x.kind != AccessKind.LOAD]
        self._releases = log.released
        # For each cell, places in `_writes`: its first in the first run, and its latest in this.
        self._first, self._latest = np.full((2, len(cells)), NOBODY)
        self._visitor = np.full(len(cells), NOBODY)  # the last program to read or write it
        for index, write in reversed(list(enumerate(self._writes))):
            places, found = self._find(write)
            self._first[places[found]] = index
        self._final = peek(cells, width)
        log.undo()
        self._initial = peek(cells, width)
        self.race: Problem | None = None

    def seen(self, load: Access, values: np.ndarray) -> np.ndarray:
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

    def lost(self, write: Access) -> tuple[np.ndarray, np.ndarray]:
        """The cells in which an earlier program's write lands after this one, and its values."""
        places, found = self._find(write)
        loses, write.line = np.zeros(found.shape, bool), kernel_line()
        for index, lanes in _groups(self._latest[places], found):
            earlier = self._writes[index]
            if earlier.kind == AccessKind.STORE or write.kind == AccessKind.STORE:
                loses |= lanes & self._races(earlier, write)
        self._writes.append(write)
        self._visitor[places[found]] = write.program
        self._latest[places[found & ~loses]] = len(self._writes) - 1
        cells = self._cells[places[loses]]
        return cells, peek(cells, self._width)

    def restore(self, write: Access, cells: np.ndarray, values: np.ndarray) -> None:
        if (changed := peek(cells, self._width) != values).any():
            cell = cells[changed][0]
            self._note(write, self._writes[self._latest[np.searchsorted(self._cells, cell)]], cell)
            poke(cells, values)

    def _find(self, access: Access) -> tuple[np.ndarray, np.ndarray]:
        cells = access.cells(self._width)
        places = np.minimum(np.searchsorted(self._cells, cells), len(self._cells) - 1)
        return places, (self._cells[places] == cells) & (access.width >= self._width)

    def _races(self, earlier: Access, later: Access) -> bool:
        is_released = earlier.turn <= self._releases.get(earlier.program, NOBODY)
        needed = Acquired.RELEASED if is_released else Acquired.ALL
        return earlier.program < later.program and later.acquired < needed

    def _swap(
        self, pieces: np.ndarray, lanes: np.ndarray, other: np.ndarray, load: Access, write: Access
    ) -> None:
        if (changed := lanes & (pieces != other)).any():
            self._note(load, write, load.cells(self._width)[changed][0])
            pieces[changed] = other[changed]

    def _note(self, access: Access, write: Access, address: int) -> None:
        if self.race:
            return

        def program(own: Access) -> str:
            place = np.unravel_index(own.program, self._grid)
            used = max((axis for axis, size in enumerate(self._grid) if size > 1), default=0)
            return f"program ({', '.join(map(str, place[: used + 1]))})"

        owners = [x for x in access.owners if x.extent.start <= address < x.extent.stop]
        places = [
            f"{x.name} at offset {(address - x.extent.start) // x.extent.width}" for x in owners
        ]
        where = kernel_line()
        message = (
            f"at {where}, {program(access)} {'writes' if access.kind else 'reads'} "
            f"{[*places, 'an address'][0]}, which {program(write)} writes at {write.line}"
        )
        self.race = Problem(Kind.RACE, message, line=Path(where).name)


def _groups(indices: np.ndarray, among: np.ndarray) -> list[tuple[int, np.ndarray]]:
    return [(n, among & (indices == n)) for n in np.unique(indices[among]) if n != NOBODY]
