"""Padding token groups: one pass that copies the tokens and zeroes only the rows between."""

import triton
import triton.language as tl
from torch import Tensor

from optimized._arguments import outputs

from ._groups import Padding, place_rows
from ._tiles import Tiling, load_tile, store_tile, tile_origin

TILING = Tiling(elements=2048, widest=2048, warps=4)


def pad(
    x: Tensor, padding: Padding, out: tuple[Tensor, Tensor, Tensor] | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Padded `x`, and each group's padded start and end."""
    wanted = {"y": ((padding.rows, x.shape[1]), x.dtype), **padding.results}
    y, starts, padded_ends = outputs({"x": x, "ends": padding.ends}, wanted, out)
    _launch(x, y, padding, starts, padded_ends, padding.alignment)
    return y, starts, padded_ends


def pad_to(x: Tensor, padding: Padding, starts: Tensor, rows: int) -> Tensor:
    """`rows` rows of zeros, with each group of `x` at its given start: the adjoint of unpad."""
    y = x.new_empty(rows, x.shape[1])
    _launch(x, y, padding, starts, starts, None)
    return y


def _launch(
    x: Tensor,
    y: Tensor,
    padding: Padding,
    starts: Tensor,
    padded_ends: Tensor,
    alignment: int | None,
) -> None:
    (rows, cols), ends = y.shape, padding.ends
    TILING.launch(
        _pad, rows, cols,
        x, x.stride(), y, y.stride(), ends, starts, padded_ends,
        (ends.stride(0), starts.stride(0), padded_ends.stride(0)),
        padding.tokens, rows, cols, padding.groups, ALIGNMENT=alignment, LANES=padding.lanes,
    )  # fmt: skip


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
