"""The host's side of the CUDA kernel."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cupy
import numpy as np

from .._packing import PLAYER, STROKE, PackedModel, PackedState
from ..errors import Incomplete, Unavailable
from .plan import MOST_BLOCKS, Limits, batch_plan

_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14  # a function attribute of the driver's


class ClusterKernel:
    chunk = 8192

    def __init__(self, models: Sequence[PackedModel]) -> None:
        try:
            properties = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise Unavailable(f"there is no CUDA device ({error})") from None
        self.device = properties["name"].decode()
        if properties["major"] < 9:
            raise Unavailable(f"{self.device} has no thread-block clusters; they came with sm90")
        limits = Limits(
            MOST_BLOCKS if properties["major"] in (9, 10) else 8,
            properties["multiProcessorCount"],
            properties["sharedMemPerBlockOptin"],
        )
        self._models, self._plan = models, batch_plan(models[0].grid, len(models), limits)
        self._launch, self._shared_bytes = _compiled(self._plan.source, cupy.cuda.Device().id)

        count, grid = len(models), models[0].grid
        self._strokes = np.cumsum([0, *(len(model.strokes) for model in models)])
        self._buffers = {
            "strokes": cupy.empty((self._strokes[-1], STROKE.itemsize), np.uint8),
            "player": cupy.empty((count, PLAYER.itemsize), np.uint8),
            "fields": cupy.empty((count, 2, 3, grid.rows, grid.angles), np.float32),
            "peak": cupy.empty((count, 1), np.float32),
            "sound": cupy.empty((count, self.chunk, 2), np.float32),
        }
        self._constants = [[_upload(x) for x in (m.constants, m.quads, m.tables)] for m in models]
        strokes, *others = self._buffers.values()
        shells = [
            [*own, strokes[self._strokes[index]], *(buffer[index] for buffer in others)]
            for index, own in enumerate(self._constants)
        ]
        self._shells = cupy.array([[x.data.ptr for x in shell] for shell in shells], np.uint64)
        self._steps = np.zeros(count, np.int64)

    def load(self, states: Sequence[PackedState]) -> None:
        for name in "strokes", "player", "fields", "peak":
            content = b"".join(getattr(state, name).tobytes() for state in states)
            buffer = self._buffers[name]
            buffer.set(np.frombuffer(content, buffer.dtype).reshape(buffer.shape))
        self._steps = np.array([state.player["step"] for state in states], np.int64)

    def states(self) -> list[PackedState]:
        fields, peaks = self._buffers["fields"].get(), self._buffers["peak"].get()[:, 0]
        strokes = np.split(self._buffers["strokes"].get().view(STROKE)[:, 0], self._strokes[1:-1])
        return [
            PackedState(*own) for own in zip(fields, self._players(), strokes, peaks, strict=True)
        ]

    def advance(self, steps: int) -> np.ndarray:
        blocks, arguments = len(self._models) * self._plan.blocks, (self._shells, np.int32(steps))
        self._launch((blocks,), (self._plan.threads,), arguments, shared_mem=self._shared_bytes)
        self._steps += steps
        if (self._players()["step"] != self._steps).any():
            raise Incomplete(f"{self.device} did not finish every step")
        return self._buffers["sound"][:, :steps].get()

    def _players(self) -> np.ndarray:
        return self._buffers["player"].get().view(PLAYER)[:, 0]


@lru_cache(maxsize=32)
def _compiled(source: str, device: int) -> tuple[Any, int]:
    module, size = cupy.RawModule(code=source, options=("--std=c++17",)), cupy.zeros(1, np.int32)
    module.get_function("shared_bytes")((1,), (1,), (size,))
    kernel = module.get_function("step_shells")
    kernel.max_dynamic_shared_size_bytes = size.item()
    cupy.cuda.driver.funcSetAttribute(kernel.kernel.ptr, _NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
    return kernel, size.item()


def _upload(array: np.ndarray) -> Any:
    return cupy.asarray(np.frombuffer(array.tobytes(), np.uint8))
