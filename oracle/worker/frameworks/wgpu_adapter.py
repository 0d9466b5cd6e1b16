"""WebGPU subjects. The guards stay on the host, and what a subject binds is mirrored for a call."""

import logging
import re
from collections.abc import Callable
from logging.handlers import BufferingHandler
from typing import Any

import numpy as np
import wgpu

from oracle.emulators.webgpu import choose_adapter, kind_of, name_of, open_device
from oracle.emulators.webgpu.arrays import BAND, USAGE, DeviceArray, download
from oracle.emulators.webgpu.dispatch import find_flaw
from oracle.emulators.webgpu.interceptor import Interceptor
from oracle.model.dtypes import is_sub_byte
from oracle.model.problem import Kind, Stop

from . import Arrays, Forward, Framework

_LOST = re.compile(r"device (is |was |has been )?(lost|destroyed)|DeviceLost", re.IGNORECASE)
_CAPPED = "llvmpipe stops a thread's loops after 65,535 turns in all; a GPU does not"


class Adapter(Framework):
    packs = True

    def __init__(self, device: str | None, is_guarded: bool = True) -> None:
        adapter = choose_adapter(device)
        self.device, self.device_type = name_of(adapter), kind_of(adapter)
        self._device, self.accelerated = open_device(adapter), self.device_type == "gpu"
        self.is_emulated = device is None and not self.accelerated
        self._interceptor = self._intercepted() if is_guarded else None
        self._arrays: dict[int, DeviceArray] = {}  # of this case, by their host address
        self._log = BufferingHandler(capacity=2**20)  # wgpu only logs that a device is lost
        self._log.setLevel(logging.ERROR)
        logging.getLogger("wgpu").addHandler(self._log)

    def _intercepted(self) -> Interceptor:
        try:
            interceptor = Interceptor(self._device, caps_loops="llvmpipe" in self.device)
            flaw = find_flaw(self._device)
        except Exception as error:
            flaw = f"{type(error).__name__}: {error}"
        if flaw:
            raise Stop(Kind.MISSING, f"the guard bands do not fit wgpu {wgpu.__version__}: {flaw}")
        return interceptor

    def typed(self, bits: np.ndarray, dtype: np.dtype) -> DeviceArray:
        if (address := bits.ctypes.data) not in self._arrays:
            held = bits.view(np.uint8 if is_sub_byte(dtype) else dtype)
            self._arrays[address] = DeviceArray(
                self._device, held, BAND if self._interceptor else 0
            )
        return self._arrays[address]

    def is_array(self, value: Any) -> bool:
        return isinstance(value, DeviceArray) or super().is_array(value)

    def snapshot(self, array: Any) -> tuple[Any, str]:
        return super().snapshot(array.read() if isinstance(array, DeviceArray) else array)

    def call(self, function: Forward, inputs: Arrays) -> dict[str, Any]:
        arrays = list(self._arrays.values())
        for array in arrays:
            array.upload()
        try:
            outputs = function(inputs)
        finally:  # what follows from a cut loop, an exception too, is no fault of the subject's
            is_lost = _LOST.search(self._logged())
            if self._interceptor and not is_lost and self._interceptor.cut_a_loop_short():
                raise Stop(Kind.DRIVER_LIMIT, _CAPPED)
        download(arrays)
        for array in arrays:
            array.is_on_device = False
        if _LOST.search(logged := self._logged()):
            raise RuntimeError(logged)
        return outputs

    def classify(self, error: Exception) -> Kind:
        if _LOST.search(f"{error} {self._logged()}"):
            return Kind.CRASH
        is_full = isinstance(error, wgpu.GPUOutOfMemoryError)
        return Kind.OUT_OF_MEMORY if is_full else super().classify(error)

    def release(self) -> None:
        self._arrays.clear()
        if self._interceptor:
            self._interceptor.release()
        self._log.flush()

    def keep_on_device(self, arrays: Arrays) -> dict[str, Any]:
        for array in arrays.values():
            array.upload()
        self._device.queue.submit([])  # which starts the uploads
        return dict(arrays)

    def finish(self, results: object) -> None:
        self._device.queue.on_submitted_work_done_sync()

    def copier(self, size: int) -> Callable[[], object]:
        device, size = self._device, -(-size // 4) * 4
        part = min(size, device.limits["max-buffer-size"] // 4 * 4)
        source, target = (device.create_buffer(size=part, usage=USAGE) for _ in range(2))

        def copy() -> None:
            encoder = device.create_command_encoder()
            for done in range(0, size, part or 1):
                encoder.copy_buffer_to_buffer(source, 0, target, 0, min(part, size - done))
            device.queue.submit([encoder.finish()])

        return copy

    def _logged(self) -> str:
        return "\n".join(record.getMessage() for record in self._log.buffer)
