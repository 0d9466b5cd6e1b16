"""Padding token groups and quantising them, in one pass."""

import triton
import triton.language as tl
from torch import Tensor

from optimized._arguments import FLOATS, outputs, require

from ._groups import Padding, place_rows
from ._scales import CARRY, ScaleLayout, store_quantized
from ._tiles import Tiling, load_tile, tile_origin

TILING = Tiling(elements=2048, widest=2048, warps=2)


def pad_quantize_e4m3(
    x: Tensor,
    ends: Tensor,
    alignment: int = 32,
    group: int = 32,
    rule: str = "rceil",
    blocked: bool = False,
    *,
    out: tuple[Tensor, Tensor, Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`quantize_e4m3` of `pad_token_groups`: (codes, scales, starts, padded_ends)."""
    require("x", x, [None, None], FLOATS)
    tokens, cols = x.shape
    padding = Padding(tokens, ends, alignment)
    layout = ScaleLayout(padding.rows, cols, group, blocked)
    wanted = {**layout.results(rule), **padding.results}
    codes, scales, starts, padded_ends = outputs({"x": x, "ends": ends}, wanted, out)
    TILING.launch(
        _pad_quantize, layout.stored_rows, cols,
        x, x.stride(), codes, codes.stride(), scales, scales.stride(), ends, starts, padded_ends,
        (ends.stride(0), starts.stride(0), padded_ends.stride(0)),
        tokens, padding.rows, cols, padding.groups, CARRY[rule],
        ALIGNMENT=alignment, GROUP=group, BLOCKED=bool(blocked), narrowest=layout.narrowest_tile,
        LANES=padding.lanes,
    )  # fmt: skip
    return codes, scales, starts, padded_ends


@triton.jit(do_not_specialize=["tokens", "rows", "groups", "carry"])
def _pad_quantize(
    x: tl.tensor,
    x_strides: tl.tuple,
    codes: tl.tensor,
    code_strides: tl.tuple,
    scales: tl.tensor,
    scale_strides: tl.tuple,
    ends: tl.tensor,
    starts: tl.tensor,
    padded_ends: tl.tensor,
    offset_strides: tl.tuple,
    tokens: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    groups: tl.tensor,
    carry: tl.tensor,
    across: tl.tensor,
    ALIGNMENT: tl.constexpr,
    LANES: tl.constexpr,
    GROUP: tl.constexpr,
    BLOCKED: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    top, left = tile_origin(across, HEIGHT, WIDTH)
    col = left + tl.arange(0, WIDTH)
    values = load_tile(x, x_strides, top + tl.arange(0, HEIGHT), col, tokens, cols)
    row = place_rows(
        top, tokens, ends, starts, padded_ends, offset_strides, groups, ALIGNMENT, LANES, HEIGHT
    )
    store_quantized(
        values, codes, code_strides, scales, scale_strides, row, left, rows, cols, carry,
        GROUP, BLOCKED, HEIGHT, WIDTH,
    )  # fmt: skip
