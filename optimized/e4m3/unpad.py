"""Gathering the tokens back out of padded groups."""

import triton
import triton.language as tl
from torch import Tensor

from optimized._arguments import outputs

from ._groups import Padding, load_shifted, staircase
from ._tiles import Tiling, load_tile, store_tile, tile_origin

TILING = Tiling(elements=2048, widest=2048, warps=4)


def unpad(y: Tensor, padding: Padding, starts: Tensor, out: Tensor | None = None) -> Tensor:
    """The tokens of `y`, whose groups begin at the rows `starts`."""
    rows, cols = y.shape
    tokens, ends = padding.tokens, padding.ends
    inputs = {"y": y, "ends": ends, "starts": starts}
    (x,) = outputs(inputs, {"x": ((tokens, cols), y.dtype)}, out)
    TILING.launch(
        _unpad, tokens, cols,
        y, y.stride(), x, x.stride(), ends, ends.stride(0), starts, starts.stride(0),
        tokens, rows, cols, padding.groups, LANES=padding.lanes,
    )  # fmt: skip
    return x


@triton.jit(do_not_specialize=["tokens", "rows", "groups"])
def _unpad(
    y: tl.tensor,
    y_strides: tl.tuple,
    x: tl.tensor,
    x_strides: tl.tuple,
    ends: tl.tensor,
    end_stride: tl.tensor,
    starts: tl.tensor,
    start_stride: tl.tensor,
    tokens: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    groups: tl.tensor,
    across: tl.tensor,
    LANES: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    top, left = tile_origin(across, HEIGHT, WIDTH)
    col = left + tl.arange(0, WIDTH)
    # Each group lies further down than the one before it by that one's padding.
    begin = load_shifted(ends, end_stride, groups, 1, LANES)
    size_before = begin - load_shifted(ends, end_stride, groups, 2, LANES)
    start = load_shifted(starts, start_stride, groups, 0, LANES)
    padded_size_before = start - load_shifted(starts, start_stride, groups, 1, LANES)
    row = staircase(top.to(tl.int32), begin, padded_size_before - size_before, HEIGHT)
    values = load_tile(y, y_strides, row.to(tl.int64), col, rows, cols)
    store_tile(x, x_strides, top + tl.arange(0, HEIGHT), col, tokens, cols, values)
