"""Token groups: where each token goes once every group is padded to the alignment."""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from optimized._arguments import Shape, require

MOST_GROUPS = 1024
NO_EDGE = tl.constexpr(2**31 - 1)


@dataclass(frozen=True)
class Padding:
    """The padding of `tokens` rows in the groups that `ends` marks."""

    tokens: int
    ends: Tensor
    alignment: int

    def __post_init__(self) -> None:
        require("ends", self.ends, [None], [torch.int32])
        if not 1 <= self.groups <= MOST_GROUPS:
            raise ValueError(f"there must be 1 to {MOST_GROUPS} groups, not {self.groups}")
        if not isinstance(self.alignment, int) or self.alignment < 1:
            raise ValueError(f"alignment must be a positive integer, not {self.alignment!r}")
        if self.tokens < 0:
            raise ValueError(f"tokens must be 0 or more, not {self.tokens!r}")
        if self.rows > 2**31 - 256:  # leaves room for the last tile's idle rows
            raise ValueError(f"{self.rows} padded rows are more than int32 offsets can count")

    @property
    def groups(self) -> int:
        return self.ends.shape[0]

    @property
    def rows(self) -> int:
        """Enough rows for any `ends`, so that the host need not read them."""
        return self.alignment * (-(-self.tokens // self.alignment) + self.groups)

    @property
    def results(self) -> dict[str, tuple[Shape, torch.dtype]]:
        return dict.fromkeys(("starts", "padded_ends"), ((self.groups,), torch.int32))

    @property
    def lanes(self) -> int:
        return max(1 << (self.groups - 1).bit_length(), 32)


@triton.jit
def load_shifted(
    offsets: tl.tensor, stride: tl.tensor, groups: tl.tensor, BY: tl.constexpr, LANES: tl.constexpr
) -> tl.tensor:
    """offsets[group - BY] for every group, with 0 past either end and in the spare lanes."""
    group = tl.arange(0, LANES).to(tl.int64)
    live = (group >= BY) & (group < groups + min(BY, 0))
    return tl.load(offsets + (group - BY) * stride, live, other=0)


@triton.jit
def staircase(
    first: tl.tensor, edges: tl.tensor, steps: tl.tensor, HEIGHT: tl.constexpr
) -> tl.tensor:
    """i + sum(steps[edges <= i]) for HEIGHT values of i from `first`.

    Few tiles hold an edge, so this sums once for the tile, then visits any edges inside it.
    """
    index = first + tl.arange(0, HEIGHT)
    result = index + tl.sum(tl.where(edges <= first, steps, 0))
    edge = tl.min(tl.where(edges > first, edges, NO_EDGE))
    while edge < first + HEIGHT:  # at most HEIGHT turns: `edge` only grows
        result += tl.where(index >= edge, tl.sum(tl.where(edges == edge, steps, 0)), 0)
        edge = tl.min(tl.where(edges > edge, edges, NO_EDGE))
    return result


@triton.jit
def place_rows(
    top: tl.tensor,
    tokens: tl.tensor,
    ends: tl.tensor,
    starts: tl.tensor,
    padded_ends: tl.tensor,
    strides: tl.tuple,
    groups: tl.tensor,
    ALIGNMENT: tl.constexpr,
    LANES: tl.constexpr,
    HEIGHT: tl.constexpr,
) -> tl.tensor:
    """The padded rows for HEIGHT slots from `top`.

    With an ALIGNMENT, the last program also stores the offsets. With None, `starts` are given.

    The first `tokens` slots are the tokens and the rest are the rows of padding, in order. A
    token moves down by the padding before it, and a row of padding by the tokens before it. So
    a program can fetch its tokens before it knows where they go, and no row is written twice.
    Bad `ends` give arbitrary rows, which the caller's store must mask.
    """
    first = top.to(tl.int32)
    begin = load_shifted(ends, strides[0], groups, 1, LANES)
    end = load_shifted(ends, strides[0], groups, 0, LANES)
    size = end - begin
    if ALIGNMENT is None:
        next_start = load_shifted(starts, strides[1], groups, -1, LANES)
        padded_size = next_start - load_shifted(starts, strides[1], groups, 0, LANES)
        gap = tl.where(tl.arange(0, LANES) < groups - 1, padded_size - size, 0)
    else:
        gap = (ALIGNMENT - size % ALIGNMENT) % ALIGNMENT
    row = staircase(first, end, gap, HEIGHT)

    if first + HEIGHT > tokens:
        gaps_before = tl.cumsum(gap, axis=0) - gap
        blank_row = staircase(first - tokens, gaps_before, size, HEIGHT)
        row = tl.where(first + tl.arange(0, HEIGHT) < tokens, row, blank_row)
        if ALIGNMENT is not None and tl.program_id(0) == tl.num_programs(0) - 1:
            group = tl.arange(0, LANES).to(tl.int64)
            tl.store(starts + group * strides[1], begin + gaps_before, group < groups)
            tl.store(padded_ends + group * strides[2], end + gaps_before + gap, group < groups)
    return row.to(tl.int64)
