"""Reading and writing a row of logits, one tile at a time."""

from dataclasses import dataclass

import triton
import triton.language as tl
from torch import Tensor

VECTOR = 8  # logits in a 16-byte load
WIDE = 16384  # a longer row gets all of a multiprocessor's registers
AS_USUAL = tl.constexpr("")  # an eviction policy


@dataclass(frozen=True)
class Tile:
    """Each of `lanes` threads takes its logits in runs of `run`, and sums them on its own.

    Those two and `per_lane` fix the order of every sum, so they follow from the vocabulary's size
    alone. The others say only how fast the logits can be fetched.
    """

    lanes: int
    run: int
    alignment: int  # of every row's start and end, in logits
    packed: bool  # fetched as 32-bit pairs, which take half the registers
    per_lane: int = 16  # logits in each tile

    @classmethod
    def of(cls, logits: Tensor) -> "Tile":
        vocab, (*strides, step) = logits.shape[2], logits.stride()
        run = 1 if vocab % VECTOR else VECTOR
        aligned = step == 1 and not any(n % VECTOR for n in (vocab, *strides))
        aligned = aligned and logits.data_ptr() % 16 == 0
        packed = aligned and logits.element_size() == 2
        return cls(512 if vocab > WIDE else 128, run, VECTOR if aligned else 1, packed)

    @property
    def height(self) -> int:
        return self.per_lane // self.run

    @property
    def width(self) -> int:
        return self.lanes * self.run

    @property
    def size(self) -> int:
        return self.lanes * self.per_lane

    @property
    def options(self) -> dict[str, int]:
        """For a launch. Left to fuse products into sums, two kernels might round differently."""
        return {"num_warps": self.lanes // 32, "enable_fp_fusion": False}


@triton.jit
def row_start(
    base: tl.tensor,
    answer: tl.tensor,
    position: tl.tensor,
    answer_stride: tl.tensor,
    position_stride: tl.tensor,
    TILE: tl.constexpr,
) -> tl.tensor:
    offset = answer.to(tl.int64) * answer_stride + position.to(tl.int64) * position_stride
    return base + _known_multiple(offset, TILE.alignment)


@triton.jit
def columns(HEIGHT: tl.constexpr, WIDTH: tl.constexpr) -> tl.tensor:
    return tl.arange(0, HEIGHT)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]


@triton.jit
def fetch(
    row: tl.tensor,
    step: tl.tensor,
    index: tl.tensor,
    vocab: tl.tensor,
    TILE: tl.constexpr,
    EVICTION: tl.constexpr = AS_USUAL,
) -> tl.tensor:
    """A row's tile, for `widened`. Whatever lies outside the row is -inf."""
    start, left = row + index.to(tl.int64) * TILE.size * step, _left(index, vocab, TILE)
    if TILE.packed:
        outside: tl.constexpr = 0xFF80FF80 if row.dtype.element_ty.is_bf16() else 0xFC00FC00
        pair = columns(TILE.height, TILE.width // 2)
        pairs = start.to(tl.pointer_type(tl.uint32)) + pair
        inside = pair < left // TILE.alignment * (TILE.alignment // 2)
        return tl.load(pairs, inside, other=outside, eviction_policy=EVICTION)
    else:  # noqa: RET505, since Triton would compile what follows a return
        column = columns(TILE.height, TILE.width)
        places = start + column.to(tl.int64) * step
        return tl.load(places, column < left, other=float("-inf"), eviction_policy=EVICTION)


@triton.jit
def widened(fetched: tl.tensor, row: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """In float32."""
    if TILE.packed and row.dtype.element_ty.is_bf16():
        fetched = tl.interleave(fetched << 16, fetched & 0xFFFF0000).to(tl.float32, bitcast=True)
    elif TILE.packed:
        halves = tl.interleave(fetched.to(tl.uint16), (fetched >> 16).to(tl.uint16))
        fetched = halves.to(tl.float16, bitcast=True)
    return fetched.to(tl.float32)


@triton.jit
def store(
    row: tl.tensor,
    step: tl.tensor,
    index: tl.tensor,
    vocab: tl.tensor,
    values: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    column = columns(TILE.height, TILE.width)
    places = row + index.to(tl.int64) * TILE.size * step + column.to(tl.int64) * step
    tl.store(places, values, column < _left(index, vocab, TILE), eviction_policy="evict_first")


@triton.jit
def _left(index: tl.tensor, vocab: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """How many logits lie from this tile's start on. None do for a negative index."""
    return tl.where(index < 0, 0, _known_multiple(vocab, TILE.alignment) - index * TILE.size)


@triton.jit
def _known_multiple(n: tl.tensor, OF: tl.constexpr) -> tl.tensor:
    """`n`, in a form from which the compiler sees that vector loads are safe."""
    return n // OF * OF
