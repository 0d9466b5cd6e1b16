"""Building a rulebook on the device: a key for each candidate (site, tap), and one sort."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from optimized._arguments import common_device, require
from optimized._launcher import Launcher

from ._arguments import INDICES, PerAxis, Triple, per_axis, upload
from .plan import Plan

BLOCK = 1024


@dataclass(frozen=True, eq=False)
class Rulebook:
    """Which input row meets which output row, through which tap.

    Output row j owns sorted_indices[offsets[j]:offsets[j + 1]], each entry of which is
    input row * taps + tap. `sites` and `grid` are the output's, and so the next layer's input's.
    """

    sorted_indices: Tensor
    offsets: Tensor
    sites: Tensor
    grid: Triple
    inputs: int
    window: Triple

    @cached_property
    def plan(self) -> Plan:
        return Plan(self.sorted_indices, self.offsets, self.inputs, self.window)


def rulebook(
    sites: Tensor, grid: PerAxis, window: PerAxis, stride: PerAxis = 1, padding: PerAxis = 0
) -> Rulebook:
    """Every position whose window holds a site is an output row, in order of position.

    `sites` is [N, 4], with rows (batch, x0, x1, x2) in any order. A repeated site counts each time.
    """
    geometry = _Geometry(sites, grid, window, stride, padding)
    codes, keys = _sorted(geometry.keys())
    distinct, counts = keys.unique_consecutive(return_counts=True)
    offsets = pad(counts, (1, 0), value=len(codes) - len(keys)).cumsum(0, dtype=torch.int32)
    found = geometry.sites_of(distinct)
    return Rulebook(codes, offsets, found, geometry.extent, len(sites), geometry.window)


def submanifold_rulebook(sites: Tensor, grid: PerAxis, window: PerAxis) -> Rulebook:
    """Output row j is site j. So the sites must be distinct, and the window's extents odd."""
    window = per_axis("window", window, 1)
    if not all(k % 2 for k in window):
        raise ValueError(f"a submanifold window needs a centre, so odd extents, not {window}")
    geometry = _Geometry(sites, grid, window, 1, [k // 2 for k in window])
    keys, taps = geometry.keys(), math.prod(window)
    own_keys, owners = keys[taps // 2 :: taps].contiguous().sort()  # through the centre
    if len(repeated := (own_keys[1:] == own_keys[:-1]).nonzero()):
        first, second = sorted(owners[int(repeated[0]) :][:2].tolist())
        raise ValueError(
            f"sites {first} and {second} are both {tuple(sites[first].tolist())}, but a "
            "submanifold convolution needs distinct ones. Merge them first."
        )
    if count := len(keys):
        numbers = count, len(sites), len(sites).bit_length()
        _look_up(-(-count // BLOCK), (keys, own_keys, owners), numbers, BLOCK=BLOCK)
    codes, rows = _sorted(keys)
    every_row = torch.arange(len(sites) + 1, dtype=rows.dtype, device=sites.device)
    offsets = torch.searchsorted(rows, every_row, out_int32=True).add_(count - len(rows))
    return Rulebook(codes, offsets, sites.clone(), geometry.extent, len(sites), window)


def _sorted(keys: Tensor) -> tuple[Tensor, Tensor]:
    """All codes in order of their keys, and the live keys. Most are dead, and skip the sort."""
    is_dead, codes = keys < 0, keys.new_empty(len(keys), dtype=torch.int32)
    dead = len(found := is_dead.nonzero())
    codes[:dead] = found.squeeze(1)
    found = is_dead.logical_not_().nonzero().squeeze(1)
    keys, order = keys.index_select(0, found).sort(stable=True)
    codes[dead:] = found.index_select(0, order)
    return codes, keys


class _Geometry:
    """Checked sites, with how they meet the output grid. A key is a place in that, row-major."""

    def __init__(
        self, sites: Tensor, grid: PerAxis, window: PerAxis, stride: PerAxis, padding: PerAxis
    ) -> None:
        require("sites", sites, [None, 4], INDICES)
        common_device({"sites": sites})
        grid, self.window = per_axis("grid", grid, 1), per_axis("window", window, 1)
        self._stride, self._padding = per_axis("stride", stride, 1), per_axis("padding", padding, 0)
        self._sites, self._candidates = sites, len(sites) * math.prod(self.window)
        padded = [size + 2 * margin for size, margin in zip(grid, self._padding, strict=True)]
        a, b, c = (
            (n - k) // s + 1 for n, k, s in zip(padded, self.window, self._stride, strict=True)
        )
        self.extent = a, b, c
        if min(self.extent) < 1:
            raise ValueError(
                f"the window {self.window} is wider than the padded grid {tuple(padded)}"
            )
        if max(*padded, *self._stride) >= 2**31:
            raise ValueError(f"the padded grid {tuple(padded)} and the stride must stay under 2^31")
        if self._candidates >= 2**31:
            raise ValueError(
                f"{len(sites)} sites with a window of {self.window} need codes past 2^31. "
                "Split the batch."
            )
        self._batches = _batches(sites, grid)
        cells = self._batches * math.prod(self.extent)
        if cells >= 2**63:
            raise ValueError(f"the batch's output grids hold {cells} cells, which is past 2^63")
        self._key_type = torch.int32 if cells < 2**31 else torch.int64  # the first sorts faster

    def keys(self) -> Tensor:
        """For each code, the key of the output position that it meets, or -1."""
        sites, count = self._sites, self._candidates
        keys = sites.new_empty(count, dtype=self._key_type)
        if count:
            axes = zip(self.window, self._stride, self._padding, self.extent, strict=True)
            numbers = upload(list(axes), sites.device)
            tensors = sites.contiguous(), numbers, keys
            _keys(-(-count // BLOCK), tensors, (count, math.prod(self.window)), BLOCK=BLOCK)
        return keys

    def sites_of(self, keys: Tensor) -> Tensor:
        a, b, c = self.extent
        digits = (a * b * c, b * c, c, 1), (self._batches, a, b, c)
        units, sizes = upload(digits, keys.device, keys.dtype)
        return (keys[:, None] // units % sizes).to(self._sites.dtype)


def _batches(sites: Tensor, grid: Triple) -> int:
    """One past the greatest batch number, once every site proves to lie in the grid."""
    if not len(sites):
        return 1
    least, most = torch.stack(sites.aminmax(dim=0)).tolist()
    if min(least) < 0 or any(x >= size for x, size in zip(most[1:], grid, strict=True)):
        outside = (sites < 0).any(1) | (sites[:, 1:] >= sites.new_tensor(grid)).any(1)
        row = int(outside.nonzero()[0])
        raise ValueError(
            f"site {row} is {tuple(sites[row].tolist())}, which is not a batch number from 0 and "
            f"then a position in the grid {grid}"
        )
    return most[0] + 1


@Launcher
@triton.jit(do_not_specialize=["count", "taps"])
def _keys(
    sites: tl.tensor,
    numbers: tl.tensor,
    keys: tl.tensor,
    count: tl.tensor,
    taps: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """`numbers` has a row for each axis. As arguments, they would each specialise the kernel."""
    code = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    exists = code < count
    site, tap = sites + (code // taps).to(tl.int64) * 4, code % taps
    key, is_live, inner = tl.load(site, exists, 0).to(tl.int64), exists, taps
    for axis in tl.static_range(3):
        row = numbers + 4 * axis
        window, stride = tl.load(row), tl.load(row + 1)
        padding, extent = tl.load(row + 2), tl.load(row + 3)
        inner //= window
        reach = tl.load(site + 1 + axis, exists, 0).to(tl.int32) + padding - tap // inner % window
        position = reach // stride
        is_live &= (reach >= 0) & (position * stride == reach) & (position < extent)
        key = key * extent + position
    tl.store(keys + code, tl.where(is_live, key, -1), exists)


@Launcher
@triton.jit(do_not_specialize=["count", "sites", "halvings"])
def _look_up(
    keys: tl.tensor,
    own_keys: tl.tensor,
    owners: tl.tensor,
    count: tl.tensor,
    sites: tl.tensor,
    halvings: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Each key becomes the row of the site that has it, or -1. `own_keys` is sorted."""
    code = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    key = tl.load(keys + code, code < count, -1)
    place, span = tl.zeros_like(code), sites
    for _ in range(halvings):
        half = span // 2
        place = tl.where(tl.load(own_keys + place + half) <= key, place + half, place)
        span -= half
    row = tl.load(owners + place, tl.load(own_keys + place) == key, -1)
    tl.store(keys + code, row, code < count)
