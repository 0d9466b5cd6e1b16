"""Where an array's elements lie in memory, under each layout."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

Shape = tuple[int, ...]

# In elements: what an int32 offset reaches, and then one that counts 2, 4 or 8 bytes for each.
SAFE_SPANS = 2**31, 2**30, 2**29, 2**28

_WITHIN = "within "


@dataclass(frozen=True)
class Placement:
    """In elements. `offset` is the distance from an aligned address to the first one."""

    strides: Shape
    offset: int = 0
    far_axis: int | None = None  # an axis whose steps are too long to fill the space between


def place(layout: str, shape: Shape) -> Placement:
    """A layout that means nothing for this shape, such as a transposed vector, is contiguous."""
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
    """With the rows of each "far" array as far apart as they can lie within so many elements."""
    return {n: f"{_WITHIN}{elements}" if x == "far" else x for n, x in layouts.items()}


def _far(shape: Shape, within: int | None = None) -> Placement | None:
    """The last row starts past element 2^31, though the stride itself fits in int32."""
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
