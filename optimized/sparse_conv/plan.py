"""All the work that depends on a rulebook alone."""

import math
import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor

from optimized._arguments import common_device, require

from ._arguments import INDICES, PerAxis, per_axis

T = TypeVar("T")


@dataclass(frozen=True)
class Pairs:
    """A rulebook's live pairs, sorted by tap. Tap k's run from bounds[k] up to bounds[k + 1]."""

    input_rows: Tensor
    taps: Tensor
    output_rows: Tensor
    bounds: list[int]

    @property
    def counts(self) -> list[int]:
        return [end - start for start, end in pairwise(self.bounds)]


class Plan:
    """A checked rulebook, for any layers with this window and `inputs` rows to share.

    Pairs may repeat, and come in any order within a group. The tables that a kernel wants are made
    on its first call, which waits for the device. Later calls never do.
    """

    def __init__(
        self, sorted_indices: Tensor, offsets: Tensor, inputs: int, window: PerAxis
    ) -> None:
        require("sorted_indices", sorted_indices, [None], INDICES)
        require("offsets", offsets, [None], INDICES)
        self.device = common_device({"sorted_indices": sorted_indices, "offsets": offsets})
        self.inputs, self.outputs = operator.index(inputs), len(offsets) - 1
        self.window = per_axis("window", window, 1)
        if self.outputs < 0:
            raise ValueError("offsets is empty, but needs one entry more than there are outputs")
        if self.inputs < 0 or max(self.inputs, len(offsets), len(sorted_indices)) >= 2**31:
            raise ValueError("inputs, outputs and entries must each number from 0 to 2^31 - 1")
        self.pairs = _read(sorted_indices, offsets, self.inputs, math.prod(self.window))
        self._tables: dict[Hashable, Any] = {}

    def table(self, make: Callable[..., T], *options: Hashable) -> T:
        """`make(plan, *options)`, worked out once."""
        key = make, options
        if key not in self._tables:
            self._tables[key] = make(self, *options)
        return self._tables[key]


def _read(sorted_indices: Tensor, offsets: Tensor, inputs: int, taps: int) -> Pairs:
    start, end = _live_range(offsets, len(sorted_indices))
    codes, device = sorted_indices[start:end], offsets.device
    if start == end:
        none = codes.new_empty(0, dtype=torch.int32)
        return Pairs(none, none, none, [0] * (taps + 1))
    narrow = torch.int16 if taps < 2**15 else torch.int32  # which sorts in fewer passes
    tap, order = (codes % taps).to(narrow).sort(stable=True)
    bounds = torch.searchsorted(tap, torch.arange(taps + 1, dtype=narrow, device=device))
    least, most, *listed = torch.cat([torch.stack(codes.aminmax()), bounds]).tolist()
    if least < 0 or most >= inputs * taps:
        code = least if least < 0 else most
        raise ValueError(
            f"sorted_indices[{start + int((codes == code).nonzero()[0])}] is {code}, but a live "
            f"code must be from 0 to below {inputs} inputs * {taps} taps"
        )
    input_rows = (codes // taps).int().index_select(0, order)
    ends = offsets[1:].long().contiguous()
    groups = torch.searchsorted(ends, order.add_(start), right=True, out_int32=True)
    return Pairs(input_rows, tap, groups, listed)


def _live_range(offsets: Tensor, entries: int) -> tuple[int, int]:
    falls = offsets[1:] < offsets[:-1]
    start, end, is_unsorted = torch.cat([offsets[:1], offsets[-1:], falls.any()[None]]).tolist()
    if is_unsorted:
        row = int(falls.nonzero()[0])
        before, after = offsets[row : row + 2].tolist()
        raise ValueError(f"offsets must never fall, but go from {before} to {after} at row {row}")
    if start < 0 or end > entries:
        raise ValueError(
            f"offsets run from {start} to {end}, outside the {entries} entries of sorted_indices"
        )
    return start, end
