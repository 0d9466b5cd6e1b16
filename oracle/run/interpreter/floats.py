"""Casts, and bfloat16 and FP8, which the interpreter holds as unsigned integers."""

from typing import Any

import numpy as np
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from oracle.dtypes import DTYPES, as_bits, float_format

from .faults import unsupported
from .patching import replaces
from .rounding import to_integer

_HELD_AS_BITS = {
    "bf16": DTYPES["bfloat16"],
    "fp8e4nv": DTYPES["float8_e4m3fn"],
    "fp8e5": DTYPES["float8_e5m2"],
    "fp8e4b8": DTYPES["float8_e4m3fnuz"],
    "fp8e5b16": DTYPES["float8_e5m2fnuz"],
}


def is_packed(handle: Any) -> bool:
    return handle.dtype.scalar.name in _HELD_AS_BITS


def values(handle: Any) -> np.ndarray:
    """The numbers that a handle stands for, in a dtype that NumPy can compute on."""
    if not is_packed(handle):
        return handle.data
    return handle.data.view(_HELD_AS_BITS[handle.dtype.scalar.name]).astype(np.float32)


def held(numbers: np.ndarray, type: Any, toward_zero: bool = False) -> Any:
    """Numbers rounded to a float type. FP8 saturates, as the GPU's conversion does."""
    storage = interpreter._get_np_dtype(type)
    dtype = _HELD_AS_BITS.get(type.name, storage)
    if dtype.itemsize == 1:
        numbers = np.clip(numbers, -float_format(dtype).largest, float_format(dtype).largest)
    rounded = np.array(numbers.astype(dtype))
    if toward_zero:
        as_bits(rounded)[...] -= np.abs(rounded.astype(np.float64)) > np.abs(numbers)
    return TensorHandle(rounded.view(storage), type)


@replaces(InterpreterBuilder)
def cast_impl(original: Any, self: Any, source: Any, type: Any) -> Any:
    numbers, type = values(source), type.scalar
    is_float = numbers.dtype.kind == "f"
    if type.name in _HELD_AS_BITS:
        return held(numbers if is_float else numbers.astype(np.float64), type)
    storage = interpreter._get_np_dtype(type)
    if is_float and storage.kind in "iu":
        # A GPU converts to no fewer than 16 bits, so a cast to 8 saturates there and then wraps.
        numbers = to_integer(numbers, np.dtype(f"{storage.kind}{max(storage.itemsize, 2)}"))
    return TensorHandle(numbers.astype(storage), type)


@replaces(InterpreterBuilder)
def create_fp_to_fp(original: Any, self: Any, source: Any, type: Any, rounding: Any) -> Any:
    if tl.float8e4b15 in (source.dtype.scalar, type.scalar):
        raise unsupported("float8e4b15")
    return held(values(source), type.scalar, rounding == ir.ROUNDING_MODE.RTZ)


@replaces(InterpreterBuilder)
def get_bf16(original: Any, self: Any, value: float) -> Any:
    return held(np.array([value], np.float32), tl.bfloat16)
