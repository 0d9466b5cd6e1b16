"""Casts as a GPU does them, and the roundings that NumPy lacks: fused, directed and to integers.

The interpreter holds bfloat16 and FP8 as unsigned integers.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from oracle.model.dtypes import DTYPES, as_bits, float_format

from .faults import unsupported
from .patching import replaces

TO_WHOLE = {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}
_ROOT_BITS = 64  # beyond the operand's own: enough to tell a root from the nearest float64
_HELD_AS_BITS = {
    "bf16": DTYPES["bfloat16"],
    "fp8e4nv": DTYPES["float8_e4m3fn"],
    "fp8e5": DTYPES["float8_e5m2"],
    "fp8e4b8": DTYPES["float8_e4m3fnuz"],
    "fp8e5b16": DTYPES["float8_e5m2fnuz"],
}


def fused_multiply_add(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """x * y + z in float64, such that a cast to the operands' type is the only rounding."""
    if z.dtype == np.float64:
        return np.vectorize(_fused_doubles, [float])(x, y, z)
    # The product is exact, and the sum is rounded to odd.
    product, addend = x.astype(np.float64) * y, z.astype(np.float64)
    total = product + addend
    part = total - product
    lost = (product - (total - part)) + (addend - part)
    is_even = as_bits(np.asarray(total)) % 2 == 0
    nudged = np.nextafter(total, np.copysign(np.inf, lost))
    return np.where(is_even & (np.abs(lost) > 0), nudged, total)


def _fused_doubles(x: float, y: float, z: float) -> float:
    try:
        return float(Fraction(x) * Fraction(y) + Fraction(z))
    except (OverflowError, ValueError):  # not finite
        return x * y + z


def square_root(x: Fraction) -> Fraction:
    scaled = x.numerator * x.denominator << 4 * _ROOT_BITS
    return Fraction(math.isqrt(scaled), x.denominator << 2 * _ROOT_BITS)


def round_directed(
    nearest: np.ndarray, mode: str, exact: Callable[..., Fraction], *operands: np.ndarray
) -> np.ndarray:
    """A result rounded to nearest, moved to its neighbour where `mode` (rz, rd, ru) says so."""
    if mode == "rn":
        return nearest

    def side(rounded: float, *values: Any) -> int:
        try:
            true = exact(*map(Fraction, values))
        except (ArithmeticError, ValueError):  # an infinity or NaN that is no rounding's doing
            return 0
        return (true > rounded) - (true < rounded)

    sides = np.vectorize(side, [int])(*(x.astype(object) for x in (nearest, *operands)))
    wanted = {"ru": 1, "rd": -1, "rz": -np.sign(nearest)}[mode]
    neighbour = np.nextafter(nearest, np.copysign(np.inf, sides).astype(nearest.dtype))
    return np.where((sides == wanted) & (sides != 0), neighbour, nearest)


def to_integer(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """PTX's `cvt.rzi`. It saturates, and NaN gives 0, or the top bit if either type has 64."""
    limits, wide = np.iinfo(dtype), x.astype(np.float64)
    result = np.where(np.isnan(wide), 0, np.maximum(wide, limits.min)).astype(dtype)
    result[wide >= limits.max] = limits.max
    if 8 in (x.itemsize, dtype.itemsize):
        result[np.isnan(wide)] = limits.min or limits.max // 2 + 1
    return result


def truncated_tf32(x: np.ndarray) -> np.ndarray:
    """The matrix units ignore a float32's last 13 bits."""
    return (as_bits(x) & -(2**13)).view(np.float32)


def nearest_tf32(x: np.ndarray) -> np.ndarray:
    """Ties go away from zero."""
    return np.where(np.isnan(x), x, truncated_tf32((as_bits(x) + 2**12).view(np.float32)))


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
