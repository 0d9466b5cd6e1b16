"""Loads, stores and atomics."""

from collections.abc import Callable
from typing import Any

import numpy as np
from triton._C.libtriton import interpreter as memory
from triton._C.libtriton import ir
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from . import alignment
from .floats import held, is_packed
from .patching import HAS_BLOCK_POINTERS, replaces

Original = Callable[..., Any]

_REDUCTIONS: dict[str, np.ufunc] = {
    "ADD": np.add,
    "MIN": np.fmin,
    "MAX": np.fmax,
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
}


@replaces(InterpreterBuilder)
def create_masked_load(
    original: Original, self: Any, addresses: Any, mask: Any, *args: Any, **kwargs: Any
) -> Any:
    alignment.check_access(addresses, mask)
    return original(self, addresses, mask, *args, **kwargs)


@replaces(InterpreterBuilder)
def create_masked_store(
    original: Original, self: Any, addresses: Any, values: Any, mask: Any, *args: Any
) -> Any:
    alignment.check_access(addresses, mask)
    return original(self, addresses, values, mask, *args)


def _padded(block: Any, padding: Any, locate: Callable[[], Any]) -> Any:
    """Triton casts NaN to the integer that holds a narrow float, which gives zero."""
    if padding != ir.PADDING_OPTION.PAD_NAN or not is_packed(block):
        return block
    nan = held(np.array(np.nan), block.dtype.scalar)
    return TensorHandle(np.where(locate()[1].data, block.data, nan.data), nan.dtype)


@replaces(InterpreterBuilder)
def create_descriptor_load(original: Original, self: Any, source: Any, at: Any, *rest: Any) -> Any:
    block = original(self, source, at, *rest)
    return _padded(block, source.padding, lambda: source.materialize_pointers(at))


@replaces(InterpreterBuilder, when=HAS_BLOCK_POINTERS)
def create_tensor_pointer_load(
    original: Original, self: Any, source: Any, checked: Any, padding: Any, *rest: Any
) -> Any:
    block = original(self, source, checked, padding, *rest)
    return _padded(block, padding, lambda: source.materialize_pointers(checked))


def _update(builder: Any, op: np.ufunc, address: Any, value: Any, mask: Any) -> Any:
    """An atomic operation. Lanes that share an address take turns."""
    addresses, operands, live = (np.ravel(x.data) for x in (address, value, mask))
    before, waiting = np.zeros_like(operands), np.flatnonzero(live)
    while waiting.size:
        first = np.unique(addresses[waiting], return_index=True)[1]
        turn, waiting = waiting[first], np.delete(waiting, first)
        before[turn] = memory.load(addresses[turn], live[turn], before[turn], before.dtype)
        pair = (TensorHandle(x[turn], value.dtype) for x in (before, operands))
        memory.store(addresses[turn], builder.binary_op(*pair, op).data, live[turn])
    return TensorHandle(before.reshape(value.data.shape), value.dtype.scalar)


@replaces(InterpreterBuilder)
def create_atomic_rmw(
    original: Original, self: Any, op: Any, address: Any, value: Any, mask: Any, *rest: Any
) -> Any:
    if op == ir.ATOMIC_OP.FADD and value.data.itemsize < 4:
        return _update(self, np.add, address, value, mask)
    if op == ir.ATOMIC_OP.XCHG:  # Triton's takes only integers
        bits = TensorHandle(value.data.view(f"u{value.data.itemsize}"), value.dtype)
        before = original(self, op, address, bits, mask, *rest)
        return TensorHandle(before.data.view(value.data.dtype), value.dtype.scalar)
    return original(self, op, address, value, mask, *rest)


@replaces(InterpreterBuilder)
def create_descriptor_reduce(
    _: Any, self: Any, kind: Any, target: Any, value: Any, at: Any
) -> None:
    address, mask = target.materialize_pointers(at)
    _update(self, _REDUCTIONS[kind.name], address, value, mask)
