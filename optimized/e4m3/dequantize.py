"""E4M3 codes and scales back to a float matrix."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from optimized._arguments import FLOATS, outputs, require

from ._scales import ScaleLayout, power_of_two, scale_offsets
from ._tiles import Tiling, load_tile, store_tile, tile_origin

TILING = Tiling(elements=2048, widest=2048, warps=4)

SCALE_DTYPES = (torch.uint8, torch.float8_e8m0fnu, torch.float32)


def dequantize_e4m3(
    codes: Tensor,
    scales: Tensor,
    group: int = 32,
    blocked: bool = False,
    dtype: torch.dtype = torch.bfloat16,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Each code times its group's scale in float32, rounded to `dtype`.

    `scales` are E8M0 bytes or float32, laid out as `quantize_e4m3` returns them.
    """
    require("codes", codes, [None, None], [torch.float8_e4m3fn])
    rows, cols = codes.shape
    require("scales", scales, ScaleLayout(rows, cols, group, blocked).shape, SCALE_DTYPES)
    if dtype not in FLOATS:
        raise TypeError(f"dtype must be {' or '.join(map(str, FLOATS))}, not {dtype!r}")
    if scales.dtype == torch.float8_e8m0fnu:
        scales = scales.view(torch.uint8)
    (y,) = outputs({"codes": codes, "scales": scales}, {"y": ((rows, cols), dtype)}, out)
    TILING.launch(
        _dequantize, rows, cols,
        codes, codes.stride(), scales, scales.stride(), y, y.stride(), rows, cols,
        GROUP=group, BLOCKED=bool(blocked), narrowest=group,
    )  # fmt: skip
    return y


@triton.jit(do_not_specialize=["rows"])
def _dequantize(
    codes: tl.tensor,
    code_strides: tl.tuple,
    scales: tl.tensor,
    scale_strides: tl.tuple,
    y: tl.tensor,
    y_strides: tl.tuple,
    rows: tl.tensor,
    cols: tl.tensor,
    across: tl.tensor,
    GROUP: tl.constexpr,
    BLOCKED: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    top, left = tile_origin(across, HEIGHT, WIDTH)
    row, col = top + tl.arange(0, HEIGHT), left + tl.arange(0, WIDTH)
    values = load_tile(codes, code_strides, row, col, rows, cols)
    group = left // GROUP + tl.arange(0, WIDTH // GROUP)
    inside = (row < rows)[:, None] & (group < cols // GROUP)[None, :]
    scale = tl.load(scales + scale_offsets(scale_strides, row, group, BLOCKED), inside, other=0)
    if scales.dtype.element_ty == tl.uint8:
        byte = scale.to(tl.int32)
        # Byte 0 is 2^-127, a subnormal, which has no exponent field to shift into.
        scale = power_of_two(tl.maximum(byte, 1), byte < 255) * tl.where(byte == 0, 0.5, 1.0)
    grouped = tl.reshape(values.to(tl.float32), (HEIGHT, WIDTH // GROUP, GROUP))
    restored = tl.reshape(grouped * scale[:, :, None], (HEIGHT, WIDTH))
    store_tile(y, y_strides, row, col, rows, cols, restored)
