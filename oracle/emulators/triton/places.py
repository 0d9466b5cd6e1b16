"""The indices that an access touches, one for each lane or as rows. Rows are far quicker."""

from functools import cached_property

import numpy as np


class Places:
    """Indices into a flat array."""

    def __init__(self, offsets: np.ndarray) -> None:
        self.offsets, self.count = offsets, len(offsets)
        self.low, self.high = int(offsets.min()), int(offsets.max())

    def moved_by(self, distance: int) -> "Places":
        return Places(self.offsets + distance)

    def equals(self, other: "Places") -> bool:
        return type(other) is Places and np.array_equal(self.offsets, other.offsets)

    def cannot_repeat(self) -> bool:
        """True only if a quick look shows that no index comes twice."""
        return bool((self.offsets[1:] > self.offsets[:-1]).all())

    def take(self, array: np.ndarray) -> np.ndarray:
        return array.take(self.offsets, mode="clip")

    def put(self, array: np.ndarray, values: np.ndarray) -> None:
        array[self.offsets] = values


class RowPlaces(Places):
    """From each start, `length` indices that lie a positive `stride` apart."""

    def __init__(self, starts: np.ndarray, stride: int, length: int) -> None:
        self._starts, self._stride, self._length = starts, stride, length
        self._reach, self.count = (length - 1) * stride, len(starts) * length
        self.low, self.high = int(starts.min()), int(starts.max()) + self._reach

    @cached_property
    def offsets(self) -> np.ndarray:  # type: ignore[override]
        return (self._starts[:, None] + self._stride * np.arange(self._length)).reshape(-1)

    def moved_by(self, distance: int) -> "Places":
        return RowPlaces(self._starts + distance, self._stride, self._length)

    def equals(self, other: Places) -> bool:
        return (
            isinstance(other, RowPlaces)
            and (self._stride, self._length) == (other._stride, other._length)
            and np.array_equal(self._starts, other._starts)
        )

    def cannot_repeat(self) -> bool:
        return bool((np.diff(np.sort(self._starts)) > self._reach).all())

    def take(self, array: np.ndarray) -> np.ndarray:
        return self._rows_of(array)[self._starts].reshape(-1)

    def put(self, array: np.ndarray, values: np.ndarray) -> None:
        self._rows_of(array)[self._starts] = values.reshape(-1, self._length)

    def _rows_of(self, array: np.ndarray) -> np.ndarray:
        """A view with the row that starts at each element."""
        shape, width = (len(array) - self._reach, self._length), array.itemsize
        return np.ndarray(shape, array.dtype, array, 0, (width, width * self._stride))
