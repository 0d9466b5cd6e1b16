"""The host's side of the three WGSL kernels."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from wgpu import BufferUsage, GPUDevice

from .._packing import (
    CONSTANTS,
    MOST_UNKNOWNS,
    PLAYER,
    STROKE,
    Grid,
    PackedModel,
    PackedState,
    padded,
)
from ..errors import Incomplete, Unavailable
from . import pipeline
from .source import Sizes, source_for

TILE = 768  # floats. Five tiles and the player fit the 16 KiB that every adapter has.
LOOP_TURNS = 65535  # that Mesa's software driver allows one thread, over all of its loops
LOT = 256  # dispatches

_STORAGE = BufferUsage.STORAGE | BufferUsage.COPY_SRC | BufferUsage.COPY_DST


class WgslKernel:
    sources: ClassVar[tuple[str, ...]]
    chunk = 2048

    def __init__(self, model: PackedModel, device: Any | None) -> None:
        self._model, self._device = model, pipeline.default_device() if device is None else device
        if not isinstance(self._device, GPUDevice):
            raise TypeError(f"device must be a wgpu.GPUDevice, not {device!r}")
        self.device_name = self._device.adapter_info["device"]
        self._is_software = self._device.adapter_info["adapter_type"] == "CPU"
        self._threads, self._parts, self._first_step = 256, model.grid.most_parts, 0
        self._plan()
        self._pipeline = pipeline.compiled(self._device, self._source())

        def new(content: np.ndarray) -> Any:
            return self._device.create_buffer_with_data(data=content.tobytes(), usage=_STORAGE)

        rows, angles = model.grid.rows, model.grid.angles
        self._buffers = {  # in the order of their bindings
            "model": new(
                np.concatenate([np.zeros(CONSTANTS.itemsize // 4 + 3, "f4"), model.tables])
            ),
            "quads": new(model.quads),
            "strokes": new(model.strokes),
            "player": new(np.zeros((), PLAYER)),
            "fields": new(np.zeros((2, 3, rows, angles), "f4")),
            "sound": new(np.zeros((self.chunk, 2), "f4")),
            "report": new(np.zeros(2 + self._parts, "u4")),
            "mail": new(np.zeros(2 * (rows + self._parts) * angles, "u4")),
        }
        entries = [
            {"binding": index, "resource": {"buffer": buffer}}
            for index, buffer in enumerate(self._buffers.values())
        ]
        layout = self._pipeline.get_bind_group_layout(0)
        self._bindings = self._device.create_bind_group(layout=layout, entries=entries)

    def load(self, states: Sequence[PackedState]) -> None:
        (state,) = states
        self._write("fields", state.fields)
        self._write("player", state.player)
        self._write("strokes", state.strokes)
        self._write("report", state.peak)
        self._write("mail", np.full(self._buffers["mail"].size, 0xFF, np.uint8))
        self._first_step = int(state.player["step"])

    def states(self) -> list[PackedState]:
        grid = self._model.grid
        fields = self._read("fields", "f4").reshape(2, 3, grid.rows, grid.angles)
        player, peak = self._read("player", PLAYER)[0], self._read("report", "f4")[0]
        return [PackedState(fields, player, self._read("strokes", STROKE), peak)]

    def advance(self, steps: int) -> np.ndarray:
        chunk = np.array([self._parts, self._first_step, steps], "u4")
        self._write("model", np.frombuffer(self._model.constants.tobytes() + chunk.tobytes(), "u4"))
        self._write("report", np.zeros(1 + self._parts, "u4"), offset=4)
        ticks = 4 * steps + 1
        workgroups = self._launch(ticks)

        _, stalled, *finished = self._read("report", "u4")
        if stalled & 2 or any(count != ticks for count in finished[:workgroups]):
            raise Incomplete(f"{self.device_name} cut the shader's loops short")
        if stalled:
            raise Incomplete(f"{self.device_name} did not run {workgroups} workgroups side by side")
        self._first_step += steps
        return self._read("sound", "f4", 8 * steps).reshape(1, steps, 2)

    def _plan(self) -> None:
        """Choose the threads, the parts and the chunk."""

    def _launch(self, ticks: int) -> int:
        """Start a chunk. It returns the number of workgroups."""
        raise NotImplementedError

    def _submit(self, workgroups: int, dispatches: int = 1) -> int:
        encoder = self._device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(self._pipeline)
        compute.set_bind_group(0, self._bindings)
        for _ in range(dispatches):
            compute.dispatch_workgroups(workgroups)
        compute.end()
        self._device.queue.submit([encoder.finish()])
        return workgroups

    def _source(self) -> str:
        tile = max(TILE, _tile(self._model.grid, self._parts))
        if 20 * tile + 1024 > self._device.limits["max-compute-workgroup-storage-size"]:
            raise Unavailable(f"{self.device_name} has too little workgroup memory for this grid")
        grid, unknowns = self._model.grid, int(self._model.constants["unknowns"])
        sizes = Sizes(grid.rows, grid.angles, unknowns, self._parts)
        # A software driver would spend longer compiling for each grid than running it.
        return source_for(self.sources, self._threads, tile, None if self._is_software else sizes)

    def _fewest_parts(self) -> int:
        grid = self._model.grid
        fitting = (parts for parts in range(2, grid.most_parts) if _tile(grid, parts) <= TILE)
        return next(fitting, grid.most_parts)

    def _write(self, name: str, content: np.ndarray, offset: int = 0) -> None:
        self._device.queue.write_buffer(self._buffers[name], offset, content.tobytes())

    def _read(self, name: str, dtype: Any, size: int | None = None) -> np.ndarray:
        return np.frombuffer(self._device.queue.read_buffer(self._buffers[name], 0, size), dtype)


class Dispatch(WgslKernel):
    sources = "plain_mail", "dispatch"

    def _plan(self) -> None:
        if self._is_software:  # where each part's two extra rings cost time
            self._parts = self._fewest_parts()

    def _launch(self, ticks: int) -> int:
        """In several lots, so that the device runs one while the host records the next."""
        for done in range(0, ticks, LOT):
            self._submit(self._parts, min(LOT, ticks - done))
        return self._parts


class OneWorkgroup(WgslKernel):
    sources = "plain_mail", "one_workgroup"
    chunk = 512

    def _plan(self) -> None:
        grid, limits = self._model.grid, self._device.limits
        self._parts = self._fewest_parts()
        if not self._is_software:
            names = "max-compute-invocations-per-workgroup", "max-compute-workgroup-size-x"
            self._threads = min(1024, *(limits[name] for name in names))
            return
        # Over a step, each loop over a tile turns this often, and holds a product's loop or none.
        passes = 1 + -(-_tile(grid, self._parts) // self._threads)
        products = 4 * (padded(grid.angles) // 4 + 2) + 2 * (padded(grid.rows) // 4 + 2)
        # A loop in a branch that is not taken costs a turn as well.
        turns = self._parts * (passes * (products + 12) + 64) + 2 * MOST_UNKNOWNS
        self.chunk = min(self.chunk, LOOP_TURNS // turns - 1)
        if self.chunk < 1:
            raise Unavailable(
                f"{self.device_name} caps a shader's loops below one step of this grid"
            )

    def _launch(self, ticks: int) -> int:
        return self._submit(1)


class Persistent(WgslKernel):
    """Making one tries a whole chunk, to find whether this adapter can run it."""

    sources = ("persistent",)

    def __init__(self, model: PackedModel, device: Any | None) -> None:
        super().__init__(model, device)
        fields = np.zeros((2, 3, model.grid.rows, model.grid.angles), "f4")
        self.load([PackedState(fields, np.zeros((), PLAYER), model.strokes, np.zeros((), "f4"))])
        try:
            self.advance(1)  # where it stalls, this says so soonest
            self.advance(self.chunk)
        except Incomplete as reason:
            raise Unavailable(f"wgsl_persistent cannot run here: {reason}") from None

    def _launch(self, ticks: int) -> int:
        return self._submit(self._parts)


KERNELS: dict[str, type[WgslKernel]] = {
    "wgsl_dispatch": Dispatch,
    "wgsl_one_workgroup": OneWorkgroup,
    "wgsl_persistent": Persistent,
}


def _tile(grid: Grid, parts: int) -> int:
    rings, columns = -(-grid.rows // parts) + 2, 2 * -(-grid.wavenumbers // parts)
    return max(rings * padded(grid.angles), columns * padded(grid.rows))
