"""Group quantisation to E4M3 codes and scales."""

import triton
import triton.language as tl
from torch import Tensor

from optimized._arguments import FLOATS, outputs, require

from ._scales import CARRY, ScaleLayout, store_quantized
from ._tiles import Tiling, load_tile, tile_origin

TILING = Tiling(elements=2048, widest=2048, warps=2)


def quantize_e4m3(
    x: Tensor,
    group: int = 32,
    rule: str = "rceil",
    blocked: bool = False,
    *,
    out: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Quantise [rows, cols] to (codes, scales), with a scale for each `group` columns.

    `rule` is "floor", "ceil", "even" or "rceil" for E8M0 scales, as uint8, or "float32". Scales
    are [rows, cols / group], or if `blocked` in 128 x 4 blocks, [ceil(rows / 128),
    ceil(cols / group / 4), 512]. A group that holds NaN or infinity gets a NaN scale and codes.
    """
    require("x", x, [None, None], FLOATS)
    rows, cols = x.shape
    layout = ScaleLayout(rows, cols, group, blocked)
    codes, scales = outputs({"x": x}, layout.results(rule), out)
    TILING.launch(
        _quantize, layout.stored_rows, cols,
        x, x.stride(), codes, codes.stride(), scales, scales.stride(), rows, cols, CARRY[rule],
        GROUP=group, BLOCKED=bool(blocked), narrowest=layout.narrowest_tile,
    )  # fmt: skip
    return codes, scales


@triton.jit(do_not_specialize=["rows", "carry"])
def _quantize(
    x: tl.tensor,
    x_strides: tl.tuple,
    codes: tl.tensor,
    code_strides: tl.tuple,
    scales: tl.tensor,
    scale_strides: tl.tuple,
    rows: tl.tensor,
    cols: tl.tensor,
    carry: tl.tensor,
    across: tl.tensor,
    GROUP: tl.constexpr,
    BLOCKED: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    top, left = tile_origin(across, HEIGHT, WIDTH)
    row = top + tl.arange(0, HEIGHT)
    values = load_tile(x, x_strides, row, left + tl.arange(0, WIDTH), rows, cols)
    store_quantized(
        values, codes, code_strides, scales, scale_strides, row, left, rows, cols, carry,
        GROUP, BLOCKED, HEIGHT, WIDTH,
    )  # fmt: skip
