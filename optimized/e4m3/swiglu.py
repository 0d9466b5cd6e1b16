"""Clamped SwiGLU and E4M3 quantise-dequantise, in one pass."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from optimized._arguments import FLOATS, outputs, require

from ._scales import CARRY, INFINITY_BITS, largest_magnitude_bits, power_of_two, scale_byte
from ._tiles import Tiling, load_tile, store_tile, tile_origin

TILING = Tiling(elements=2048, widest=2048, warps=2, warps_when_few=8)

LOG2_E = tl.constexpr(1.4426950408889634)  # exp2 is one instruction; tl.exp adds three
RCEIL = tl.constexpr(CARRY["rceil"])
LEAST_AMAX_BITS = tl.constexpr(0x38D1B717)  # 1e-4


def swiglu_qdq(
    gate: Tensor,
    up: Tensor,
    weight: Tensor | None = None,
    limit: float = 10.0,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """weight * silu(gate) * up with both clamped, rounded to bfloat16 and then through E4M3.

    `gate` and `up` are [rows, cols], with cols a multiple of 32, and are first rounded to
    bfloat16. `weight` is float32 [rows]; None is a weight of 1. The result is bfloat16, and has
    no gradient. A NaN makes its own group of 32 NaN.
    """
    require("gate", gate, [None, None], FLOATS)
    require("up", up, gate.shape, [gate.dtype])
    rows, cols = gate.shape
    if cols % 32:
        raise ValueError(f"the width, {cols}, must be a multiple of 32")
    if not isinstance(limit, int | float) or not limit > 0:
        raise ValueError(f"limit must be a positive number, not {limit!r}")
    inputs = {"gate": gate, "up": up}
    if weight is not None:
        require("weight", weight, [rows], [torch.float32])
        inputs["weight"] = weight
    (y,) = outputs(inputs, {"y": ((rows, cols), torch.bfloat16)}, out)
    TILING.launch(
        _swiglu_qdq, rows, cols,
        gate, gate.stride(), up, up.stride(), weight, 0 if weight is None else weight.stride(0),
        y, y.stride(), rows, cols, float(limit),
    )  # fmt: skip
    return y


@triton.jit(do_not_specialize=["rows"])
def _swiglu_qdq(
    gate: tl.tensor,
    gate_strides: tl.tuple,
    up: tl.tensor,
    up_strides: tl.tuple,
    weight: tl.tensor,
    weight_stride: tl.tensor,
    y: tl.tensor,
    y_strides: tl.tuple,
    rows: tl.tensor,
    cols: tl.tensor,
    limit: tl.tensor,
    across: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    top, left = tile_origin(across, HEIGHT, WIDTH)
    row, col = top + tl.arange(0, HEIGHT), left + tl.arange(0, WIDTH)
    g = load_tile(gate, gate_strides, row, col, rows, cols)
    u = load_tile(up, up_strides, row, col, rows, cols)
    route = 1.0
    if weight is not None:
        route = tl.load(weight + row * weight_stride, row < rows, other=0.0)[:, None]

    g = tl.minimum(g.to(tl.bfloat16).to(tl.float32), limit, tl.PropagateNan.ALL)
    u = tl.clamp(u.to(tl.bfloat16).to(tl.float32), -limit, limit, tl.PropagateNan.ALL)
    hidden = (route * (g / (1.0 + tl.exp2(g * -LOG2_E)) * u)).to(tl.bfloat16).to(tl.float32)

    grouped = tl.reshape(hidden, (HEIGHT, WIDTH // 32, 32))
    largest = tl.maximum(largest_magnitude_bits(grouped), LEAST_AMAX_BITS)
    finite = largest < INFINITY_BITS
    byte = scale_byte(largest, RCEIL)
    codes = (grouped * power_of_two(254 - byte, finite)[:, :, None]).to(tl.float8e4nv)
    restored = codes.to(tl.float32) * power_of_two(byte, finite)[:, :, None]
    store_tile(y, y_strides, row, col, rows, cols, tl.reshape(restored, (HEIGHT, WIDTH)))
