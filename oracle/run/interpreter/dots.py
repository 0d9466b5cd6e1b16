"""Matrix products, with their operands as a GPU's matrix units read them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from triton._C.libtriton import ir
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from oracle.dtypes import DTYPES

from .floats import held, values
from .patching import replaces
from .rounding import nearest_tf32, truncated_tf32

_E2M1 = np.array([sign * x for sign in (1, -1) for x in (0.0, 0.5, 1, 1.5, 2, 3, 4, 6)], np.float32)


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
