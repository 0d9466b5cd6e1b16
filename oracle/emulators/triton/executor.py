"""Running a block of IR in a batch of programs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from . import budget
from .faults import unsupported
from .ir import Block, Op, Value
from .memory import Batch
from .ops import arithmetic, control, descriptors, external, memory, products, reductions, shapes
from .ops.kinds import Body, Builder

# Each builder takes an op, and gives the function that runs it. `ops/kinds.py` has their forms.
PURE: dict[str, Builder] = {**arithmetic.PURE, **external.PURE, **products.PURE, **shapes.PURE}
EFFECTS: dict[str, Builder] = {
    **control.EFFECTS,
    **descriptors.EFFECTS,
    **memory.EFFECTS,
    **shapes.EFFECTS,
}
WITH_BLOCKS: dict[str, Builder] = {**control.WITH_BLOCKS, **reductions.WITH_BLOCKS}
MOST_FOLDED = 2**12  # elements in a constant that is kept


class Routine:
    """A block as a function of its arguments, and then of the values from outside that it uses.

    It returns what its terminator hands on. Constants are worked out once, and unused values never.
    `routines` has those of the kernel's other blocks, and `own` any ops that are to run otherwise.
    """

    def __init__(
        self, block: Block, routines: dict[Block, "Routine"], own: Mapping[Op, Builder] = {}
    ) -> None:
        self._block, self._routines, self._own = block, routines, own
        routines[block] = self
        for op in block.ops:
            _fold(op)
        *ops, last = block.ops
        self._steps: list[tuple[Callable[..., Any], list[Value], Any, list[Value]]] = []
        self._lanes = 0
        self._end: Callable[..., Any] | None
        # A branch gives whatever the rest of its function returns.
        self._end, self._handed_on = (
            self._function_for(last) if last.blocks else (None, last.operands)
        )
        live = set(self._handed_on)
        for op in reversed(ops):
            self._put_first(op, live)
        self._steps.reverse()
        self._constants = {x: x.constant for x in live if x.constant is not None}
        self.captured = [x for x in live if x.constant is None and x not in block.arguments]
        self._parameters = [*block.arguments, *self.captured]

    def __call__(self, batch: Batch, *arguments: Any) -> Sequence[Any]:
        budget.step(len(self._steps) + 1, self._lanes * len(batch.programs))
        batch.launch.ran.add(self._block)
        values = self._constants.copy()
        values.update(zip(self._parameters, arguments, strict=True))
        get = values.__getitem__
        for function, operands, result, dead in self._steps:
            if type(result) is Value:
                values[result] = function(*map(get, operands))
            else:
                values.update(zip(result, function(batch, *map(get, operands)) or (), strict=True))
            for value in dead:
                del values[value]
        handed_on = [*map(get, self._handed_on)]
        return self._end(batch, *handed_on) if self._end else handed_on

    def _put_first(self, op: Op, live: set[Value]) -> None:
        """Add an op before the steps so far, if it is needed. `live` is what they use."""
        for value in op.results:
            value.is_used = value in live
        is_pure = op.name in PURE and len(op.results) == 1
        if is_pure and not external.has_side_effects(op) and not _is_wanted(op.results[0]):
            return
        function, operands = self._function_for(op)
        live.difference_update(op.results)
        dead = [x for x in dict.fromkeys(operands) if x not in live]
        live.update(operands)
        self._steps.append((function, operands, op.results[0] if is_pure else op.results, dead))
        if op.name not in shapes.FREE and op.name not in control.WITH_BLOCKS:
            self._lanes += max((x.type.size for x in (*op.operands, *op.results)), default=0)

    def _function_for(self, op: Op) -> tuple[Callable[..., Any], list[Value]]:
        """The function that runs an op, and the values that it takes."""
        if op.name in WITH_BLOCKS:
            blocks = [block for block in op.blocks if block.ops]
            inner = [self._routines.get(x) or Routine(x, self._routines, self._own) for x in blocks]
            captured = list(dict.fromkeys(x for own in inner for x in own.captured))
            bodies = [_body(own, captured) for own in inner]
            return self._own.get(op, WITH_BLOCKS[op.name])(op, *bodies), op.operands + captured
        if builder := self._own.get(op) or PURE.get(op.name) or EFFECTS.get(op.name):
            return builder(op), op.operands

        def unknown(*_: Any) -> None:
            raise unsupported(f"the operation {op.name}")

        return unknown, op.operands


def _is_wanted(value: Value) -> bool:
    return value.is_used and value.constant is None


def _body(routine: Routine, captured: list[Value]) -> Body:
    places = [captured.index(value) for value in routine.captured]
    return lambda batch, arguments, outer: routine(batch, *arguments, *[outer[i] for i in places])


def _fold(op: Op) -> None:
    is_known = all(x.constant is not None for x in op.operands)
    if is_known and op.name in PURE and op.name not in external.PURE:
        shapes_given = [x.constant.shape for x in op.operands if isinstance(x.constant, np.ndarray)]
        is_small = op.name in shapes.FREE or op.type.size <= MOST_FOLDED
        if is_small or all(max(shape) == 1 for shape in shapes_given):
            op.results[0].constant = PURE[op.name](op)(*[x.constant for x in op.operands])
