"""The forward pass and the feature gradient: a tile of result rows gathers, and is written once."""

from functools import cache
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from optimized._launcher import Launcher

from ._channels import in_units, tile_width
from ._schedule import schedule
from .plan import Plan


class Tile(NamedTuple):
    """`height` result rows by `width` channels, summed over `depth` source channels at a time."""

    height: int
    width: int
    depth: int
    warps: int
    stages: int


@cache
def tile_for(depth: int, width: int, dtype: torch.dtype) -> Tile:
    if dtype == torch.float32:
        return Tile(64, tile_width(width, 64), tile_width(depth, 32), warps=4, stages=5)
    width = tile_width(width, 128)
    return Tile(128, width, tile_width(depth, 32 if width > 64 else 64), warps=4, stages=5)


def gather_multiply(
    source: Tensor, weight: Tensor, plan: Plan, to_inputs: bool, precision: str
) -> Tensor:
    """Y from the features, or with `to_inputs`, dX from the outputs' gradient. All contiguous."""
    rows, depth = plan.inputs if to_inputs else plan.outputs, source.shape[1]
    width = weight.shape[-2 if to_inputs else -1]
    if not (depth and width and plan.pairs.bounds[-1]):
        return source.new_zeros(rows, width)
    tile, result = tile_for(depth, width, source.dtype), source.new_empty(rows, width)
    (depth_units, depth_unit), (width_units, width_unit) = in_units(depth), in_units(width)
    _gather_multiply(
        -(-rows // tile.height) * -(-width // tile.width),
        (source, weight, result, *plan.table(schedule, tile.height)[to_inputs]),
        (rows, depth_units, width_units),
        DEPTH_UNIT=depth_unit, WIDTH_UNIT=width_unit,
        TRANSPOSED=to_inputs, PRECISION=precision, CHUNKS=-(-depth // tile.depth),
        HEIGHT=tile.height, WIDTH=tile.width, DEPTH=tile.depth,
        num_warps=tile.warps, num_stages=tile.stages,
    )  # fmt: skip
    return result


@Launcher
@triton.jit(do_not_specialize=["rows", "depth_units", "width_units"])
def _gather_multiply(
    source: tl.tensor,
    matrices: tl.tensor,
    result: tl.tensor,
    result_rows: tl.tensor,
    starts: tl.tensor,
    taps: tl.tensor,
    sources: tl.tensor,
    rows: tl.tensor,
    depth_units: tl.tensor,
    width_units: tl.tensor,
    DEPTH_UNIT: tl.constexpr,
    WIDTH_UNIT: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    PRECISION: tl.constexpr,
    CHUNKS: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    depth, width = depth_units * DEPTH_UNIT, width_units * WIDTH_UNIT
    across = tl.cdiv(width, WIDTH)
    tile = tl.program_id(0) // across
    col = tl.program_id(0) % across * WIDTH + tl.arange(0, WIDTH)
    first = tl.load(starts + tile)
    turns = (tl.load(starts + tile + 1) - first) * CHUNKS
    taps += first
    sources += first.to(tl.int64) * HEIGHT
    result_rows += tile * HEIGHT
    rows -= tile * HEIGHT

    slot = tl.arange(0, HEIGHT)
    total = tl.zeros((HEIGHT, WIDTH), tl.float32)
    for turn in range(turns):
        _, gathered, matrix = _operands(
            source, matrices, taps, sources, turn, slot, col, depth, width,
            TRANSPOSED, CHUNKS, HEIGHT, DEPTH,
        )  # fmt: skip
        total = tl.dot(gathered, matrix, total, input_precision=PRECISION)

    everything = tl.sum(tl.sum(total, 1))
    if everything == everything:
        _store(result, result_rows, rows, slot, col, width, total)
    else:
        # An empty slot's zeros, times a weight that is not finite, may have made this NaN. So
        # start again and skip those slots, a few rows at a time to need no more registers.
        for top in range(0, tl.minimum(rows, HEIGHT), 16):
            few = top + tl.arange(0, 16)
            part = tl.zeros((16, WIDTH), tl.float32)
            for again in tl.range(turns, num_stages=1):
                is_filled, some, weights = _operands(
                    source, matrices, taps, sources, again, few, col, depth, width,
                    TRANSPOSED, CHUNKS, HEIGHT, DEPTH,
                )  # fmt: skip
                part = tl.where(
                    is_filled, tl.dot(some, weights, part, input_precision=PRECISION), part
                )
            _store(result, result_rows, rows, few, col, width, part)


@triton.jit
def _operands(
    source: tl.tensor,
    matrices: tl.tensor,
    taps: tl.tensor,
    sources: tl.tensor,
    turn: tl.tensor,
    slot: tl.tensor,
    col: tl.tensor,
    depth: tl.tensor,
    width: tl.tensor,
    TRANSPOSED: tl.constexpr,
    CHUNKS: tl.constexpr,
    HEIGHT: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tuple:
    """Which slots are filled, their source rows and the tap's matrix, for one chunk of a step."""
    step, lane = tl.cast(turn // CHUNKS, tl.int64), turn % CHUNKS * DEPTH + tl.arange(0, DEPTH)
    row = tl.load(sources + step * HEIGHT + slot)[:, None]
    is_filled, is_channel = row >= 0, lane < depth
    gathered = tl.load(
        source + row.to(tl.int64) * depth + lane[None, :], is_filled & is_channel[None, :], 0.0
    )
    matrix = matrices + tl.load(taps + step).to(tl.int64) * (depth * width)
    if TRANSPOSED:
        matrix += lane[:, None] + col[None, :] * depth
    else:
        matrix += lane[:, None] * width + col[None, :]
    return is_filled, gathered, tl.load(matrix, is_channel[:, None] & (col < width)[None, :], 0.0)


@triton.jit
def _store(
    result: tl.tensor,
    result_rows: tl.tensor,
    rows: tl.tensor,
    slot: tl.tensor,
    col: tl.tensor,
    width: tl.tensor,
    values: tl.tensor,
) -> None:
    exists = slot < rows
    row = tl.load(result_rows + slot, exists, 0)
    inside = exists[:, None] & (col < width)[None, :]
    tl.store(result + row[:, None] * width + col[None, :], values, inside)
