"""E4M3 quantisation, clamped SwiGLU and token-group padding."""

from importlib import import_module
from typing import Any

import numpy as np

import oracle
from oracle import Array, Derived, Dim, Offsets, OneOf, Size
from reference import e4m3 as reference

FLOATS = ["bfloat16", "float16", "float32"]
NON_FINITE = ["nan", "inf", "-inf"]
ANY_VALUE = [*NON_FINITE, "extreme"]

GROUP = OneOf(32, 128)
BLOCKED = OneOf(False, True)
RULE = OneOf("rceil", "floor", "ceil", "even", "float32")
SCALING = {"group": GROUP, "rule": RULE, "blocked": BLOCKED}
ALIGNMENT = OneOf(32, 1, 6, 16)
ENDS = Offsets("groups", total="tokens")
UNPADDED = Array("tokens cols", FLOATS, specials=ANY_VALUE)

ROWS = {"rows": Dim(min=0, independent=True)}
TOKENS = {"tokens": Dim(min=0), "groups": Dim(max=1024)}

# The last of each list is past 2^31 elements.
MATRICES: list[dict[str, Any]] = [
    {"rows": 64, "cols": 7168},
    {"rows": 16384, "cols": 7168},
    {"rows": 131072, "cols": 2048, "blocked": True},
    {"rows": 524416, "cols": 4096, "blocked": True},
]
TOKEN_GROUPS = [
    {"tokens": 64, "cols": 7168, "groups": 8},
    {"tokens": 16384, "cols": 7168, "groups": 8},
    {"tokens": 131072, "cols": 2048, "groups": 256},
    {"tokens": 4096, "cols": 128, "groups": 1024},
    {"tokens": 32800, "cols": 65536, "groups": 32},
]


def kernels() -> Any:
    """Import the kernels late, so that listing the suite needs neither torch nor Triton."""
    return import_module("optimized.e4m3")


def triton_subject(op: oracle.Op, *out: str) -> Any:
    """A subject that writes to the buffers named in `out`, in any layout, or has autograd."""
    layouts = dict.fromkeys(out, "any") or None
    return op.subject(
        framework="torch", name="triton", requires=["triton"], out=out, layouts=layouts
    )


swiglu_qdq = oracle.op(
    inputs={
        "gate": Array("rows cols", FLOATS, specials=NON_FINITE),
        "up": Array("rows cols", dtype_of="gate", specials=NON_FINITE),
        "weight": Array("rows", specials=NON_FINITE),
        "limit": OneOf(10.0, 0.3),
    },
    dims={**ROWS, "cols": Dim(min=0, multiple_of=32)},
    examples=[
        {"rows": 64, "cols": 2048},
        {"rows": 16384, "cols": 2048},
        {"rows": 32768, "cols": 4096},
        {"rows": 524320, "cols": 4096},
    ],
)(reference.swiglu_qdq)


@triton_subject(swiglu_qdq, "y")
def _swiglu_qdq(*inputs: Any, y: Any) -> None:
    kernels().swiglu_qdq(*inputs, out=y)


quantize_e4m3 = oracle.op(
    inputs={"x": Array("rows cols", FLOATS, specials=ANY_VALUE), **SCALING},
    dims={**ROWS, "cols": Dim(min=0, multiple_of="group")},
    examples=[{"rows": 16384, "cols": 7168, "group": 128, "rule": "float32"}, *MATRICES],
)(reference.quantize_e4m3)


@triton_subject(quantize_e4m3, "codes", "scales")
def _quantize(*inputs: Any, codes: Any, scales: Any) -> None:
    kernels().quantize_e4m3(*inputs, out=(codes, scales))


def scale_shape(rows: int, cols: int, group: int, blocked: bool) -> tuple[int, ...]:
    return (-(-rows // 128), -(-cols // (4 * group)), 512) if blocked else (rows, cols // group)


dequantize_e4m3 = oracle.op(
    inputs={
        "codes": Array("rows cols", ["float8_e4m3fn"], specials=["nan", "extreme"]),
        "scales": Array(scale_shape, ["uint8", "float32"], specials=ANY_VALUE),
        "group": GROUP,
        "blocked": BLOCKED,
        "dtype": OneOf(*FLOATS),
    },
    dims={**ROWS, "cols": Dim(min=0, multiple_of="group")},
    examples=[{"rows": 16384, "cols": 7168, "group": 128, "scales": "float32"}, *MATRICES],
)(reference.dequantize_e4m3)


@triton_subject(dequantize_e4m3, "y")
def _dequantize(codes: Any, scales: Any, group: int, blocked: bool, dtype: str, y: Any) -> None:
    kernels().dequantize_e4m3(codes, scales, group, blocked, y.dtype, out=y)


pad_token_groups = oracle.op(
    inputs={"x": UNPADDED, "ends": ENDS, "alignment": ALIGNMENT},
    dims={**TOKENS, "cols": Dim(min=0, independent=True)},
    examples=TOKEN_GROUPS,
    grad=["x"],
)(reference.pad_token_groups)


@triton_subject(pad_token_groups)
def _pad(*inputs: Any) -> Any:
    return kernels().pad_token_groups(*inputs)


def padded_starts(rng: np.random.Generator, dims: Any, ends: np.ndarray) -> np.ndarray:
    sizes = -(-np.diff(ends, prepend=0) // dims.alignment) * dims.alignment
    return (np.cumsum(sizes) - sizes).astype(np.int32)


unpad_token_groups = oracle.op(
    inputs={
        "y": Array("alignment*(cdiv(tokens,alignment)+groups) cols", FLOATS, specials=ANY_VALUE),
        "ends": ENDS,
        "starts": Derived("groups", padded_starts),
        "tokens": Size("tokens"),
        "alignment": ALIGNMENT,
    },
    dims={**TOKENS, "cols": Dim(min=0, independent=True)},
    examples=TOKEN_GROUPS,
    grad=["y"],
)(reference.unpad_token_groups)


@triton_subject(unpad_token_groups)
def _unpad(*inputs: Any) -> Any:
    return kernels().unpad_token_groups(*inputs)


pad_quantize_e4m3 = oracle.op(
    inputs={"x": UNPADDED, "ends": ENDS, "alignment": ALIGNMENT, **SCALING},
    dims={**TOKENS, "cols": Dim(min=0, multiple_of="group", independent=True)},
    examples=[{**TOKEN_GROUPS[1], "alignment": 128, "blocked": True}, *TOKEN_GROUPS],
)(reference.pad_quantize_e4m3)


@triton_subject(pad_quantize_e4m3, "codes", "scales", "starts", "padded_ends")
def _pad_quantize(*inputs: Any, codes: Any, scales: Any, starts: Any, padded_ends: Any) -> None:
    kernels().pad_quantize_e4m3(*inputs, out=(codes, scales, starts, padded_ends))
