"""Whether a value is one that an element may have, and both in words."""

import numpy as np

from oracle.model.dtypes import as_bits, bit_width, float_format, is_float

from .choices import members_of
from .interval import Interval, Value


def overflowed(allowed: Interval) -> np.ndarray:
    """Where the reference itself may overflow or divide by zero. Any sign of that passes there."""
    return (allowed.low < allowed.high) & np.isinf(allowed.magnitude)


def admits(allowed: Value, got: np.ndarray, signed_zeros: bool = False) -> np.ndarray:
    """Which elements of `got` are allowed. Any NaN stands for any other."""
    if isinstance(allowed, np.ndarray) and not is_float(got.dtype):
        return allowed == got
    if isinstance(allowed, np.ndarray) and signed_zeros:
        return (as_bits(allowed) == as_bits(got)) | np.isnan(allowed) & np.isnan(got)
    interval, values = Interval.of(allowed), got.astype(np.float64)
    if (inside := interval.contains(values)).all():
        return inside
    largest = float_format(got.dtype).largest if is_float(got.dtype) else np.inf
    overflows = overflowed(interval) & ~(np.abs(values) < largest)
    return inside | interval.nan & np.isnan(values) | overflows


def allowed_text(allowed: Interval, at: tuple[int, ...], dtype: np.dtype) -> str:
    low, high = (np.asarray(end)[at] for end in (allowed.low, allowed.high))
    text = number_text(low, dtype) + (f" .. {number_text(high, dtype)}" if low < high else "")
    if low < high and len(members := members_of(allowed)[at] or ()) > 1:
        listed = sorted(members)
        text = " or ".join(map(str, listed)) if len(listed) <= 8 else f"{len(listed)} of {text}"
    if np.broadcast_to(allowed.nan, allowed.low.shape)[at] and not np.isnan(low):
        text += ", or nan"
    return text


def number_text(value: float, dtype: np.dtype) -> str:
    return f"{value:.{17 if bit_width(dtype) == 64 else 9 if is_float(dtype) else 12}g}"
