"""Padding token groups: one pass that copies the tokens and zeroes only the rows between."""

import triton
import triton.language as tl
from torch import Tensor

from optimized._arguments import outputs

from ._groups import Padding, place_rows
from ._tiles import Tiling, load_tile, store_tile, tile_origin

TILING = Tiling(elements=2048, widest=2048, warps=4)


def pad(
    x: Tensor, padding: Padding, rows: int, out: tuple[Tensor, Tensor, Tensor] | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """The first `rows` rows of padded `x`, and each group's padded start and end."""
    tokens, cols = x.shape
    ends = padding.ends
    wanted = {"y": ((rows, cols), x.dtype), **padding.results}
    y, starts, padded_ends = outputs({"x": x, "ends": ends}, wanted, out)
    TILING.launch(
        _pad, max(rows, padding.rows), cols,
        x, x.stride(), y, y.stride(), ends, starts, padded_ends,
        (ends.stride(0), starts.stride(0), padded_ends.stride(0)),
        tokens, rows, cols, padding.groups, ALIGNMENT=padding.alignment, LANES=padding.lanes,
    )  # fmt: skip
    return y, starts, padded_ends


@triton.jit(do_not_specialize=["tokens", "rows", "groups"])
def _pad(
    x: tl.tensor,
    x_strides: tl.tuple,
    y: tl.tensor,
    y_strides: tl.tuple,
    ends: tl.tensor,
    starts: tl.tensor,
    padded_ends: tl.tensor,
    offset_strides: tl.tuple,
    tokens: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    groups: tl.tensor,
    across: tl.tensor,
    ALIGNMENT: tl.constexpr,
    LANES: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    top, left = tile_origin(across, HEIGHT, WIDTH)
    col = left + tl.arange(0, WIDTH)
    values = load_tile(x, x_strides, top + tl.arange(0, HEIGHT), col, tokens, cols)
    row = place_rows(
        top, tokens, ends, starts, padded_ends, offset_strides, groups, ALIGNMENT, LANES, HEIGHT
    )
    store_tile(y, y_strides, row, col, rows, cols, values)
