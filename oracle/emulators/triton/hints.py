"""The accesses that the compiler joins into vectors on the word of a hint, such as `multiple_of`.

If the hint is false, a GPU reads or writes elsewhere, or faults. This works out a part of what the
compiler knows of each value, so it finds no vector that the compiler would not use.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .ir import Block, Op, Value

VECTOR_BYTES, THREADS_IN_A_WARP = 16, 32
_ANY = 2**30  # which divides zero
_HINTS = "tt.contiguity", "tt.divisibility", "tt.constancy"
_KEEPING = {"arith.extsi", "arith.extui", "arith.trunci", "arith.bitcast"}
_MASK_AT = {"tt.load": 1, "tt.store": 2}


class Axis(NamedTuple):
    """Along one axis: in runs of how many a value counts up, what divides the first of each, and in
    runs of how many it stays the same. For a pointer, the divisor is in bytes."""

    contiguity: int = 1
    divisor: int = 1
    constancy: int = 1


class Facts(NamedTuple):
    axes: tuple[Axis, ...]  # a scalar has one
    is_hinted: bool = False


def vectors_of(
    entry: Block, ops: Sequence[Op], source: Any, warps: int
) -> dict[Op, tuple[int, int]]:
    """For each such load and store, the axis along which its vectors lie, and their elements."""
    if not any(op.has(hint) for op in ops for hint in _HINTS):
        return {}
    analysis = _Analysis(warps * THREADS_IN_A_WARP)
    divisors = _divisors(tuple(source.signature.values()), source.attrs, ())
    analysis.block(entry, [Facts((Axis(divisor=own),)) for own in divisors])
    return {op: own for op, own in analysis.vectors.items() if own[1] > 1}


def _divisors(types: Any, attributes: Any, path: tuple[int, ...]) -> Iterator[int]:
    """What the launch has promised of each of the IR's parameters."""
    if isinstance(types, tuple):
        for index, own in enumerate(types):
            yield from _divisors(own, attributes, (*path, index))
    elif types.startswith("tensordesc"):
        yield from [1] * (3 + 2 * types.partition("]")[0].count(","))
    elif types != "constexpr":
        yield dict(attributes.get(path) or ()).get("tt.divisibility", 1)


class _Analysis:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._facts: dict[Value, Facts] = {}
        self.vectors: dict[Op, tuple[int, int]] = {}

    def block(self, block: Block, arguments: Sequence[Facts] = ()) -> list[Facts]:
        """What is known of the values that a block hands on."""
        self._facts.update((x, _unknown(x)) for x in block.arguments)
        self._facts.update(zip(block.arguments, arguments, strict=False))
        for op in block.ops:
            operands = [self._facts[x] for x in op.operands]
            results = self._results(op, operands) or [*map(_unknown, op.results)]
            self._facts.update(zip(op.results, (_with_hints(op, x) for x in results), strict=False))
            if op.name in _MASK_AT:
                self._note(op, operands)
        return operands if block.ops and not block.ops[-1].blocks else []

    def _results(self, op: Op, operands: list[Facts]) -> list[Facts]:
        if op.name == "tt.call":
            return self.block(op.blocks[0], operands)
        if op.name == "scf.for":
            (start, _, step), state = operands[:3], operands[3:]
            counter = _common(start, step)
            while (
                after := [*map(_common, state, self.block(op.blocks[0], [counter, *state]))]
            ) != state:
                state = after
            return state
        for block in op.blocks:
            self.block(block)
        axes = _axes(op, *[x.axes for x in operands]) if len(op.results) == 1 else None
        return [Facts(axes, any(x.is_hinted for x in operands))] if axes else []

    def _note(self, op: Op, operands: list[Facts]) -> None:
        type, (pointers, *_), masks = (
            op.operands[0].type,
            operands,
            operands[_MASK_AT[op.name] :][:1],
        )
        axis = max(range(len(pointers.axes)), key=lambda axis: pointers.axes[axis].contiguity)
        own, width = pointers.axes[axis], type.dtype.itemsize
        limits = [
            own.contiguity,
            min(own.divisor, VECTOR_BYTES) // width,
            type.size // self._threads,
        ]
        count = (
            min(limits + [mask.axes[axis].constancy for mask in masks]) if pointers.is_hinted else 1
        )
        if (
            op not in self.vectors or count < self.vectors[op][1]
        ):  # it may be reached in several ways
            self.vectors[op] = axis, count


def _unknown(value: Value) -> Facts:
    return Facts((Axis(),) * max(len(value.type.shape), 1))


def _common(a: Facts, b: Facts) -> Facts:
    pairs = zip(a.axes, b.axes, strict=True)
    return Facts(tuple(Axis(*map(math.gcd, x, y)) for x, y in pairs), a.is_hinted or b.is_hinted)


def _with_hints(op: Op, facts: Facts) -> Facts:
    for name, hint in zip(Axis._fields, _HINTS, strict=True):
        if op.has(hint):
            numbers = op.numbers(hint) * len(facts.axes)  # one number may stand for all axes
            facts = Facts(
                tuple(x._replace(**{name: n}) for x, n in zip(facts.axes, numbers, strict=False)),
                True,
            )
    return facts


def _divisor(number: int) -> int:
    return math.gcd(number, _ANY)


def _of_all(axis: Axis) -> int:
    """What divides every element."""
    return axis.divisor if axis.contiguity == 1 else 1


def _axes(op: Op, a: Any = (), b: Any = (), *_: Any) -> tuple[Axis, ...] | None:
    name, shape = op.name, op.type.shape or (1,)
    constant = op.results[0].constant
    if name == "tt.make_range":
        return (Axis(shape[0], _divisor(op.number("start"))),)
    if getattr(constant, "size", 0) == 1 and constant.dtype.kind in "ib":
        return tuple(Axis(1, _divisor(int(constant.item())), size) for size in shape)
    if name in _KEEPING:
        return a if op.operands[0].type.dtype.kind == op.type.dtype.kind else None
    if name == "tt.splat":
        return tuple(Axis(1, a[0].divisor, size) for size in shape)
    if name == "tt.expand_dims":
        at = op.number("axis")
        return (*a[:at], Axis(divisor=min(map(_of_all, a))), *a[at:])
    if name == "tt.broadcast":
        sizes = zip(a, op.operands[0].type.shape, shape, strict=True)
        return tuple(x if old > 1 else Axis(1, x.divisor, new) for x, old, new in sizes)
    if name == "arith.muli":
        for own, other in zip((a, b), op.operands[::-1], strict=True):
            if other.constant is not None and (other.constant == 1).all():
                return own
    if name in ("arith.addi", "arith.andi", "arith.cmpi", "arith.muli", "tt.addptr"):
        return tuple(_combined(op, x, y) for x, y in zip(a, b, strict=True))
    return None


def _combined(op: Op, a: Axis, b: Axis) -> Axis:
    constancy = math.gcd(a.constancy, b.constancy)
    if op.name == "arith.muli":
        return Axis(1, _divisor(_of_all(a) * _of_all(b)), constancy)
    if op.name == "arith.cmpi" and op.number("predicate") == 2:  # a < b
        return Axis(
            constancy=max(constancy, math.gcd(a.contiguity, a.divisor, b.divisor, b.constancy))
        )
    if op.name in ("arith.andi", "arith.cmpi"):
        return Axis(constancy=constancy)
    scale = op.type.dtype.itemsize if op.name == "tt.addptr" else 1
    contiguity = max(math.gcd(a.contiguity, b.constancy), math.gcd(a.constancy, b.contiguity))
    # Where a run is cut short, a piece starts only at a multiple of its length.
    cuts = [contiguity * scale for own in (a, b) if own.contiguity > contiguity]
    return Axis(contiguity, math.gcd(a.divisor, b.divisor * scale, *cuts), constancy)
