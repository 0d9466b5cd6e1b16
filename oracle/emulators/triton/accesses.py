"""Loads, stores and atomics, and false promises of their alignment.

`tl.multiple_of` lets the compiler use vector loads, which fault on a GPU if the promise is false.
The interpreter loads one element at a time, so it would never notice.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton._C.libtriton import interpreter as memory
from triton._C.libtriton import ir
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from oracle.model.problem import Kind, Stop

from .floats import held, is_packed
from .patching import HAS_BLOCK_POINTERS, replaces

VECTOR_BYTES = 16
_false_promise: tuple[int, bool] | None = None  # in this launch, and whether it was in bytes
Original = Callable[..., Any]
_REDUCTIONS: dict[str, np.ufunc] = {
    "ADD": np.add,
    "MIN": np.fmin,
    "MAX": np.fmax,
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
}


def forget_promises() -> None:
    global _false_promise
    _false_promise = None


def multiple_of(x: Any, values: Any, **ignored: Any) -> Any:
    """The promise is about the first of each run of consecutive values."""
    global _false_promise
    multiple = int(values[-1] if isinstance(values, list | tuple | tl.tuple) else values)
    if isinstance(x, tl.tensor) and multiple > 1:
        is_address = x.dtype.is_ptr()
        step = _width(x.handle) if is_address else 1
        if (x.handle.data[_run_starts(x.handle.data, step)] % multiple).any():
            _false_promise = multiple, is_address
    return x


def _require_aligned(addresses: Any, mask: Any) -> None:
    if _false_promise is None or addresses.data.shape[-1:] in ((), (1,)):
        return
    (multiple, in_bytes), width = _false_promise, _width(addresses)
    vector = min(VECTOR_BYTES, multiple if in_bytes else multiple * width)
    starts = _run_starts(addresses.data, width)
    live = np.broadcast_to(mask.data, starts.shape)
    leads_a_run = starts[..., :-1] & ~starts[..., 1:] & live[..., :-1] & live[..., 1:]
    if (addresses.data[..., :-1][leads_a_run] % vector).any():
        raise Stop(
            Kind.CRASH,
            f"misaligned address: tl.multiple_of promised a multiple of {multiple}, which is "
            f"false here, so a GPU's {vector}-byte access would fault",
        )


def _run_starts(values: np.ndarray, step: int) -> np.ndarray:
    starts = np.ones(values.shape, bool)
    if values.ndim:
        starts[..., 1:] = values[..., 1:] != values[..., :-1] + step
    return starts


def _width(addresses: Any) -> int:
    return max(addresses.get_element_ty().primitive_bitwidth // 8, 1)


@replaces(InterpreterBuilder)
def create_masked_load(
    original: Original, self: Any, addresses: Any, mask: Any, *args: Any, **kwargs: Any
) -> Any:
    _require_aligned(addresses, mask)
    return original(self, addresses, mask, *args, **kwargs)


@replaces(InterpreterBuilder)
def create_masked_store(
    original: Original, self: Any, addresses: Any, values: Any, mask: Any, *args: Any
) -> Any:
    _require_aligned(addresses, mask)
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
