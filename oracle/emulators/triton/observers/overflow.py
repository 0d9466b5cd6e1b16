"""int32 arithmetic that wraps on its way to an address, a mask or a loop's bound.

It is looked for in a dry run, whose data mean nothing. So a stray access counts only after a wrap.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from oracle.model.problem import Kind, Stop

from ..faults import fault
from ..ir import Op, Value, ops_in
from ..memory import Access, Observer
from ..ops.arithmetic import ON_SIGNED, PURE
from ..ops.kinds import Builder, Function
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


class Overflow(Observer):
    """`builders` are for the ops that it must see. A wrap in only some lanes may be masked."""

    def __init__(self, ops: Sequence[Op]) -> None:
        self.builders: dict[Op, Builder] = dict.fromkeys(_index_arithmetic(ops), self._checked)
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
            if (wraps := result != true).any() and op.line:
                what = f"gives {result[wraps][0]} for {true[wraps][0]}: an offset wraps in int32"
                self._first = self._first or fault(Kind.OVERFLOW, op.line, what)
                if wraps.all():
                    raise self._first
            return result

        return run


def _index_arithmetic(ops: Sequence[Op]) -> list[Op]:
    sources = _sources(ops)
    values = [x for op in ops for x in op.operands[_DECIDING.get(op.name, slice(0))]]
    seen, found = set(), []
    for value in values:
        if value in seen or value.type.dtype.kind not in "ib" or value.type.is_pointer:
            continue
        seen.add(value)
        values += sources[value]
        if (op := value.op) and _passes_an_index(op):
            values += op.operands
            found += [op] if op.name in _WRAPPING and op.type.dtype == np.int32 else []
    return found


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
