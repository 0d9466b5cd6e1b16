"""bfloat16 and FP8. The interpreter holds them as unsigned integers, and computes on those."""

from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, ReduceOps, ScanOps, TensorHandle

from oracle.dtypes import DTYPES, as_bits, float_format

from ..messages import Stop
from .patching import replaces

_HELD_AS_BITS = {
    "bf16": DTYPES["bfloat16"],
    "fp8e4nv": DTYPES["float8_e4m3fn"],
    "fp8e5": DTYPES["float8_e5m2"],
    "fp8e4b8": DTYPES["float8_e4m3fnuz"],
    "fp8e5b16": DTYPES["float8_e5m2fnuz"],
}


def _is_packed(handle: Any) -> bool:
    # A comparison's result carries its operands' type, but holds booleans.
    return handle.data.dtype.kind == "u" and handle.dtype.scalar.name in _HELD_AS_BITS


def _values(handle: Any) -> np.ndarray:
    if not _is_packed(handle):
        return handle.data
    return handle.data.view(_HELD_AS_BITS[handle.dtype.scalar.name]).astype(np.float32)


def _widened(handle: Any) -> Any:
    return TensorHandle(_values(handle), tl.float32) if _is_packed(handle) else handle


def _held(values: np.ndarray, type: Any, toward_zero: bool = False) -> Any:
    """Values rounded to a float type. FP8 saturates, as the GPU's conversion does."""
    if type.name == "fp8e4b15":
        raise Stop("unsupported", "the corrected interpreter does not model float8e4b15")
    storage = interpreter._get_np_dtype(type)
    dtype = _HELD_AS_BITS.get(type.name, storage)
    if dtype.itemsize == 1:
        values = np.clip(values, -float_format(dtype).largest, float_format(dtype).largest)
    rounded = np.array(values.astype(dtype))
    if toward_zero:
        as_bits(rounded)[...] -= np.abs(rounded.astype(np.float64)) > np.abs(values)
    return TensorHandle(rounded.view(storage), type)


@replaces(InterpreterBuilder)
def cast_impl(original: Callable[..., Any], self: Any, source: Any, type: Any) -> Any:
    if type.scalar.name in _HELD_AS_BITS:
        values = _values(source)
        return _held(values if values.dtype.kind == "f" else values.astype(np.float64), type.scalar)
    return original(self, _widened(source), type)


@replaces(InterpreterBuilder)
def create_fp_to_fp(original: Any, self: Any, source: Any, type: Any, rounding: Any) -> Any:
    return _held(_values(source), type.scalar, rounding == interpreter._ir.ROUNDING_MODE.RTZ)


@replaces(InterpreterBuilder)
def get_bf16(original: Any, self: Any, value: float) -> Any:
    return _held(np.array([value], np.float32), tl.bfloat16)


@replaces(InterpreterBuilder)
def binary_op(original: Callable[..., Any], self: Any, a: Any, b: Any, op: np.ufunc) -> Any:
    if not _is_packed(a):
        return original(self, a, b, op)
    result = op(_values(a), _values(b))
    return TensorHandle(result, tl.int1) if result.dtype == bool else _held(result, a.dtype.scalar)


@replaces(InterpreterBuilder)
def unary_op(original: Callable[..., Any], self: Any, x: Any, op: np.ufunc) -> Any:
    return _held(op(_values(x)), x.dtype.scalar) if _is_packed(x) else original(self, x, op)


@replaces(InterpreterBuilder)
def create_minnumf(original: Any, self: Any, a: Any, b: Any) -> Any:
    return self.binary_op(a, b, np.fmin)


@replaces(InterpreterBuilder)
def create_maxnumf(original: Any, self: Any, a: Any, b: Any) -> Any:
    return self.binary_op(a, b, np.fmax)


@replaces(InterpreterBuilder)
def create_clampf(original: Any, self: Any, x: Any, low: Any, high: Any, nan_rule: Any) -> Any:
    keeps_nan = nan_rule != interpreter._ir.PROPAGATE_NAN.NONE
    larger, smaller = (np.maximum, np.minimum) if keeps_nan else (np.fmax, np.fmin)
    return self.binary_op(self.binary_op(x, low, larger), high, smaller)


@replaces(InterpreterBuilder)
def create_fma(original: Callable[..., Any], self: Any, x: Any, y: Any, z: Any) -> Any:
    """One rounding. The product is exact in float64, and the sum is rounded to odd there."""
    if z.data.dtype == np.float64:
        return original(self, x, y, z)
    product, addend = _values(x).astype(np.float64) * _values(y), _values(z).astype(np.float64)
    total = product + addend
    part = total - product
    lost = (product - (total - part)) + (addend - part)
    is_even = as_bits(np.asarray(total)) % 2 == 0
    nudged = np.nextafter(total, np.copysign(np.inf, lost))
    return _held(np.where(is_even & (np.abs(lost) > 0), nudged, total), z.dtype.scalar)


@replaces(InterpreterBuilder)
def create_dot(original: Callable[..., Any], self: Any, a: Any, b: Any, *rest: Any) -> Any:
    return original(self, _widened(a), _widened(b), *rest)


@replaces(InterpreterBuilder)
def create_atomic_rmw(
    original: Callable[..., Any],
    self: Any,
    op: Any,
    address: Any,
    value: Any,
    mask: Any,
    *rest: Any,
) -> Any:
    if not _is_packed(value) or op != interpreter._ir.ATOMIC_OP.FADD:
        return original(self, op, address, value, mask, *rest)
    # One lane at a time, since several may share an address.
    addresses, values, live = np.broadcast_arrays(address.data, value.data, mask.data)
    before, one = np.zeros_like(values), np.ones(1, bool)
    for lane in map(tuple, np.argwhere(live)):
        place = np.array([addresses[lane]])
        old = interpreter._interpreter.load(place, one, np.zeros(1, values.dtype), values.dtype)
        new = self.create_fadd(*(TensorHandle(x, value.dtype) for x in (old, values[lane][None])))
        interpreter._interpreter.store(place, new.data, one)
        before[lane] = old[0]
    return TensorHandle(before, value.dtype.scalar)


def _in_float32(original: Callable[..., Any], self: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    """A reduction or scan, which the interpreter would run on the bits."""
    x = x[0] if isinstance(x, tuple) else x
    if not _is_packed(x.handle):
        return original(self, x, *args, **kwargs)

    def narrowed(y: Any) -> Any:
        if isinstance(y, list | tuple):
            return type(y)(map(narrowed, y))
        if y.dtype != tl.float32:  # indices
            return y
        return self.to_tensor(
            _held(y.handle.data, x.dtype).data.reshape([*map(int, y.shape)]), x.dtype
        )

    return narrowed(original(self, self.to_tensor(_values(x.handle), tl.float32), *args, **kwargs))


for _owner, _name in (
    (ReduceOps, "sum"),
    (ReduceOps, "min_max"),
    (ScanOps, "cumsum"),
    (ScanOps, "cumprod"),
):
    replaces(_owner, _name)(_in_float32)
