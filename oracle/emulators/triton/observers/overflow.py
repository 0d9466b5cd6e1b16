"""int32 arithmetic that wraps on its way to an address, a mask or a loop's bound.

It is looked for in a dry run, whose data mean nothing. So a stray access counts only after a wrap.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from oracle.model.problem import Kind, Stop

from ..faults import fault
from ..ir import Op, Value, ops_in
from ..memory import Access, Batch, Observer
from ..ops.arithmetic import ON_SIGNED, PURE
from ..ops.kinds import Body, Builder, Function
from ..values import Pointers
from .bounds import Bounds

LEAST_HASH = 2**20  # a constant factor that is larger is meant to wrap
_WRAPPING = {"arith.addi", "arith.muli", "arith.shli", "arith.subi", "arith.trunci"}
_PASSING = {
    *ON_SIGNED,
    "arith.bitcast",
    "arith.cmpi",
    "arith.extsi",
    "arith.select",
    "arith.trunci",
}
_PASSING |= {"tt.broadcast", "tt.expand_dims", "tt.reshape", "tt.splat", "tt.trans"}
_PASSING -= {"arith.shrsi"}
_DECIDING = {  # the operands that say where a kernel reads and writes
    "cf.cond_br": slice(1),
    "scf.condition": slice(1),
    "scf.for": slice(3),
    "scf.if": slice(1),
    "tt.addptr": slice(1, 2),
    "tt.atomic_rmw": slice(2, 3),
    "tt.load": slice(1, 2),
    "tt.store": slice(2, 3),
}


def first_and_last(count: int) -> list[int]:
    """Which of so many programs or turns a dry run takes. The very last may have nothing to do."""
    return sorted({0, count * 63 // 64, count - 1}) if count else []


class Overflow(Observer):
    """`builders` are for the ops that it must see. A wrap in only some lanes may be masked."""

    def __init__(self, ops: Sequence[Op]) -> None:
        self._indices = _indices(ops)
        wrapping = [x.op for x in self._indices if x.op and _may_wrap(x.op)]
        self.builders: dict[Op, Builder] = dict.fromkeys(wrapping, self._checked)
        self.builders |= {op: self._loop for op in ops if op.name == "scf.for"}
        # What a loop's last turn hands on may wrap, and never be used.
        self._carried = {x for op in ops if op.name == "scf.yield" for x in op.operands}
        self._first: Stop | None = None

    def before(self, access: Access) -> None:
        if not access.owners:
            raise Stop(Kind.TOO_LARGE, f"{access.line} follows a pointer from memory")
        try:
            Bounds().before(access)
        except Stop as stop:
            raise self._first or Stop(Kind.TOO_LARGE, stop.problem.message) from None

    def _checked(self, op: Op) -> Function:
        narrow, exact = PURE[op.name](op), ON_SIGNED.get(op.name, np.positive)

        def run(*operands: np.ndarray) -> np.ndarray:
            result, true = narrow(*operands), exact(*[x.astype(np.int64) for x in operands])
            self._compare(op, result, true, is_used=op.results[0] not in self._carried)
            return result

        return run

    def _compare(self, op: Op, result: np.ndarray, true: np.ndarray, is_used: bool) -> None:
        if (wraps := result != true).any() and op.line:
            what = f"gives {result[wraps][0]} for {true[wraps][0]}: an offset wraps in int32"
            self._first = self._first or fault(Kind.OVERFLOW, op.line, what)
            if is_used and wraps.all():
                raise self._first

    def _loop(self, op: Op, body: Body) -> Function:
        """A loop that skips from its first two turns to its last.

        An offset that those two have moved by equal steps is moved on through the turns between.
        """

        (_, *carried), handed_on = op.blocks[0].arguments, op.blocks[0].ops[-1].operands
        moving = {x for x, later in zip(carried, handed_on, strict=True) if _adds_to(later, x)}

        def ahead(turns: int, value: Value, *history: Any) -> Any:
            last = history[-1]
            if value not in moving:
                return last
            if isinstance(last, Pointers) and all(x.owners == last.owners for x in history):
                first, second, third = (x.offsets for x in history)
            elif value in self._indices and last.dtype.kind == "i":
                first, second, third = (x.astype(np.int64) for x in history)
            else:
                return last
            true = third + (third - second) * turns * (third - second == second - first)
            if isinstance(last, Pointers):
                return last.at(true)
            self._compare(op, result := true.astype(last.dtype), true, is_used=False)
            return result

        def run(batch: Batch, start: Any, end: Any, step: Any, *rest: Any) -> Sequence[Any]:
            states: list[Sequence[Any]] = [rest[: len(op.results)]]
            outer, count = rest[len(op.results) :], len(range(start[0], end[0], step[0]))
            for turn in sorted({*range(min(count, 2)), *first_and_last(count)}):
                state = states[-1]
                if turn > 2:
                    columns = zip(carried, *states[:3], strict=True)
                    state = [ahead(turn - 2, *own) for own in columns]
                states.append(body(batch, (start + step * turn, *state), outer))
            return states[-1]

        return run


def _indices(ops: Sequence[Op]) -> dict[Value, None]:
    """The integers and masks from which addresses, masks and bounds are worked out."""
    sources, found = _sources(ops), dict[Value, None]()
    values = [x for op in ops for x in op.operands[_DECIDING.get(op.name, slice(0))]]
    for value in values:
        if value not in found and value.type.dtype.kind in "ib" and not value.type.is_pointer:
            found[value] = None
            values += sources[value]
            values += value.op.operands if value.op and _passes_an_index(value.op) else []
    return found


def _adds_to(result: Value, value: Value) -> bool:
    """Whether the result is the value plus or minus others. A counter that starts again is not."""
    op = result.op
    is_sum = op and op.name in ("arith.addi", "arith.subi", "tt.addptr")
    return result is value or bool(op and is_sum and any(_adds_to(x, value) for x in op.operands))


def _may_wrap(op: Op) -> bool:
    return op.name in _WRAPPING and op.type.dtype == np.int32 and _passes_an_index(op)


def _passes_an_index(op: Op) -> bool:
    if op.name in ("arith.andi", "arith.ori"):
        return op.type.dtype.kind == "b"
    if op.name == "arith.muli" and op.type.dtype == np.int32:
        constants = [x.constant for x in op.operands if x.constant is not None]
        return all(np.abs(x.astype(np.int64)).max() <= LEAST_HASH for x in constants)
    is_unsigned = op.name == "arith.cmpi" and op.number("predicate") > 5
    return op.name in _PASSING and not is_unsigned


def _sources(ops: Sequence[Op]) -> dict[Value, list[Value]]:
    """Where each block's arguments come from, and the results of each op that has blocks."""
    sources = defaultdict[Value, list[Value]](list)

    def hand(given: Sequence[Value], taken: Sequence[Value]) -> None:
        for source, value in zip(given[::-1], taken[::-1], strict=False):
            sources[value].append(source)

    for op in ops:
        if op.name == "tt.call":
            hand(op.operands, op.blocks[0].arguments)
            for end in (own for own in ops_in(op.blocks[0]) if own.name == "tt.return"):
                hand(end.operands, op.results)
        elif op.name == "cf.br":
            hand(op.operands, op.blocks[0].arguments)
        elif op.name.startswith("scf."):
            ends = [block.ops[-1].operands for block in op.blocks if block.ops]
            initial = op.operands[{"scf.for": 3, "scf.if": 1}.get(op.name, 0) :]
            for given in initial, *ends:
                for taken in op.results, *(block.arguments for block in op.blocks):
                    hand(given, taken)
    return sources
