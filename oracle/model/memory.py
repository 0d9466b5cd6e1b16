"""How an array lies in a worker's memory: its layout, and the poison around its elements."""

import math
import mmap
import sys
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from oracle import machine

from .dtypes import every_value, is_sub_byte
from .packing import is_packed

Shape = tuple[int, ...]

LAYOUTS: tuple[str, ...]
LAYOUTS = "contiguous", "padded", "odd_pitch", "transposed", "stepped", "unaligned", "far"
COTANGENT_LAYOUTS = (*LAYOUTS, "broadcast")
# How many elements an int32 offset reaches: if it counts elements, or bytes at 2, 4 or 8 each.
SAFE_SPANS = 2**31, 2**30, 2**29, 2**28
_WITHIN = "within "  # starts the name of a "far" layout that spans at most so many elements

# The bytes that fill memory which a kernel must neither rely on nor touch. The first is NaN in most
# float types. A max drops NaN and would hide it, so the second is a huge finite number.
POISONS = (0xFF, 0x7B)
GUARD = 0 if machine.IS_SANITIZED else 8192  # elements in the band on each side of an array
MOST_WATCHED = 64  # allocations in one call; watching one keeps its memory from being reused
ALIGNMENT = 512  # bytes, as a GPU's allocator gives
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0


@dataclass(frozen=True)
class Placement:
    """Where an array's elements lie, counted in elements. `offset` is from an aligned address."""

    strides: Shape
    offset: int = 0
    far_axis: int | None = None  # an axis whose steps are too long to fill the space between


def place(layout: str, shape: Shape) -> Placement:
    """Lay a shape out. A layout that cannot apply, as to transpose a vector, is contiguous."""
    contiguous = Placement(_row_major(shape))
    if not shape or 0 in shape:
        return contiguous
    *outer, width = shape
    match layout:
        case "padded":  # keeps the rows' alignment
            strides = _row_major((*outer, width + 16))
        case "odd_pitch":  # breaks it
            strides = _row_major((*outer, width + 3 - width % 2))
        case "transposed" if outer:
            *batch, last, second_last = _row_major((*outer[:-1], width, outer[-1]))
            strides = (*batch, second_last, last)
        case "stepped":
            strides = tuple(2 * step for step in contiguous.strides)
        case "unaligned":
            return Placement(contiguous.strides, offset=1)
        case "broadcast":  # one element, as in the cotangent of a sum
            strides = (0,) * len(shape)
        case "far":
            return _far(shape) or contiguous
        case _ if layout.startswith(_WITHIN):
            return _far(shape, int(layout.removeprefix(_WITHIN))) or contiguous
        case _:
            return contiguous
    differs = any(
        n > 1 and a != b for n, a, b in zip(shape, strides, contiguous.strides, strict=True)
    )
    return Placement(strides) if differs else contiguous


def is_unusual(layout: str, shape: Shape) -> bool:
    return place(layout, shape) != place("contiguous", shape)


def brought_within(elements: int, layouts: Mapping[str, str]) -> dict[str, str]:
    """Change each "far" layout to one whose rows lie as far apart as `elements` allows."""
    return {n: f"{_WITHIN}{elements}" if x == "far" else x for n, x in layouts.items()}


def _far(shape: Shape, within: int | None = None) -> Placement | None:
    """Spread rows so that the last starts past element 2^31, though the stride fits in int32."""
    axis = next((axis for axis, size in enumerate(shape[:-1]) if size > 1), None)
    if axis is None or shape[axis] < 3:
        return None
    strides = list(_row_major(shape))
    stride = -(-(2**31) // (shape[axis] - 1) // 256) * 256
    if within:
        stride = (within - strides[axis]) // (shape[axis] - 1) // 256 * 256
    if stride < 2 * strides[axis]:
        return None
    strides[axis] = stride
    return Placement(tuple(strides), far_axis=axis)


def _row_major(shape: Shape) -> Shape:
    return tuple(math.prod(max(n, 1) for n in shape[axis + 1 :]) for axis in range(len(shape)))


def poison_around(dtype: np.dtype, poison: int, packs: bool) -> int:
    """The byte that stands for a poison around an input. `packs` puts two 4-bit values in it.

    A type of under 8 bits has no NaN. It gets its two ends, and no max or min hides both.
    """
    if not is_sub_byte(dtype):
        return poison
    values = every_value(dtype).astype(np.float64)
    code = int(values.argmin() if poison == POISONS[0] else values.argmax())
    return code << 4 | code if packs and is_packed(dtype) else code


def pattern(poison: int, width: int) -> int:
    """The signed integer whose `width` bytes are all `poison`."""
    return int.from_bytes(bytes([poison]) * width, "little", signed=True)


def host_memory(count: int, width: int, sparse: bool) -> np.ndarray:
    """Allocate aligned integers of `width` bytes. Sparse ones take memory only once touched."""
    if not sparse:
        if count * width > machine.memory() // 4:  # its copies and its results need room too
            raise MemoryError(f"an array of {count * width / 2**30:.1f} GiB does not fit in memory")
        raw = np.empty(count * width + ALIGNMENT, np.int8)
        start = -raw.ctypes.data % ALIGNMENT
        return raw[start : start + count * width].view(f"i{width}")
    # An offset that wraps at 2^31 points before the array, so that range is ours too.
    return reserved(2**31 + count, width)[2**31 :]


def reserved(count: int, width: int) -> np.ndarray:
    """Zeros of `width` bytes, which take memory only once they are touched."""
    try:
        region = mmap.mmap(-1, count * width, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    except OSError as error:
        raise MemoryError(f"cannot reserve addresses for far rows: {error.strerror}") from None
    return np.frombuffer(region, f"i{width}")
