"""Operations on each element, with a GPU's rules for narrow floats, NaN and integers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from . import budget
from .floats import held, is_packed, values
from .patching import replaces
from .rounding import fused


@replaces(InterpreterBuilder)
def binary_op(original: Any, self: Any, a: Any, b: Any, op: Callable[..., np.ndarray]) -> Any:
    budget.step()
    if a.data.dtype == bool and op in (np.add, np.subtract):  # of integers of one bit
        op = np.bitwise_xor
    packed = is_packed(a)
    result = op(values(a), values(b)) if packed else op(a.data, b.data)
    if result.dtype == bool:
        return TensorHandle(result, tl.int1)
    if packed:
        return held(result, a.dtype.scalar)
    return TensorHandle(result.astype(a.data.dtype, copy=False), a.dtype.scalar)


@replaces(InterpreterBuilder)
def unary_op(original: Callable[..., Any], self: Any, x: Any, op: np.ufunc) -> Any:
    return held(op(values(x)), x.dtype.scalar) if is_packed(x) else original(self, x, op)


@replaces(InterpreterBuilder)
def create_erf(original: Any, self: Any, x: Any) -> Any:
    return self.unary_op(x, scipy.special.erf)


@replaces(InterpreterBuilder)
def create_minnumf(original: Any, self: Any, a: Any, b: Any) -> Any:
    return self.binary_op(a, b, np.fmin)


@replaces(InterpreterBuilder)
def create_maxnumf(original: Any, self: Any, a: Any, b: Any) -> Any:
    return self.binary_op(a, b, np.fmax)


@replaces(InterpreterBuilder)
def create_clampf(original: Any, self: Any, x: Any, low: Any, high: Any, nan_rule: Any) -> Any:
    keeps_nan = nan_rule != ir.PROPAGATE_NAN.NONE
    larger, smaller = (np.maximum, np.minimum) if keeps_nan else (np.fmax, np.fmin)
    return self.binary_op(self.binary_op(x, low, larger), high, smaller)


@replaces(InterpreterBuilder)
def create_fma(original: Any, self: Any, x: Any, y: Any, z: Any) -> Any:
    return held(fused(values(x), values(y), values(z)), z.dtype.scalar)


@replaces(InterpreterBuilder)
def create_ashr(original: Any, self: Any, a: Any, b: Any) -> Any:
    signed = f"i{a.data.itemsize}"
    return self.binary_op(a, b, lambda x, y: x.view(signed) >> y.view(signed))


@replaces(InterpreterBuilder)
def create_umulhi(original: Any, self: Any, a: Any, b: Any) -> Any:
    size = a.data.itemsize
    x, y = (h.data.view(f"u{size}").astype(object if size == 8 else np.uint64) for h in (a, b))
    high = (x * y >> 8 * size).astype(f"u{size}")
    return TensorHandle(high.view(a.data.dtype), a.dtype.scalar)


@replaces(InterpreterBuilder)
def create_histogram(original: Any, self: Any, x: Any, bins: int, mask: Any) -> Any:
    counted = (x.data >= 0) & (x.data < bins) & (True if mask is None else mask.data)
    counts = np.bincount(x.data[counted].astype(np.intp), minlength=bins)
    return TensorHandle(counts.astype(np.int32), tl.int32)


@replaces(InterpreterBuilder)
def create_gather(original: Callable[..., Any], self: Any, x: Any, indices: Any, axis: int) -> Any:
    """An index out of range gives some value on a GPU, which a right kernel then discards."""
    wrapped = indices.data.astype(np.intp) % x.data.shape[axis]
    return original(self, x, TensorHandle(wrapped, tl.int64), axis)
