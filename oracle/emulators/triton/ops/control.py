"""Branches, loops and calls. Where programs' paths part, the batch is split and joined again."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import budget
from ..faults import KernelError
from ..ir import Op
from ..memory import Batch, program_name
from ..values import Rows, in_rows, rejoined, rows_where
from .kinds import Body, Builder, Function

FOREVER = 2**62  # turns, of a loop whose step does not move it toward its end


def _either(batch: Batch, condition: np.ndarray, values: Sequence[Any], *ways: Function) -> Any:
    """Run the first way in the programs where the condition holds, and the second in the others."""
    taken = np.count_nonzero(condition)
    if taken in (0, len(condition)):
        return ways[not taken](batch, values)
    groups = zip(map(rows_where, (condition, ~condition)), ways, strict=True)
    parts = [(rows, way(batch.part(rows), in_rows(values, rows))) for rows, way in groups]
    return rejoined(parts, len(condition))


def _if(op: Op, then: Body, otherwise: Body = lambda *_: []) -> Function:
    ways = (
        (lambda batch, outer: then(batch, (), outer)),
        (lambda batch, outer: otherwise(batch, (), outer)),
    )
    return lambda batch, condition, *outer: _either(batch, condition, outer, *ways)


def _branch(op: Op, then: Body, otherwise: Body) -> Function:
    middle, end = len(op.blocks[0].arguments), len(op.operands) - 1
    ways = (
        lambda batch, values: then(batch, values[:middle], values[end:]),
        lambda batch, values: otherwise(batch, values[middle:end], values[end:]),
    )
    return lambda batch, condition, *values: _either(batch, condition, values, *ways)


def _call(op: Op, body: Body) -> Function:
    def call(batch: Batch, *values: Any) -> Any:
        batch = Batch(batch.launch, batch.programs, op.line or batch.caller)
        return body(batch, values[: len(op.operands)], values[len(op.operands) :])

    return call


class _Loop:
    """The programs that are still in a loop, and the results of those that have left it."""

    def __init__(self, batch: Batch, outer: Sequence[Any]) -> None:
        self.batch, self.outer, self._count = batch, outer, len(batch.programs)
        self._rows: Any = None
        self._left: list[tuple[Rows, Sequence[Any]]] = []

    def keep(self, stays: np.ndarray, state: Sequence[Any]) -> Rows:
        """Let the other programs leave, with their state. Return the rows of those that stay."""
        rows = np.arange(self._count) if self._rows is None else self._rows
        staying, leaving = rows_where(stays), np.flatnonzero(~stays)  # which copies, and frees
        self._left.append((rows[leaving], in_rows(state, leaving)))
        self.batch, self._rows = self.batch.part(staying), rows[staying]
        self.outer = in_rows(self.outer, staying)
        return staying

    def results(self, state: Sequence[Any]) -> Sequence[Any]:
        return rejoined([*self._left, (self._rows, state)], self._count) if self._left else state


def _for(op: Op, body: Body) -> Function:
    def run(
        batch: Batch, counter: np.ndarray, end: np.ndarray, step: np.ndarray, *rest: Any
    ) -> Any:
        state: Sequence[Any] = rest[: len(op.results)]
        loop, span = _Loop(batch, rest[len(state) :]), end.astype(np.int64) - counter
        turns = np.where(step > 0, -(-span // step), FOREVER) * (span > 0)
        fewest = int(turns.min())
        for turn in budget.turns(range(turns.max()), op):
            if turn == fewest:
                rows = loop.keep(turns > turn, state)
                turns, counter, step, *state = in_rows([turns, counter, step, *state], rows)
                fewest = int(turns.min())
            state = body(loop.batch, (counter, *state), loop.outer)
            counter = counter + step
        return loop.results(state)

    return run


def _while(op: Op, test: Body, body: Body) -> Function:
    def run(batch: Batch, *values: Any) -> Any:
        state: Sequence[Any] = values[: len(op.operands)]
        loop = _Loop(batch, values[len(state) :])
        while True:
            goes_on, *state = test(loop.batch, state, loop.outer)
            if not goes_on.any():
                return loop.results(state)
            if not goes_on.all():
                state = in_rows(state, loop.keep(goes_on, state))
            state = body(loop.batch, state, loop.outer)

    return run


def _program_id(op: Op) -> Function:
    axis = op.number("axis")

    def run(batch: Batch) -> Any:
        grid, programs = batch.launch.grid, batch.programs
        if axis:
            programs = programs // (grid[0] * grid[1] ** (axis - 1))
        ids = (programs % grid[axis]).astype(np.int32)
        return [ids[:1] if len(ids) > 1 and ids[0] == ids[-1] and (ids == ids[0]).all() else ids]

    return run


def _num_programs(op: Op) -> Function:
    axis = op.number("axis")
    return lambda batch: [np.array([batch.launch.grid[axis]], np.int32)]


def _assert(op: Op) -> Function:
    message = op.text("message") if op.name == "tt.assert" else "Assume failed"

    def run(batch: Batch, holds: np.ndarray) -> None:
        if not holds.all():
            raise KernelError(f"{op.line or batch.caller}: {message}")

    return run


def _print(op: Op) -> Function:
    def run(batch: Batch, *values: Any) -> None:
        for row, program in enumerate(batch.programs):
            own = (getattr(x, "addresses", x)[0] for x in in_rows(values, slice(row, row + 1)))
            print(program_name(program, batch.launch.grid) + op.text("prefix"), *own)

    return run


WITH_BLOCKS: dict[str, Builder] = {
    "cf.br": _call,
    "cf.cond_br": _branch,
    "scf.for": _for,
    "scf.if": _if,
    "scf.while": _while,
    "tt.call": _call,
}
EFFECTS: dict[str, Builder] = {
    "gpu.barrier": lambda op: Batch.meet,
    "ttg.barrier": lambda op: Batch.meet,
    **dict.fromkeys(["llvm.intr.assume", "tt.assert"], _assert),
    # Launches run one after another, so there is never an earlier one to wait for.
    "tt.grid_dependency_launch_dependents": lambda op: lambda batch: None,
    "tt.grid_dependency_wait": lambda op: lambda batch: None,
    "tt.get_num_programs": _num_programs,
    "tt.get_program_id": _program_id,
    "tt.print": _print,
}
