"""Arrays in watched memory: poison all around them, and in every gap between their elements."""

import math
from typing import Any

import numpy as np

from oracle.dtypes import as_bits
from oracle.generate.layouts import place

from .frameworks import Framework
from .messages import Sample, Spec
from .poison import GUARD, pattern


class Buffer:
    """`array` is the elements, as the framework's integers of the same width."""

    def __init__(self, framework: Framework, spec: Spec, name: str = "") -> None:
        self.framework, self.dtype, seen = framework, spec.dtype, spec
        # No framework writes through a stride of 0, so the one element is held as a scalar.
        self.spec = spec = Spec((), spec.dtype) if spec.layout == "broadcast" else spec
        shape, width = spec.shape, spec.dtype.itemsize
        placement = place(spec.layout, shape)
        strides, far = placement.strides, placement.far_axis
        reaches = [(size - 1) * step for size, step in zip(shape, strides, strict=True)]
        span = placement.offset + sum(reaches) + 1 if math.prod(shape) else 0
        memory = framework.allocate(span + 2 * GUARD, width, sparse=far is not None)
        self._elements = framework.view(memory, shape, strides, GUARD + placement.offset)
        self.array = framework.view(
            memory, seen.shape, place(seen.layout, seen.shape).strides, GUARD + placement.offset
        )
        framework.label(self._elements, name)
        self._watched = memory
        if far is not None:  # only the surroundings of each row
            band = min(GUARD, (strides[far] - (span - reaches[far])) // 2, 2**20 // shape[far])
            rows = (shape[far], span - reaches[far] + 2 * band)
            self._watched = framework.view(memory, rows, (strides[far], 1), GUARD - band)

    def reset(self, poison: int, values: np.ndarray | None = None) -> None:
        """Poison everything, then write the elements if there are any to write."""
        self._poison = pattern(poison, self.spec.dtype.itemsize)
        self._watched[...] = self._poison
        if values is None:
            return
        if not self.spec.shape:
            values = values.reshape(-1)[:1].reshape(())
        self._written = self.framework.upload(as_bits(values))
        axis, done = self.spec.axis, self.spec.period
        if axis is None:
            self._elements[...] = self._written
            return
        self._elements[_along(axis, 0, done)] = self._written
        while (more := min(done, self.spec.shape[axis] - done)) > 0:
            self._elements[_along(axis, done, done + more)] = self._elements[_along(axis, 0, more)]
            done += more

    def copy_from(self, other: "Buffer") -> None:
        """Take the elements of a buffer like it, without waiting for the device."""
        self._elements[...] = other._elements

    def is_unchanged(self) -> bool:
        axis, period = self.spec.axis, self.spec.period
        if axis is None:
            return not (self._elements != self._written).any()
        start = self._elements[_along(axis, 0, period)]
        return not ((start != self._written).any() or _breaks(self._elements, axis, period).any())

    def surroundings_are_intact(self) -> bool:
        """Whether nothing but the elements was written. It destroys them, so ask last."""
        self._elements[...] = self._poison
        return not (self._watched != self._poison).any()


def sample(framework: Framework, array: Any, spec: Spec) -> Sample:
    """An output on the host. Of one that repeats: its first period, its end, and what differs."""
    axis, period = spec.axis, spec.period
    dtype = spec.dtype if array.itemsize == spec.dtype.itemsize else np.dtype(np.int64)
    if axis is None:
        return Sample(framework.download(array).view(dtype))
    odd = period + np.flatnonzero(framework.download(_breaks(array, axis, period)))
    if len(odd) > period:
        odd = odd[np.linspace(0, len(odd) - 1, period).astype(int)]
    indices = np.unique(np.concatenate([np.arange(period), odd, [spec.shape[axis] - 1]]))
    taken = array[(*(slice(None),) * axis, framework.upload(indices))]
    return Sample(framework.download(taken).view(dtype), indices, axis, period)


def _breaks(array: Any, axis: int, period: int) -> Any:
    """For each index past the first period, whether its bits differ from one period before."""
    differs = array[_along(axis, period, None)] != array[_along(axis, 0, -period)]
    others = tuple(other for other in range(array.ndim) if other != axis)
    return differs.any(others) if others else differs


def _along(axis: int, start: int, stop: int | None) -> tuple[slice, ...]:
    return (*(slice(None),) * axis, slice(start, stop))
