"""A launch's loads, stores and atomics, and the observers that see each of them."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from oracle.model.problem import Kind

from .faults import fault
from .ir import Block, Line, Op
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
    """The live lanes of one load, store or atomic in a batch. `values` are the bits to store."""

    def __init__(
        self, kind: AccessKind, batch: Batch, op: Op, pointers: Pointers, mask: np.ndarray | None
    ) -> None:
        self.kind, self.batch, self.op, self.mask = kind, batch, op, mask
        self.shape = pointers.offsets.shape
        self.offsets = self.live(pointers.offsets)
        self.pointers, self.width, self.owners = pointers, pointers.width, pointers.owners
        self.low, self.high = int(self.offsets.min()), int(self.offsets.max())
        self.start = pointers.origin + self.low * self.width
        self.stop = pointers.origin + (self.high + 1) * self.width
        self.values: np.ndarray | None = None
        if (
            self.high >> SKEW_SHIFT - 1 > 0
            and (pointers.at(self.offsets).addresses % self.width).any()
        ):
            what = f"has a misaligned address: it is no multiple of {self.width} bytes"
            raise fault(Kind.CRASH, self.line, what)

    @property
    def line(self) -> Line | None:
        return self.op.line or self.batch.caller

    @property
    def addresses(self) -> np.ndarray:
        return self.offsets * self.width + self.pointers.origin

    @property
    def programs(self) -> np.ndarray:
        """Each live lane's program. A load that is the same in all of a batch is made once."""
        return self.numbered(0)

    def numbered(self, first: int) -> np.ndarray:
        """`programs`, counted from `first`."""
        programs = self.batch.programs.astype(np.int32) + first
        if self.shape[0] == 1:
            return np.full(len(self.offsets), programs[0] if len(programs) == 1 else MANY + first)
        return self.live(programs.reshape(-1, *[1] * (len(self.shape) - 1)))

    def live(self, x: np.ndarray) -> np.ndarray:
        """The elements of a value that are in live lanes."""
        x = x if x.shape == self.shape else np.broadcast_to(x, self.shape)
        return x.reshape(-1) if self.mask is None else x[self.mask]

    def spread(self, values: np.ndarray, other: Any = 0) -> np.ndarray:
        """A block with these values in the live lanes."""
        if self.mask is None:
            return values.reshape(self.shape)
        block = np.empty(self.shape, values.dtype)
        block[...] = other
        block[self.mask] = values
        return block

    @cached_property
    def place(self) -> tuple[np.ndarray, np.ndarray]:
        """Memory as an array of bits, and the live lanes' indices in it."""
        if self.low >= 0 and len(self.owners) == 1:
            return memory_at(self.pointers.origin, self.high + 1, self.width), self.offsets
        return memory_at(self.start, self.high - self.low + 1, self.width), self.offsets - self.low

    def read(self) -> np.ndarray:
        memory, indices = self.place
        return memory.take(indices, mode="clip")

    def write(self, values: np.ndarray) -> np.ndarray:
        memory, indices = self.place
        memory[indices] = values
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
    is_dry: bool = False  # then a loop takes only a few of its turns
    # Called when a program has looked at memory that another may change, with what it found.
    poll: Callable[[Access, np.ndarray], None] = lambda access, answer: None


def memory_at(address: int, count: int, width: int) -> np.ndarray:
    interface = {"data": (address, False), "shape": (count,), "typestr": f"<i{width}", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def program_name(program: int, grid: tuple[int, ...]) -> str:
    place = np.unravel_index(program, grid, order="F")
    used = max((axis for axis, size in enumerate(grid) if size > 1), default=0)
    return f"program ({', '.join(map(str, place[: used + 1]))})"
