"""Loads, stores and atomics."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from triton._C.libtriton import ir

from oracle.model.dtypes import as_bits
from oracle.model.problem import Kind

from .. import budget
from ..faults import fault
from ..ir import Op, Type
from ..memory import Access, AccessKind, Batch
from ..values import Pointers, Rows, rows_where
from .kinds import Builder, Function

PATIENCE = 64  # polls, after which one that has a time limit gives up

UPDATES: dict[str, Any] = {
    **dict.fromkeys(["ADD", "FADD"], np.add),
    **dict.fromkeys(["MAX", "UMAX"], np.fmax),
    **dict.fromkeys(["MIN", "UMIN"], np.fmin),
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
    "XCHG": lambda old, new: new,
    "CAS": lambda old, expected, new: np.where(old == expected, new, old),
}


def is_volatile(op: Op) -> bool:
    """Whether it is a load that looks at memory afresh, as one that polls a flag does."""
    uncached = "cache_modifier = cv", f"cache = {ir.CACHE_MODIFIER.CV.value} "
    return op.name == "tt.load" and (
        op.has("isVolatile") or any(x in op.attributes for x in uncached)
    )


def is_awaited_atomic(op: Op) -> bool:
    """Whether it is an atomic whose result is used, so that what follows may have waited for it."""
    return op.name == "tt.atomic_poll" or (
        op.name.startswith("tt.atomic") and any(x.is_used for x in op.results)
    )


def _begin(
    kind: AccessKind, batch: Batch, op: Op, pointers: Pointers, mask: Any, shape: Sequence[int]
) -> list[Access]:
    """The accesses to a block of this shape. There are two if its rows have two lengths."""
    if mask is not None and (live := np.count_nonzero(mask)) in (0, mask.size):
        if not live:
            return []
        mask = None
    is_same = len(pointers.starts) == 1 and (mask is None or len(mask) == 1)
    shape = (1 if is_same and kind == AccessKind.LOAD else len(batch.programs), *shape)
    is_in_rows = (
        pointers.stride > 0 and kind != AccessKind.ATOMIC and op not in batch.launch.vectors
    )
    if is_in_rows and (groups := _rows_by_length(mask, shape)):
        return [Access(kind, batch, op, pointers, shape, own) for own in groups]
    if mask is not None and mask.shape != shape:
        mask = np.broadcast_to(mask, shape)
    if op in batch.launch.vectors:
        pointers = _in_vectors(
            batch, op, pointers.at(np.broadcast_to(pointers.offsets, shape)), mask
        )
    return [Access(kind, batch, op, pointers, shape, mask)]


def _rows_by_length(mask: Any, shape: tuple[int, ...]) -> list[tuple[Rows, slice]]:
    """The live rows, if each is live from its start, and they have just two lengths."""
    if mask is None:
        return [(slice(None), slice(shape[-1]))]
    if (mask[..., 1:] > mask[..., :-1]).any():
        return []
    lengths = np.where(mask[..., -1], shape[-1], mask.argmin(-1))
    if len(distinct := np.unique(lengths[lengths > 0])) > 2:
        return []
    lengths = np.broadcast_to(lengths, shape[:-1]).reshape(-1)
    return [(rows_where(lengths == length), slice(int(length))) for length in distinct]


def _block(parts: list[tuple[Access, np.ndarray]], other: np.ndarray) -> np.ndarray:
    """A block with what these accesses have read, and `other` in the remaining lanes."""
    (first, values), *_ = parts
    if len(values) == math.prod(first.shape):
        return values.reshape(first.shape).view(other.dtype)
    block = np.empty(first.shape, values.dtype)
    block[...] = as_bits(other)
    for access, values in parts:
        access.place_in(block, values)
    return block.view(other.dtype)


def _in_vectors(batch: Batch, op: Op, pointers: Pointers, mask: Any) -> Pointers:
    """The addresses that a GPU uses, which finds each vector by that of its first element."""
    axis, count = batch.launch.vectors[op]
    offsets = np.moveaxis(pointers.offsets, axis + 1, -1)
    firsts = offsets[..., ::count]
    is_live = True if mask is None else np.moveaxis(mask, axis + 1, -1)[..., ::count]
    if ((firsts % count != 0) & is_live).any():
        why = "tl.multiple_of or tl.max_contiguous made a promise that is false here"
        what = f"has a misaligned address: {why}, so a GPU's {count * pointers.width}-byte access"
        raise fault(Kind.CRASH, op.line or batch.caller, f"{what} would fault")
    joined = (firsts[..., None] + np.arange(count)).reshape(offsets.shape)
    return pointers.at(np.moveaxis(joined, -1, axis + 1))


def _observed(access: Access, action: Function) -> np.ndarray:
    observers = access.batch.launch.observers
    for observer in observers:
        observer.before(access)
    values = action()
    for observer in observers:
        values = observer.after(access, values)
    return values


def read(
    batch: Batch, op: Op, type: Type, pointers: Pointers, mask: Any, other: Any, polls: bool = False
) -> np.ndarray:
    """A masked lane with no `other` gives 0, as in NVIDIA's back end."""
    if other is None:
        other = np.zeros((1,) * (len(type.shape) + 1), type.dtype)
    elif len(other) > 1 and mask is not None:
        mask = np.broadcast_to(mask, (len(other), *mask.shape[1:]))
    accesses = _begin(AccessKind.LOAD, batch, op, pointers, mask, type.shape)
    parts = [(access, _observed(access, access.read)) for access in accesses]
    if polls and parts:
        batch.launch.poll(*parts[0])
    return _block(parts, other) if parts else other


def write(batch: Batch, op: Op, shape: Any, pointers: Pointers, values: Any, mask: Any) -> None:
    for access in _begin(AccessKind.STORE, batch, op, pointers, mask, shape):
        access.values = access.live(as_bits(values))
        _observed(access, partial(access.write, access.values))


def update(
    batch: Batch, op: Op, how: str, type: Type, pointers: Pointers, mask: Any, *operands: np.ndarray
) -> np.ndarray:
    """An atomic operation, which gives what was there before."""
    zero = np.zeros((1,) * (len(type.shape) + 1), type.dtype)
    if not (accesses := _begin(AccessKind.ATOMIC, batch, op, pointers, mask, type.shape)):
        return zero
    (access,), function, width = accesses, UPDATES[how], type.dtype.itemsize
    dtype = {"UMAX": f"u{width}", "UMIN": f"u{width}", "CAS": f"i{width}"}.get(how, type.dtype)
    given = [access.live(x).view(dtype) for x in operands]

    def apply() -> np.ndarray:
        memory, indices = access.memory[0].view(dtype), access.memory[1].offsets
        before = np.zeros(len(indices), dtype)
        if isinstance(function, np.ufunc) and len(access.owners) == 1 and not is_awaited_atomic(op):
            function.at(memory, indices, *given)
        else:
            for lanes in _turns(indices):
                before[lanes] = old = memory[indices[lanes]]
                memory[indices[lanes]] = function(old, *[x[lanes] for x in given])
        return as_bits(before)

    before = _observed(access, apply)
    if is_awaited_atomic(op):
        batch.launch.poll(access, before)
    return _block([(access, before)], zero)


def _turns(indices: np.ndarray) -> list[Any]:
    """Lanes that share an address take turns. These are the lanes of each turn."""
    if len(indices) == 1:
        return [slice(None)]
    order = np.argsort(indices, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(indices[order], indices[order])
    return np.split(order[np.argsort(ranks, kind="stable")], np.cumsum(np.bincount(ranks))[:-1])


def _load(op: Op) -> Function:
    polls = is_volatile(op)
    return lambda batch, pointers, mask=None, other=None: [
        read(batch, op, op.type, pointers, mask, other, polls)
    ]


def _store(op: Op) -> Function:
    shape = op.operands[0].type.shape
    return lambda batch, pointers, values, mask=None: write(
        batch, op, shape, pointers, values, mask
    )


def _atomic(op: Op) -> Function:
    how = ir.ATOMIC_OP(op.number("atomic_rmw_op")).name
    return lambda batch, pointers, values, mask=None: [
        update(batch, op, how, op.type, pointers, mask, values)
    ]


def _compare_and_swap(op: Op) -> Function:
    return lambda batch, pointers, *xs: [update(batch, op, "CAS", op.type, pointers, None, *xs)]


def _atomic_load(op: Op) -> Function:
    def run(batch: Batch, pointers: Pointers, mask: Any = None) -> list[np.ndarray]:
        zero = np.zeros(1, op.type.dtype)
        return [update(batch, op, "CAS", op.type, pointers, mask, zero, zero)]

    return run


def _atomic_store(op: Op) -> Function:
    def run(batch: Batch, pointers: Pointers, values: np.ndarray, mask: Any = None) -> None:
        update(batch, op, "XCHG", op.operands[1].type, pointers, mask, values)

    return run


def _atomic_poll(op: Op) -> Function:
    type = op.operands[1].type

    def run(batch: Batch, pointers: Pointers, wanted: np.ndarray, *limit: Any) -> list[np.ndarray]:
        seen, polls = np.zeros((len(batch.programs), *type.shape), bool), 0
        while not seen.all() and not (limit and polls == PATIENCE):
            budget.step(1, 0)
            seen |= update(batch, op, "CAS", type, pointers, None, wanted, wanted) == wanted
            polls += 1
        return [seen]

    return run


EFFECTS: dict[str, Builder] = {
    "tt.atomic_cas": _compare_and_swap,
    "tt.atomic_load": _atomic_load,
    "tt.atomic_poll": _atomic_poll,
    "tt.atomic_rmw": _atomic,
    "tt.atomic_store": _atomic_store,
    "tt.load": _load,
    "tt.store": _store,
}
