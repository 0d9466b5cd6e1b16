"""The steps that each tile of result rows takes. A step is one tap, and a source row for each.

Rows with like sets of taps share a tile, so that few slots of a step are empty. A row with several
pairs on one tap gives its tile several steps on that tap, so no pair is ever lost.

Launches are most of the cost, so both directions are worked out as one. Its rows are the outputs,
padded to whole tiles, and then the inputs. Its entries are the pairs, once for each direction.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from optimized._launcher import Launcher

from ._arguments import upload
from .plan import Pairs, Plan

BLOCK = 1024
SIGNATURE_BITS = 62  # and the next one keeps the outputs ahead of the inputs


class Schedule(NamedTuple):
    rows: Tensor  # [rows]: the result rows, tile after tile
    starts: Tensor  # [tiles + 1]: each tile's first step
    taps: Tensor  # [steps]
    sources: Tensor  # [steps, height]: a source row, or -1


def schedule(plan: Plan, height: int) -> tuple[Schedule, Schedule]:
    """For sums into the output rows, and into the input rows. The plan must have some pairs."""
    pairs, device = plan.pairs, plan.device
    count, taps, output_tiles = pairs.bounds[-1], len(pairs.bounds) - 1, -(-plan.outputs // height)
    split = output_tiles * height
    rows, cells = split + plan.inputs, (output_tiles - (-plan.inputs // height)) * taps
    entries, programs = (pairs.output_rows, pairs.input_rows, pairs.taps), -(-2 * count // BLOCK)

    signatures = torch.zeros(rows, dtype=torch.int64, device=device)
    signatures[:split].fill_(1 << SIGNATURE_BITS)
    bits, may_repeat = upload(_bits(pairs.counts), device, torch.int64), pairs.taps.new_zeros(1)
    _sign(programs, (*entries, bits, signatures, may_repeat), (count, split), BLOCK=BLOCK)
    order = signatures.argsort(stable=True, descending=True)  # so the longest tiles start first
    places = signatures.scatter_(0, order, torch.arange(rows, device=device))
    repeats = _repeats(pairs) if may_repeat.item() else pairs.input_rows.new_empty(0)

    tensors, numbers = (*entries, places, repeats), (count, split, len(repeats), taps)
    starts = repeats.new_zeros(cells + 1)
    _count_steps(programs, (*tensors, starts), numbers, HEIGHT=height, BLOCK=BLOCK)
    steps = int(starts.cumsum_(0)[-1])
    tables = repeats.new_empty(steps), repeats.new_full((steps, height), -1)
    _fill_steps(programs, (*tensors, starts, *tables), numbers, HEIGHT=height, BLOCK=BLOCK)
    starts = starts[::taps]
    return (
        Schedule(order[:split], starts[: output_tiles + 1].contiguous(), *tables),
        Schedule(order[split:].sub_(split), starts[output_tiles:].clone(), *tables),
    )


def _bits(counts: list[int]) -> list[int]:
    """Each tap's bit in a row's signature. Rare taps waste most slots, so they decide first.

    The signature only groups rows, so it does no harm that many taps must share their bits.
    """
    bits = [0] * len(counts)
    for rank, tap in enumerate(sorted(range(len(counts)), key=lambda tap: -counts[tap])):
        bits[tap] = 1 << rank * SIGNATURE_BITS // len(counts)
    return bits


def _repeats(pairs: Pairs) -> Tensor:
    """For each entry, how many earlier ones have its row and tap."""
    taps, found = pairs.taps.long() << 31, []
    for rows in pairs.output_rows, pairs.input_rows:
        keys, order = (taps + rows).sort(stable=True)
        earlier = torch.arange(len(keys), device=keys.device) - torch.searchsorted(keys, keys)
        found.append(torch.empty_like(rows).scatter_(0, order, earlier.int()))
    return torch.cat(found)


@triton.jit
def _entries(
    outputs: tl.tensor,
    inputs: tl.tensor,
    taps: tl.tensor,
    count: tl.tensor,
    split: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tuple:
    """This program's entries: their numbers, which of them exist, their rows, taps and sources."""
    entry = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    to_inputs = entry >= count
    pair = tl.where(to_inputs, entry - count, entry)
    exists = pair < count
    output, source = tl.load(outputs + pair, exists, 0), tl.load(inputs + pair, exists, 0)
    row = tl.where(to_inputs, source.to(tl.int64) + split, output)
    return entry, exists, row, tl.load(taps + pair, exists, 0), tl.where(to_inputs, output, source)


@Launcher
@triton.jit(do_not_specialize=["count", "split"])
def _sign(
    outputs: tl.tensor,
    inputs: tl.tensor,
    taps: tl.tensor,
    bits: tl.tensor,
    signatures: tl.tensor,
    may_repeat: tl.tensor,
    count: tl.tensor,
    split: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    _, exists, row, tap, _ = _entries(outputs, inputs, taps, count, split, BLOCK)
    bit = tl.load(bits + tap)
    before = tl.atomic_or(signatures + row, bit, exists, sem="relaxed")
    tl.store(may_repeat, 1, tl.max((exists & (before & bit != 0)).to(tl.int32)) > 0)


@Launcher
@triton.jit(do_not_specialize=["count", "split", "known", "tap_count"])
def _count_steps(
    outputs: tl.tensor,
    inputs: tl.tensor,
    taps: tl.tensor,
    places: tl.tensor,
    repeats: tl.tensor,
    starts: tl.tensor,
    count: tl.tensor,
    split: tl.tensor,
    known: tl.tensor,
    tap_count: tl.tensor,
    HEIGHT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Each (tile, tap)'s steps go one place on, so that a running sum gives its first."""
    entry, exists, row, tap, _ = _entries(outputs, inputs, taps, count, split, BLOCK)
    cell = tl.load(places + row, exists, 0) // HEIGHT * tap_count + tap
    steps = tl.load(repeats + entry, entry < known, 0) + 1
    tl.atomic_max(starts + cell + 1, steps, exists, sem="relaxed")


@Launcher
@triton.jit(do_not_specialize=["count", "split", "known", "tap_count"])
def _fill_steps(
    outputs: tl.tensor,
    inputs: tl.tensor,
    taps: tl.tensor,
    places: tl.tensor,
    repeats: tl.tensor,
    starts: tl.tensor,
    step_taps: tl.tensor,
    step_sources: tl.tensor,
    count: tl.tensor,
    split: tl.tensor,
    known: tl.tensor,
    tap_count: tl.tensor,
    HEIGHT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    entry, exists, row, tap, source = _entries(outputs, inputs, taps, count, split, BLOCK)
    place = tl.load(places + row, exists, 0)
    step = tl.load(starts + place // HEIGHT * tap_count + tap, exists, 0).to(tl.int64)
    step += tl.load(repeats + entry, entry < known, 0)
    tl.store(step_taps + step, tap, exists)
    tl.store(step_sources + step * HEIGHT + place % HEIGHT, source, exists)
