"""Running a kernel's grid in batches of programs, under the gate's observers if it is watching."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from oracle.model.problem import Kind, Stop

from . import budget, watch
from .coverage import Statements
from .executor import Routine
from .faults import GridError
from .ir import Block, Op, ops_in
from .memory import Access, Batch, Launch, Observer
from .observers.barriers import EarlyLoads
from .observers.bounds import Bounds
from .observers.early_stores import EarlyStores, LateLoads, MayOvertake
from .observers.interleaving import Interleaving, Log
from .observers.overflow import Overflow, first_and_last
from .observers.sharing import Sharing
from .ops.memory import is_awaited_atomic, is_volatile
from .values import Owner
from .waiting import Turns

BATCH_LANES = 2**18  # in a batch's largest value: few enough to stay in the processor's cache
_LARGEST_GRID = 2**31 - 1, 65535, 65535


@dataclass
class Code:
    """A kernel's IR, ready to run, and what its launches have shown of its parameters."""

    entry: Block
    statements: Statements
    written: set[str] = field(default_factory=set)
    reread: set[str] = field(default_factory=set)  # loaded after a store, with no barrier between
    overwritten: set[str] = field(default_factory=set)  # and stored after a load

    def __post_init__(self) -> None:
        self.routine, self.ops = Routine(self.entry, {}), list(ops_in(self.entry))

    @cached_property
    def tile(self) -> int:
        """The elements of its largest value."""
        return max((x.type.size for op in self.ops for x in op.results), default=1)

    @cached_property
    def may_wait(self) -> bool:
        """Whether a program may spin until another has written something."""
        loops = (op for op in self.ops if op.name == "scf.while")
        in_loops = (op for loop in loops for block in loop.blocks for op in ops_in(block))
        polls = any(is_awaited_atomic(op) or is_volatile(op) for op in in_loops)
        return polls or any(op.name == "tt.atomic_poll" for op in self.ops)


@dataclass
class Grid:
    """One launch of a kernel. `arguments` are the values of its IR's parameters."""

    code: Code
    sizes: tuple[int, ...]
    arguments: Sequence[Any]
    tensors: Sequence[Owner]
    warps: int
    vectors: dict[Op, tuple[int, int]]
    may_overtake: MayOvertake
    ran: set[Block] = field(default_factory=set)

    def run(self) -> None:
        self.sizes = tuple(map(operator.index, self.sizes))
        if any(map(operator.gt, self.sizes, _LARGEST_GRID)) or min(self.sizes) < 0:
            raise GridError(f"the grid {self.sizes} passes a GPU's limits, {_LARGEST_GRID}")
        with np.errstate(all="ignore"):  # a GPU overflows in silence
            if not (asked := watch.current):
                self._run_programs([])
            elif asked.is_dry:
                self._run_dry()
            else:
                self._run_watched(asked)
                asked.lines |= self.code.statements.after(self.code.ops, frozenset(self.ran))

    def _run_dry(self) -> None:
        overflow = Overflow(self.code.ops)
        routine = Routine(self.code.entry, {}, overflow.builders)
        launch = Launch(self.sizes, [overflow], {}, self.ran)
        for program in first_and_last(math.prod(self.sizes)):
            routine(Batch(launch, np.array([program])), *self.arguments)

    def _run_watched(self, asked: watch.LaunchWatch) -> None:
        number, code = asked.launches, self.code
        asked.launches += 1
        if number not in asked.suspects:
            sharing, loads = Sharing(self.tensors, code.written), self._early_loads(False)
            of_programs = [sharing] if math.prod(self.sizes) > 1 else []
            stores = self._early_stores()
            if self._run_programs([bounds := Bounds(), *of_programs, *loads, *stores]):
                asked.unchecked.add("races, in a launch whose programs wait for later ones")
            elif sharing.found or any(own.found for own in (*loads, *stores)):
                asked.may_race[number] = sharing.found or any(own.found for own in stores)
            if bounds.has_skipped:
                asked.unchecked.add("bounds, of pointers that are made from integers")
        elif asked.interleaves:
            self._interleave(asked, in_order=asked.suspects[number])
        else:
            self._run_programs([Bounds()], in_order=asked.suspects[number])

    def _early_loads(self, goes_stale: bool) -> list[EarlyLoads]:
        """The threads of a single warp keep in step."""
        return [EarlyLoads(self.tensors, self.code.reread, goes_stale)] if self.warps > 1 else []

    def _early_stores(self) -> list[EarlyStores]:
        known = self.code.overwritten, self.may_overtake
        return [EarlyStores(self.tensors, *known)] if self.warps > 1 else []

    def _interleave(self, asked: watch.LaunchWatch, in_order: bool) -> None:
        racers: list[Interleaving | EarlyLoads | EarlyStores] = [*self._early_loads(True)]
        if in_order:
            stores = self._early_stores()
            self._run_programs([Bounds(), log := Log(), *stores], in_order=True)
            programs = Interleaving(log, self.sizes, asked.first_write_stays)
            racers = [programs, *map(LateLoads, stores), *racers]
        try:
            self._run_programs([Bounds(), *racers], in_order)
        except Stop as stop:
            race = next((own.race for own in racers if own.race), None)
            if race and stop.problem.prevented:
                message = f"{race.message}\nif they run at once, {stop.problem.message}"
                raise Stop(Kind.RACE, message, line=race.line) from None
            raise
        asked.race = asked.race or next((own.race for own in racers if own.race), None)

    def _run_programs(self, observers: list[Observer], in_order: bool = False) -> bool:
        """Return whether a program had to wait for a later one."""
        count, launch = math.prod(self.sizes), Launch(self.sizes, observers, self.vectors, self.ran)
        size = 1 if in_order or self.code.may_wait else max(BATCH_LANES // self.code.tile, 1)

        def run_batch(index: int) -> None:
            budget.start_batch(first := index * size)
            batch = Batch(launch, np.arange(first, min(first + size, count)))
            for observer in observers:
                observer.start(batch)
            self.code.routine(batch, *self.arguments)

        def poll(access: Access, answer: np.ndarray) -> None:
            turns.poll(access, answer)
            if turns.has_waited:  # the others follow one batch at a time
                observers[:] = [own for own in observers if isinstance(own, Bounds)]

        budget.launch(count)
        turns = Turns(-(-count // size), run_batch)
        if self.code.may_wait and not in_order:
            launch.poll = poll
        turns.run_all()
        return turns.has_waited
