"""Arithmetic as a GPU does it: on each element, in inline PTX, and in matrix products."""

import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from oracle.model.dtypes import DTYPES

from . import budget
from .faults import unsupported
from .floats import fused_multiply_add, held, is_packed, nearest_tf32, truncated_tf32, values
from .patching import replaces

# Inline PTX can be run if it is one of these instructions, on float32.
_PTX_INSTRUCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "cos.approx": np.cos,
    "cvt.rna.tf32": nearest_tf32,
    "div.full": np.divide,
    "ex2.approx": np.exp2,
    "lg2.approx": np.log2,
    "rcp.approx": np.reciprocal,
    "rsqrt.approx": lambda x: 1 / np.sqrt(x),
    "sin.approx": np.sin,
    "sqrt.approx": np.sqrt,
    "tanh.approx": np.tanh,
}
_PTX_FORM = re.compile(r"\{?([\w.]+?)(\.ftz)?\.f32\$0,\$1(,\$2)?;\}?")  # with no white space
_E2M1 = np.array([sign * x for sign in (1, -1) for x in (0.0, 0.5, 1, 1.5, 2, 3, 4, 6)], np.float32)


@replaces(InterpreterBuilder)
def binary_op(original: Any, self: Any, a: Any, b: Any, op: Callable[..., np.ndarray]) -> Any:
    """Compute by a GPU's rules for narrow floats and integers."""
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
    return held(fused_multiply_add(values(x), values(y), values(z)), z.dtype.scalar)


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


def _flushed(x: np.ndarray) -> np.ndarray:
    return np.where(np.abs(x) < np.finfo(np.float32).tiny, 0 * x, x)


@replaces(InterpreterBuilder)
def create_inline_asm(
    original: Any, self: Any, text: str, _: str, operands: Any, types: Any, pure: bool, pack: int
) -> Any:
    match = _PTX_FORM.fullmatch("".join(text.split()))
    on_float32 = all(type.scalar == tl.float32 for type in (*types, *(x.dtype for x in operands)))
    if not (match and match[1] in _PTX_INSTRUCTIONS and on_float32 and pack == len(types) == 1):
        raise unsupported(f"the inline assembly {' '.join(text.split())[:60]!r}")
    flush = _flushed if match[2] else np.asarray
    inputs = [flush(x.data) for x in operands[: 2 if match[3] else 1]]
    result = held(flush(_PTX_INSTRUCTIONS[match[1]](*inputs)), tl.float32)
    return SimpleNamespace(get_result=lambda index: result)


def _nearest_bf16(x: np.ndarray) -> np.ndarray:
    return x.astype(DTYPES["bfloat16"]).astype(np.float32)


# Precisions that split each float32 into narrower parts: how each part in turn is rounded.
_SPLITS: dict[str, list[Callable[[np.ndarray], np.ndarray]]] = {
    "TF32x3": [nearest_tf32, truncated_tf32],
    "BF16x3": [_nearest_bf16] * 2,
    "BF16x6": [_nearest_bf16] * 3,
}


def _parts(x: np.ndarray, precision: str) -> list[np.ndarray]:
    parts = []
    for rounded in _SPLITS[precision]:
        parts.append(rounded(x))
        x = x - parts[-1]
    return parts


def _float32_product(a: np.ndarray, b: np.ndarray, precision: str) -> np.ndarray:
    """Multiply, with the operands as a GPU's matrix units read them."""
    if precision == "TF32":
        return truncated_tf32(a) @ truncated_tf32(b)
    if precision not in _SPLITS:
        return a @ b
    left, right = _parts(a, precision), _parts(b, precision)
    products = [x @ y for i, x in enumerate(left) for y in right[: len(right) - i]]
    corrections = np.sum(products[1:], 0)  # NaN where an operand is infinite
    return products[0] + np.where(np.isnan(corrections), 0, corrections)


@replaces(InterpreterBuilder)
def create_dot(original: Any, self: Any, a: Any, b: Any, acc: Any, precision: Any, _: Any) -> Any:
    if a.dtype.is_int():  # exact in float64, where NumPy is far quicker
        product = (a.data.astype(float) @ b.data.astype(float)).astype(np.int64)
        return TensorHandle((product + acc.data).astype(acc.data.dtype), acc.dtype.scalar)
    if a.dtype.is_fp32():
        product = _float32_product(a.data, b.data, precision.name)
    else:
        product = np.matmul(values(a), values(b), dtype=float if a.dtype.is_fp64() else np.float32)
    return held(product + acc.data, acc.dtype.scalar)


def _scaled(x: np.ndarray, scale: Any, format: Any, packed_along_k: bool) -> np.ndarray:
    """An operand whose last axis is K. A byte of E2M1 holds two values, the low bits first."""
    if format == ir.ScaleDotElemTypeTY.E2M1:
        axis = -1 if packed_along_k else -2
        shape = list(x.shape)
        shape[axis] *= 2
        x = _E2M1[np.stack([x & 15, x >> 4], axis).reshape(shape)]
    if scale is None:
        return x.astype(np.float32)
    is_exponent = scale.dtype.is_int()
    factors = scale.data.view(DTYPES["float8_e8m0fnu"]) if is_exponent else values(scale)
    return x * factors.astype(np.float32).repeat(x.shape[-1] // factors.shape[-1], -1)


@replaces(InterpreterBuilder)
def create_dot_scaled(original: Any, self: Any, *arguments: Any) -> Any:
    a, a_scale, a_format, b, b_scale, b_format, _, a_along_k, b_along_k, acc = arguments
    left = _scaled(values(a), a_scale, a_format, a_along_k)
    right = _scaled(values(b).mT, b_scale, b_format, b_along_k)
    return held(left @ right.mT + acc.data, acc.dtype.scalar)
