"""The weight gradient: each tap's pairs are dealt out to slices, whose sums are then added up."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from optimized._launcher import Launcher

from ._arguments import upload
from ._channels import in_units, tile_width
from .plan import Plan

LEAST_TURNS = 4  # in a slice: fewer would not pay for writing its sum
ADDED_AT_ONCE = 8, 512  # slices, and elements of each


class Tile(NamedTuple):
    """`height` by `width` channels, summed over `pairs` at a time. `resident` fit on one SM."""

    height: int
    width: int
    pairs: int
    warps: int
    stages: int
    resident: int


@cache
def tile_for(height: int, width: int, dtype: torch.dtype) -> Tile:
    if dtype == torch.float32:
        return Tile(tile_width(height, 64), tile_width(width, 64), 32, 4, stages=5, resident=4)
    height, width = tile_width(height, 128), tile_width(width, 128)
    if height * width > 64 * 64:
        return Tile(height, width, 64, warps=8 if width > 64 else 4, stages=5, resident=2)
    return Tile(height, width, 128, warps=4, stages=5, resident=2)


def weight_grad(features: Tensor, grad_out: Tensor, plan: Plan, precision: str) -> Tensor:
    """Both are contiguous."""
    shape, pairs = (*plan.window, features.shape[1], grad_out.shape[1]), plan.pairs
    area = shape[-2] * shape[-1]
    if not (area and pairs.bounds[-1]):
        return features.new_zeros(shape)
    # A Hopper matrix unit takes 64 rows and any few columns, so the wider side goes on the left.
    is_swapped = shape[-1] > shape[-2]
    sides = [(features, pairs.input_rows), (grad_out, pairs.output_rows)]
    (left, left_rows), (right, right_rows) = sides[::-1] if is_swapped else sides
    height, width = left.shape[1], right.shape[1]
    tile = tile_for(height, width, features.dtype)
    tiles = -(-height // tile.height) * -(-width // tile.width)
    room = max(_processors(features.get_device()) * tile.resident // tiles, 1)
    slices, firsts = plan.table(_slices, room, tile.pairs)
    count, taps = slices.shape[0], len(pairs.bounds) - 1

    sums = features.new_empty(count * area, dtype=torch.float32)
    (height_units, height_unit), (width_units, width_unit) = in_units(height), in_units(width)
    _outer_products(
        count * tiles,
        (left, left_rows, right, right_rows, slices, sums),
        (height_units, width_units),
        HEIGHT_UNIT=height_unit, WIDTH_UNIT=width_unit, SWAPPED=is_swapped, PRECISION=precision,
        HEIGHT=tile.height, WIDTH=tile.width, PAIRS=tile.pairs,
        num_warps=tile.warps, num_stages=tile.stages,
    )  # fmt: skip
    result, (units, unit), (few, block) = features.new_empty(shape), in_units(area), ADDED_AT_ONCE
    _add_slices(
        -(-taps * area // block), (sums, firsts, result), (taps, units),
        UNIT=unit, SLICES=few, BLOCK=block,
    )  # fmt: skip
    return result


@cache
def _processors(device: int) -> int:
    """With no GPU, work is dealt as an H100 deals it."""
    if device < 0 or triton.knobs.runtime.interpret:
        return 132
    return torch.cuda.get_device_properties(device).multi_processor_count


def _slices(plan: Plan, room: int, pairs: int) -> tuple[Tensor, Tensor]:
    """Each slice's (start, end, stride) among the pairs, and each tap's first slice.

    Slices are equally long, and all run at once if `room` allows. A tap's slices take turns along
    its pairs, so all sweep the rows together, and a row that one has fetched is still in the cache.
    """
    bounds = np.array(plan.pairs.bounds)
    turns = -(-np.diff(bounds) // pairs)
    used = int(np.count_nonzero(turns))  # each of which may round its share up
    longest = max(-(-turns.sum() // max(room - used, (room + 1) // 2)), LEAST_TURNS)
    shares = -(-turns // longest)
    firsts, tap = np.append(0, shares.cumsum()), np.arange(len(shares)).repeat(shares)
    starts = bounds[tap] + (np.arange(len(tap)) - firsts[tap]) * pairs
    slices = np.column_stack([starts, bounds[tap + 1], shares[tap] * pairs])
    return upload(slices, plan.device), upload(firsts, plan.device)


@Launcher
@triton.jit(do_not_specialize=["height_units", "width_units"])
def _outer_products(
    left: tl.tensor,
    left_rows: tl.tensor,
    right: tl.tensor,
    right_rows: tl.tensor,
    slices: tl.tensor,
    sums: tl.tensor,
    height_units: tl.tensor,
    width_units: tl.tensor,
    HEIGHT_UNIT: tl.constexpr,
    WIDTH_UNIT: tl.constexpr,
    SWAPPED: tl.constexpr,
    PRECISION: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    PAIRS: tl.constexpr,
) -> None:
    height, width = height_units * HEIGHT_UNIT, width_units * WIDTH_UNIT
    across = tl.cdiv(width, WIDTH)
    tiles = tl.cdiv(height, HEIGHT) * across
    own, tile = tl.program_id(0) // tiles, tl.program_id(0) % tiles
    line = tile // across * HEIGHT + tl.arange(0, HEIGHT)
    col = tile % across * WIDTH + tl.arange(0, WIDTH)
    entry = slices + 3 * own
    start, end, stride = tl.load(entry), tl.load(entry + 1), tl.load(entry + 2)
    turns = (end - start - 1) // stride + 1
    tl.assume(turns > 0)  # a loop that may be skipped makes ptxas serialise the matrix unit

    total = tl.zeros((HEIGHT, WIDTH), tl.float32)
    for turn in range(turns):
        first = start + turn * stride
        exists = tl.arange(0, PAIRS) < end - first
        a = _gathered(left, left_rows + first, exists, line, height, PAIRS)
        b = _gathered(right, right_rows + first, exists, col, width, PAIRS)
        total = tl.dot(tl.trans(a), b, total, input_precision=PRECISION)

    sums += own.to(tl.int64) * (height * width)
    if SWAPPED:
        sums += line[:, None] + col[None, :] * height
    else:
        sums += line[:, None] * width + col[None, :]
    tl.store(sums, total, (line < height)[:, None] & (col < width)[None, :])


@triton.jit
def _gathered(
    matrix: tl.tensor,
    rows: tl.tensor,
    exists: tl.tensor,
    col: tl.tensor,
    cols: tl.tensor,
    PAIRS: tl.constexpr,
) -> tl.tensor:
    row = tl.load(rows + tl.arange(0, PAIRS), exists, 0).to(tl.int64)
    inside = exists[:, None] & (col < cols)[None, :]
    return tl.load(matrix + row[:, None] * cols + col[None, :], inside, 0.0)


@Launcher
@triton.jit(do_not_specialize=["taps", "area_units"])
def _add_slices(
    sums: tl.tensor,
    firsts: tl.tensor,
    result: tl.tensor,
    taps: tl.tensor,
    area_units: tl.tensor,
    UNIT: tl.constexpr,
    SLICES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The result is seen as rows of one unit, each of which lies within one tap."""
    unit = tl.program_id(0).to(tl.int64) * (BLOCK // UNIT) + tl.arange(0, BLOCK // UNIT)
    tap, lane = unit // area_units, tl.arange(0, UNIT)
    exists = tap < taps
    first = tl.load(firsts + tap, exists, 0)
    count = tl.load(firsts + tap + 1, exists, 0) - first
    place = unit + (first - tap) * area_units

    total = tl.zeros((SLICES, BLOCK // UNIT, UNIT), tl.float32)
    for start in range(0, tl.max(count), SLICES):
        index = start + tl.arange(0, SLICES)[:, None]
        units = place[None, :] + index.to(tl.int64) * area_units
        total += tl.load(
            sums + units[:, :, None] * UNIT + lane, (index < count[None, :])[:, :, None], 0.0
        )
    tl.store(result + unit[:, None] * UNIT + lane, tl.sum(total, 0), exists[:, None])
