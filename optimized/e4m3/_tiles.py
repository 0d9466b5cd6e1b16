"""Cutting a matrix into one tile a program, with addresses that hold past 2^31."""

from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl

FEW_TILES = 256


@dataclass(frozen=True)
class Tiling:
    """A kernel's tuned tile: its elements, its greatest width, and the warps that share it.

    Where the tiles are too few to fill the device, latency is what counts, and a kernel with much
    arithmetic does better with `warps_when_few`.
    """

    elements: int
    widest: int
    warps: int
    warps_when_few: int | None = None

    def launch(
        self,
        kernel: Any,
        rows: int,
        cols: int,
        *arguments: Any,
        narrowest: int = 32,
        **constants: Any,
    ) -> None:
        """Run `kernel` over a rows x cols matrix, on the device of its first argument."""
        width = max(self.widest, narrowest)
        while width > narrowest and -cols % width > cols // 8:  # too many idle lanes
            width //= 2
        height = self.elements // width
        across = max(-(-cols // width), 1)
        programs = -(-rows // height) * across
        if programs:
            with torch.cuda.device(arguments[0].get_device()):
                kernel[(programs,)](
                    *arguments,
                    across=across,
                    HEIGHT=height,
                    WIDTH=width,
                    num_warps=(programs <= FEW_TILES and self.warps_when_few) or self.warps,
                    **constants,
                )


@triton.jit
def tile_origin(across: tl.tensor, HEIGHT: tl.constexpr, WIDTH: tl.constexpr) -> tl.tuple:
    """This program's first row and column, as int64. Neighbouring programs share rows."""
    program = tl.program_id(0)
    return (program // across).to(tl.int64) * HEIGHT, (program % across).to(tl.int64) * WIDTH


@triton.jit
def load_tile(
    matrix: tl.tensor,
    strides: tl.tuple,
    row: tl.tensor,
    col: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
) -> tl.tensor:
    """matrix[row, col], with zeros outside the matrix."""
    inside = ((row >= 0) & (row < rows))[:, None] & (col < cols)[None, :]
    where = matrix + row[:, None] * strides[0] + col[None, :] * strides[1]
    return tl.load(where, inside, other=0.0)


@triton.jit
def store_tile(
    matrix: tl.tensor,
    strides: tl.tuple,
    row: tl.tensor,
    col: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    values: tl.tensor,
) -> None:
    """matrix[row, col] = values, leaving out what falls outside the matrix."""
    inside = ((row >= 0) & (row < rows))[:, None] & (col < cols)[None, :]
    where = matrix + row[:, None] * strides[0] + col[None, :] * strides[1]
    tl.store(where, values, inside)
