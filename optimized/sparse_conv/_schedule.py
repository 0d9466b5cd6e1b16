"""The steps that each tile of result rows takes. A step is one tap, and a source row for each.

Rows with like sets of taps share a tile, so that few slots of a step are empty. A row with several
pairs on one tap gives its tile several steps on that tap, so no pair is ever lost.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ._arguments import upload
from .plan import Plan

SIGNATURE_BITS = 56  # which leaves room for carries


@dataclass(frozen=True)
class Schedule:
    rows: Tensor  # [rows]: the result rows, tile after tile
    starts: Tensor  # [tiles + 1]: each tile's first step
    taps: Tensor  # [steps]
    sources: Tensor  # [steps, height]: a source row, or -1


def schedule(plan: Plan, to_inputs: bool, height: int) -> Schedule:
    """For sums into the input rows, or else the output rows. The plan must have some pairs."""
    pairs, device, counts = plan.pairs, plan.device, plan.pairs.counts
    targets, sources, rows = (
        (pairs.input_rows, pairs.output_rows, plan.inputs)
        if to_inputs
        else (pairs.output_rows, pairs.input_rows, plan.outputs)
    )
    each_pair = torch.arange(len(targets), device=device)
    tap = pairs.taps.int()

    signatures = torch.zeros(rows, dtype=torch.int64, device=device)
    signatures.index_add_(0, targets, upload(_bits(counts), device, torch.int64)[tap])
    order = signatures.argsort(stable=True, descending=True)  # so the longest tiles start first
    place = torch.empty_like(order).scatter_(0, order, torch.arange(rows, device=device))[targets]

    taps, tiles = len(counts), -(-rows // height)
    slots = (place // height * taps + tap) * height + place % height
    slots, by_slot = slots.to(torch.int32 if tiles * taps * height < 2**31 else torch.int64).sort(
        stable=True
    )
    earlier = each_pair - torch.searchsorted(slots, slots)  # pairs with the same row and tap
    cell = (slots // height).long()
    depths = signatures.new_zeros(tiles * taps).scatter_reduce_(0, cell, earlier + 1, "amax")
    starts = torch.nn.functional.pad(depths.cumsum(0), (1, 0))
    step, steps = starts[cell] + earlier, int(starts[-1])

    step_sources = sources.new_full((steps, height), -1)
    step_sources[step, slots % height] = sources[by_slot]
    step_taps = sources.new_empty(steps).scatter_(0, step, (cell % taps).int())
    return Schedule(order.int(), starts[::taps].int(), step_taps, step_sources)


def _bits(counts: list[int]) -> list[int]:
    """What each tap adds to a row's signature. Rare taps waste most slots, so they decide first.

    The signature only groups rows, so it does no harm that many taps must share their bits.
    """
    bits = [0] * len(counts)
    for rank, tap in enumerate(sorted(range(len(counts)), key=lambda tap: -counts[tap])):
        bits[tap] = 1 << rank * SIGNATURE_BITS // len(counts)
    return bits
