"""Casts as a GPU does them, and the roundings that NumPy lacks: fused, directed and to integers."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from oracle.model.dtypes import as_bits, float_format

TO_WHOLE = {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}
_LEAST_EXPONENT = np.finfo(np.float32).minexp
_ROOT_BITS = 64  # beyond the operand's own: enough to tell a root from the nearest float64


def widened(x: np.ndarray) -> np.ndarray:
    """Floats in a dtype on which NumPy computes quickly, and with one rounding."""
    return x if x.itemsize >= 4 else x.astype(np.float32)


def rounded(numbers: np.ndarray, dtype: np.dtype, toward_zero: bool = False) -> np.ndarray:
    """Numbers in a float type. FP8 saturates, as the GPU's conversion does."""
    if dtype.itemsize == 1:
        numbers = np.clip(numbers, -float_format(dtype).largest, float_format(dtype).largest)
    result = numbers.astype(dtype, copy=toward_zero)
    if toward_zero:
        as_bits(result)[...] -= np.abs(result.astype(np.float64)) > np.abs(numbers)
    return result


def fused_multiply_add(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """x * y + z with one rounding, to the operands' type."""
    if z.dtype == np.float64:
        return np.vectorize(_fused_doubles, [float])(x, y, z)
    if z.itemsize < 4:  # NumPy would go through float32 with a rounding of its own
        total = _fused_to_odd(x, y, z)
        return _to_odd(nearest := total.astype(np.float32), total - nearest).astype(z.dtype)
    total = np.multiply(x, y, dtype=np.float64) + z
    result = total.astype(np.float32)
    # A second rounding does harm only where the first has made a tie, which ends in zeros.
    may_tie = (as_bits(total).astype(np.int32) << 4 == 0) & (np.abs(result - total) > 0)
    if may_tie.any():
        result[may_tie] = _fused_to_odd(*(own[may_tie] for own in np.broadcast_arrays(x, y, z)))
    return result


def _fused_to_odd(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    product, addend = x.astype(np.float64) * y, z.astype(np.float64)  # the product is exact
    total = product + addend
    part = total - product
    return _to_odd(total, (product - (total - part)) + (addend - part))


def _to_odd(nearest: np.ndarray, lost: np.ndarray) -> np.ndarray:
    """Give an inexact result an odd last bit, so that a cast to a narrower type rounds but once."""
    nudged = np.nextafter(nearest, np.copysign(np.inf, lost).astype(nearest.dtype))
    return np.where((as_bits(nearest) % 2 == 0) & (np.abs(lost) > 0), nudged, nearest)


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


def exp2(x: np.ndarray) -> np.ndarray:
    """In float32, the GPU's instruction gives 0 in place of a subnormal."""
    if x.dtype != np.float32 or x.min() >= _LEAST_EXPONENT:
        return np.exp2(x)
    return np.exp2(np.maximum(x, _LEAST_EXPONENT)) * (x >= _LEAST_EXPONENT)
