"""The host's side of the CUDA kernel."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import cupy
import numpy as np
from cupy.cuda import driver, nvrtc, runtime

from .._packing import PLAYER, STROKE, PackedModel, PackedState
from ..errors import Incomplete, Unavailable
from .plan import MOST_BLOCKS, Limits, Plan, batch_plan

_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14  # a function attribute of the driver's


class ClusterKernel:
    """It keeps to the device that was current when it was made."""

    chunk = 8192

    def __init__(self, models: Sequence[PackedModel]) -> None:
        try:
            self._device = cupy.cuda.Device()
            properties = runtime.getDeviceProperties(self._device.id)
        except runtime.CUDARuntimeError as error:
            raise Unavailable(f"there is no CUDA device ({error})") from None
        self.device_name = properties["name"].decode()
        if properties["major"] < 9 or nvrtc.getVersion() < (12, 8):
            raise Unavailable(f"it needs sm90 and CUDA 12.8, or later; this is {self.device_name}")
        self._allocate(models)
        sizes = properties["multiProcessorCount"], properties["sharedMemPerBlockOptin"]
        # Only a launch tells whether a cluster fits: it may not, on a slice of a device.
        for blocks in MOST_BLOCKS, 8:
            self._plan = batch_plan(models[0].grid, len(models), Limits(blocks, *sizes))
            with suppress(driver.CUDADriverError):
                self._launch(0)
                return
        raise Unavailable(
            f"{self.device_name} cannot launch {self._plan.blocks} blocks as a cluster"
        )

    def load(self, states: Sequence[PackedState]) -> None:
        for name in "strokes", "player", "fields", "peak":
            content = b"".join(getattr(state, name).tobytes() for state in states)
            buffer = self._buffers[name]
            buffer.set(np.frombuffer(content, buffer.dtype).reshape(buffer.shape))

    def states(self) -> list[PackedState]:
        fields, peaks = self._buffers["fields"].get(), self._buffers["peak"].get()[:, 0]
        strokes = np.split(self._buffers["strokes"].get().view(STROKE)[:, 0], self._strokes[1:-1])
        players = self._buffers["player"].get().view(PLAYER)[:, 0]
        return [PackedState(*own) for own in zip(fields, players, strokes, peaks, strict=True)]

    def advance(self, steps: int) -> np.ndarray:
        """A block that waits too long for its mail traps, so no step is lost unnoticed."""
        try:
            with self._device:
                self._launch(steps)
                return self._buffers["sound"][:, :steps].get()
        except (driver.CUDADriverError, runtime.CUDARuntimeError) as error:
            raise Incomplete(f"{self.device_name} stopped ({error}); start a new process") from None

    def _allocate(self, models: Sequence[PackedModel]) -> None:
        count, grid = len(models), models[0].grid
        self._strokes = np.cumsum([0, *(len(model.strokes) for model in models)])
        self._buffers = {  # in the order of the kernel's `Shell`
            "strokes": cupy.zeros((self._strokes[-1], STROKE.itemsize), np.uint8),
            "player": cupy.zeros((count, PLAYER.itemsize), np.uint8),
            "fields": cupy.zeros((count, 2, 3, grid.rows, grid.angles), np.float32),
            "peak": cupy.zeros((count, 1), np.float32),
            "sound": cupy.empty((count, self.chunk, 2), np.float32),
        }
        self._constants = [[_upload(x) for x in (m.constants, m.quads, m.tables)] for m in models]
        strokes, *others = self._buffers.values()
        shells = [
            [*own, strokes[self._strokes[index]], *(buffer[index] for buffer in others)]
            for index, own in enumerate(self._constants)
        ]
        self._shells = cupy.array([[x.data.ptr for x in shell] for shell in shells], np.uint64)

    def _launch(self, steps: int) -> None:
        kernel, shared_bytes = _compiled(self._plan, self._device.id)
        blocks, arguments = len(self._shells) * self._plan.blocks, (self._shells, np.int32(steps))
        kernel((blocks,), (self._plan.threads,), arguments, shared_mem=shared_bytes)


@lru_cache(maxsize=32)
def _compiled(plan: Plan, device: int) -> tuple[Any, int]:
    module, size = (
        cupy.RawModule(code=plan.source, options=("--std=c++17",)),
        cupy.zeros(1, np.int32),
    )
    module.get_function("shared_bytes")((1,), (1,), (size,))
    kernel = module.get_function("step_shells")
    kernel.max_dynamic_shared_size_bytes = size.item()
    driver.funcSetAttribute(kernel.kernel.ptr, _NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
    return kernel, size.item()


def _upload(array: np.ndarray) -> Any:
    return cupy.asarray(np.frombuffer(array.tobytes(), np.uint8))
