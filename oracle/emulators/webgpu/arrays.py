"""The arrays that a subject is given. Each mirrors guarded host memory, once it is first bound."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from oracle.model.memory import ALIGNMENT

BAND = 4096  # bytes after an array. No index reaches before a binding's start.
USAGE = "STORAGE|UNIFORM|INDIRECT|COPY_SRC|COPY_DST"
_LEAST = 16  # bytes, since no binding may be empty


class DeviceArray:
    """A subject's array. `strides` and `offset` are in elements, from its `binding`'s start."""

    def __init__(self, device: Any, host: np.ndarray, band: int = BAND) -> None:
        self._band = band
        self.device, self.shape, self.dtype = device, host.shape, host.dtype
        self.ndim, self.size, self._host = host.ndim, host.size, host
        self.strides = tuple(step // host.itemsize for step in host.strides)
        self.offset = host.ctypes.data % ALIGNMENT // host.itemsize if host.size else 0
        last = sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))
        self._used = (self.offset + last + 1) * host.itemsize if host.size else 0
        self._bound = -(-self._used // 4) * 4 or _LEAST  # a binding is whole words
        self._buffer: Any = None
        self.is_on_device = False  # whether the device's copy is the one that counts

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype}{list(self.shape)})"

    def __len__(self) -> int:
        return len(self._host)

    @property
    def buffer(self) -> Any:
        """The `wgpu.GPUBuffer` that starts with the array, and goes on with its guard band."""
        if self._buffer is None:
            if self._bound + self._band > self.device.limits["max-buffer-size"]:
                raise MemoryError(f"{self} is larger than a buffer may be on this device")
            self._buffer = self.device.create_buffer(size=self._bound + self._band, usage=USAGE)
            self._buffer.array_bytes = self._bound
            self.upload()
        return self._buffer

    @property
    def binding(self) -> dict[str, Any]:
        """The `resource` of a bind group entry."""
        if self._bound > self.device.limits["max-storage-buffer-binding-size"]:
            raise MemoryError(f"{self} is larger than a binding may be on this device")
        return {"buffer": self.buffer, "offset": 0, "size": self._bound}

    def read(self) -> np.ndarray:
        """A NumPy copy, once all the work that was submitted is done."""
        download([self])
        return self._host.copy()

    def upload(self) -> None:
        """Refresh its buffer, if it has one. What pads its last word is zero, as is usual."""
        if self._buffer is not None:
            image = self._memory().copy()
            image[self._used : self._bound] = 0
            self.device.queue.write_buffer(self._buffer, 0, image)
            self.is_on_device = True

    def _take(self, image: np.ndarray) -> None:
        """Copy the device's bytes to the host, but for padding that a shader may have to write."""
        memory = self._memory()
        memory[: self._used], memory[self._bound :] = image[: self._used], image[self._bound :]

    def _memory(self) -> np.ndarray:
        """The host's bytes that its buffer mirrors."""
        whole: Any = self._host.base
        start = self._host.ctypes.data - whole.ctypes.data - self.offset * self.dtype.itemsize
        return whole.view(np.uint8)[start : start + self._bound + self._band]


def download(arrays: Sequence[DeviceArray]) -> None:
    """Bring back the arrays that are on the device, with their bands, in one round trip."""
    if not (arrays := [array for array in arrays if array.is_on_device]):
        return
    device = arrays[0].device
    *starts, total = accumulate((array.buffer.size for array in arrays), initial=0)
    if len(arrays) > 1 and total > min(2**28, device.limits["max-buffer-size"]):
        for array in arrays:
            download([array])
        return
    staging = device.create_buffer(size=total, usage="COPY_DST|MAP_READ")
    encoder = device.create_command_encoder()
    for array, start in zip(arrays, starts, strict=True):
        encoder.copy_buffer_to_buffer(array.buffer, 0, staging, start, array.buffer.size)
    device.queue.submit([encoder.finish()])
    staging.map_sync("READ")
    images = np.frombuffer(staging.read_mapped(), np.uint8)
    staging.destroy()
    for array, image in zip(arrays, np.split(images, starts[1:]), strict=True):
        array._take(image)
