"""A launch's loads, stores and atomics, and the observers that see each of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from oracle.model.problem import Kind

from .faults import fault
from .ir import Block, Line, Op
from .places import Places, RowPlaces
from .values import SKEW_SHIFT, Pointers, Rows

MANY = -1  # in place of a program: more than one


class AccessKind(IntEnum):
    LOAD = 0
    STORE = 1
    ATOMIC = 2


class Batch(NamedTuple):
    """Programs that take each step together, numbered with the grid's first axis fastest."""

    launch: "Launch"
    programs: np.ndarray
    caller: Line | None = None

    def part(self, rows: Rows) -> "Batch":
        return Batch(self.launch, self.programs[rows], self.caller)

    def meet(self) -> None:
        """Have each program wait for all of its threads."""
        for observer in self.launch.observers:
            observer.barrier(self)


class Access:
    """Live lanes of one load, store or atomic in a batch. `values` are the bits to store.

    `lanes` picks them from a block of `shape`: it is a mask, or None for all. Or it is some rows
    and their first lanes, of the block as a matrix.
    """

    def __init__(
        self,
        kind: AccessKind,
        batch: Batch,
        op: Op,
        pointers: Pointers,
        shape: tuple[int, ...],
        lanes: np.ndarray | tuple[Rows, slice] | None,
    ) -> None:
        self.kind, self.batch, self.op, self.shape, self._lanes = kind, batch, op, shape, lanes
        self.origin, self.width, self.owners = pointers.origin, pointers.width, pointers.owners
        if isinstance(lanes, tuple):
            starts = np.broadcast_to(pointers.starts, (*shape[:-1], 1)).reshape(-1)[lanes[0]]
            self.places: Places = RowPlaces(starts, pointers.stride, lanes[1].stop)
        else:
            self.places = Places(self.live(pointers.offsets))
        self.start = self.origin + self.places.low * self.width
        self.stop = self.origin + (self.places.high + 1) * self.width
        self.values: np.ndarray | None = None
        may_be_skewed = self.places.high >> SKEW_SHIFT - 1 > 0
        if may_be_skewed and (pointers.at(self.places.offsets).addresses % self.width).any():
            what = f"has a misaligned address: it is no multiple of {self.width} bytes"
            raise fault(Kind.CRASH, self.line, what)

    @property
    def line(self) -> Line | None:
        return self.op.line or self.batch.caller

    @property
    def addresses(self) -> np.ndarray:
        return self.places.offsets * self.width + self.origin

    @property
    def programs(self) -> np.ndarray:
        """Each live lane's program. A load that is the same in all of a batch is made once."""
        return self.numbered(0)

    def numbered(self, first: int) -> np.ndarray:
        """`programs`, counted from `first`."""
        programs = self.batch.programs.astype(np.int32) + first
        if self.shape[0] == 1:
            return np.full(self.places.count, programs[0] if len(programs) == 1 else MANY + first)
        if isinstance(self._lanes, tuple):
            rows, columns = self._lanes
            return programs.repeat(math.prod(self.shape[1:-1]))[rows].repeat(columns.stop)
        return self.live(programs.reshape(-1, *[1] * (len(self.shape) - 1)))

    def live(self, x: np.ndarray) -> np.ndarray:
        """The elements of a value that are in live lanes."""
        x = x if x.shape == self.shape else np.broadcast_to(x, self.shape)
        if isinstance(self._lanes, tuple):
            return x.reshape(-1, self.shape[-1])[self._lanes].reshape(-1)
        return x.reshape(-1) if self._lanes is None else x[self._lanes]

    def is_lane_for_lane(self, other: "Access") -> bool:
        """True only if both are of blocks in one batch, with each lane at the same place."""
        ours, theirs = (
            x._lanes[0] if isinstance(x._lanes, tuple) else x._lanes for x in (self, other)
        )
        return (
            len(self.shape) > 1
            and self.shape == other.shape
            and self.batch.programs is other.batch.programs
            and self.places.equals(other.places)
            and np.array_equal(ours, theirs)  # type: ignore[arg-type]
        )

    def place_in(self, block: np.ndarray, values: np.ndarray) -> None:
        """Put these values in a block's live lanes, which are not all of them."""
        if isinstance(lanes := self._lanes, tuple):
            block.reshape(-1, self.shape[-1])[lanes] = values.reshape(-1, lanes[1].stop)
        else:
            block[lanes] = values

    @cached_property
    def memory(self) -> tuple[np.ndarray, Places]:
        """Memory as an array of bits, and the live lanes' places in it."""
        low, high = self.places.low, self.places.high
        if low >= 0 and len(self.owners) == 1:
            return memory_at(self.origin, high + 1, self.width), self.places
        return memory_at(self.start, high - low + 1, self.width), self.places.moved_by(-low)

    def read(self) -> np.ndarray:
        array, places = self.memory
        return places.take(array)

    def write(self, values: np.ndarray) -> np.ndarray:
        array, places = self.memory
        places.put(array, values)
        return values


class Observer:
    """Is told what a launch does. It may stop the launch, or change what a load gives."""

    def start(self, batch: Batch) -> None:
        """These programs begin."""

    def barrier(self, batch: Batch) -> None:
        """Each of these programs waits for all of its threads."""

    def before(self, access: Access) -> None:
        """An access is about to be made."""

    def after(self, access: Access, values: np.ndarray) -> np.ndarray:
        """It was made, and read or stored these bits. Return those that the kernel is to see."""
        return values


@dataclass
class Launch:
    """`vectors` has the axis and the width of accesses that the compiler joins on a hint's word."""

    grid: tuple[int, ...]
    observers: list[Observer]
    vectors: dict[Op, tuple[int, int]]
    ran: set[Block]
    # Called when a program has looked at memory that another may change, with what it found.
    poll: Callable[[Access, np.ndarray], None] = lambda access, answer: None


def memory_at(address: int, count: int, width: int) -> np.ndarray:
    interface = {"data": (address, False), "shape": (count,), "typestr": f"<i{width}", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def program_name(program: int, grid: tuple[int, ...]) -> str:
    place = np.unravel_index(program, grid, order="F")
    used = max((axis for axis, size in enumerate(grid) if size > 1), default=0)
    return f"program ({', '.join(map(str, place[: used + 1]))})"
