"""Matrix products, with their operands as a GPU's matrix units read them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from triton._C.libtriton import ir

from oracle.model.dtypes import DTYPES, is_float

from ..ir import Op, Value
from ..values import whole
from .floats import nearest_tf32, rounded, truncated_tf32, widened
from .kinds import Builder, Function

_E2M1 = np.array([sign * x for sign in (1, -1) for x in (0.0, 0.5, 1, 1.5, 2, 3, 4, 6)], np.float32)
_IN_BYTES = {"E4M3": DTYPES["float8_e4m3fn"], "E5M2": DTYPES["float8_e5m2"]}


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
    for rounding in _SPLITS[precision]:
        parts.append(rounding(x))
        x = x - parts[-1]
    return parts


def _float32_product(a: np.ndarray, b: np.ndarray, precision: str) -> np.ndarray:
    if precision == "TF32":
        return truncated_tf32(a) @ truncated_tf32(b)
    if precision == "IEEE":
        return a @ b
    left, right = _parts(a, precision), _parts(b, precision)
    products = [x @ y for i, x in enumerate(left) for y in right[: len(right) - i]]
    corrections = np.sum(products[1:], 0)  # NaN where an operand is infinite
    return products[0] + np.where(np.isnan(corrections), 0, corrections)


def _matrices(x: np.ndarray, operand: Value) -> np.ndarray:
    """In one layout always, on which the order of a product's sums depends."""
    wide = widened(x) if is_float(x.dtype) else x.astype(np.float64)  # exact, and far quicker
    return np.ascontiguousarray(whole(wide, operand.type.shape))


def _dot(op: Op) -> Function:
    precision, dtype = ir.INPUT_PRECISION(op.number("inputPrecision")).name, op.type.dtype
    is_float32 = op.operands[0].type.dtype == np.float32

    def run(a: np.ndarray, b: np.ndarray, total: np.ndarray) -> np.ndarray:
        a, b = _matrices(a, op.operands[0]), _matrices(b, op.operands[1])
        product = _float32_product(a, b, precision) if is_float32 else a @ b
        if is_float(dtype):
            return rounded(product + widened(total), dtype)
        return (product.astype(np.int64) + total).astype(dtype)

    return run


def _scaled(x: np.ndarray, scale: Any, format: str, is_packed_along_k: bool) -> np.ndarray:
    """An operand whose last axis is K. A byte of E2M1 holds two values, the low bits first."""
    if format == "E2M1":
        axis = -1 if is_packed_along_k else -2
        shape = list(x.shape)
        shape[axis] *= 2
        x = _E2M1[np.stack([x & 15, x >> 4 & 15], axis).reshape(shape)]
    x = (x if is_float(x.dtype) else x.view(_IN_BYTES[format])).astype(np.float32)
    if scale is None:
        return x
    factors = scale if is_float(scale.dtype) else scale.view(DTYPES["float8_e8m0fnu"])
    return x * factors.astype(np.float32).repeat(x.shape[-1] // factors.shape[-1], -1)


def _dot_scaled(op: Op) -> Function:
    formats = [ir.ScaleDotElemTypeTY(op.number(f"{x}_elem_type")).name for x in "ab"]

    def run(*operands: np.ndarray) -> np.ndarray:
        given = (whole(x, own.type.shape) for x, own in zip(operands, op.operands, strict=True))
        a, b, total, *scales = [
            next(given) if n else None for n in op.numbers("operandSegmentSizes")
        ]
        assert a is not None and b is not None
        left = _scaled(a, scales[0], formats[0], op.has("lhs_k_pack"))
        right = _scaled(b.mT, scales[1], formats[1], op.has("rhs_k_pack"))
        return rounded(left @ right.mT + total, op.type.dtype)

    return run


PURE: dict[str, Builder] = {"tt.dot": _dot, "tt.dot_scaled": _dot_scaled}
