"""CuPy subjects, and through them raw CUDA. CuPy has no FP8, so those arrays go as uint8."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any
from unittest.mock import patch

import cupy
import numpy as np

from oracle.machine import IS_SANITIZED
from oracle.model.dtypes import is_fp8, is_sub_byte
from oracle.model.memory import GUARD, MOST_WATCHED, Shape
from oracle.model.problem import Kind, Stop

from . import Captured, Framework
from .stream_delay import StreamDelay

_BAND = 8 * GUARD  # bytes, since an allocator is not told the dtype


class Adapter(Framework):
    accelerated, captures = True, not IS_SANITIZED  # a capture needs the memory pool
    packs = True

    def __init__(self, device: str | None, is_guarded: bool = True) -> None:
        kind, _, index = (device or "cuda").partition(":")
        try:
            if kind != "cuda":
                raise ValueError(kind)
            self._device = cupy.cuda.Device(int(index or 0))
            self._device.use()
            name = cupy.cuda.runtime.getDeviceProperties(self._device.id)["name"].decode()
        except (RuntimeError, ValueError):
            raise Stop(Kind.MISSING, f"CuPy has no device {device or 'cuda'} here") from None
        self.device, self.device_type = f"cuda ({name})", "cuda"
        if not cupy.cuda.runtime.is_hip:  # ROCm has numbers of its own
            self.capability = int(self._device.compute_capability)
        self._side_stream, self.streams = cupy.cuda.Stream(non_blocking=True), CupyStreams()
        if IS_SANITIZED:
            cupy.cuda.set_allocator(None)

    def allocate(self, count: int, width: int, sparse: bool) -> Any:
        return cupy.empty(count, f"i{width}")

    def view(self, memory: Any, shape: Shape, strides: Shape, offset: int) -> Any:
        width = memory.itemsize
        steps = tuple(step * width for step in strides)
        return cupy.ndarray(shape, memory.dtype, memory.data + offset * width, steps)

    def upload(self, array: np.ndarray) -> Any:
        return cupy.asarray(array)

    def download(self, array: Any) -> np.ndarray:
        return cupy.asnumpy(array)

    def typed(self, bits: Any, dtype: np.dtype) -> Any:
        return bits.view(np.uint8 if is_fp8(dtype) or is_sub_byte(dtype) else dtype)

    def is_array(self, value: Any) -> bool:
        return isinstance(value, cupy.ndarray)

    def stands_for(self, found: str, wanted: np.dtype) -> bool:
        return (found == "uint8" and is_fp8(wanted)) or super().stands_for(found, wanted)

    def snapshot(self, array: Any) -> tuple[Any, str]:
        bits = array.view(f"i{array.itemsize}") if array.itemsize <= 8 else array
        return bits.copy(order="C"), array.dtype.name

    def seed(self, seed: int) -> None:
        super().seed(seed)
        cupy.random.seed(seed)

    def wait(self) -> None:
        self._device.synchronize()

    def capture(self, call: Callable[[], dict[str, Any]]) -> Captured:
        with self._side_stream as stream:
            call()  # libraries set up each stream on first use
            self._device.synchronize()
            stream.begin_capture()
            try:
                outputs = call()
            except BaseException:
                with suppress(RuntimeError):  # it says less than what broke the capture
                    stream.end_capture()
                raise
            graph = stream.end_capture()

        def replay() -> None:
            self._device.synchronize()
            graph.launch(stream)
            self._device.synchronize()

        return outputs, replay

    @contextmanager
    def watch_allocations(self, poison: int) -> Iterator[None]:
        """Poison and guard each allocation, through the hook that all of CuPy's functions use."""
        allocate, bands = cupy.cuda.get_allocator(), list[Any]()

        def guarded(size: int) -> Any:
            if not size:
                return allocate(size)
            memory = allocate(size + 2 * _BAND)
            memory.memset_async(poison, size + 2 * _BAND)
            cupy.cuda.get_current_stream().synchronize()  # it may be used on another stream
            if _BAND and len(bands) < 2 * MOST_WATCHED:
                bands.extend(cupy.ndarray(_BAND, np.uint8, memory + at) for at in (0, _BAND + size))
            return memory + _BAND

        with cupy.cuda.using_allocator(guarded):
            yield
        if any((band.get() != poison).any() for band in bands):
            raise Stop(Kind.OUT_OF_BOUNDS, "it wrote outside an array that it allocated")

    def classify(self, error: Exception) -> Kind:
        try:
            self._device.synchronize()
        except RuntimeError:  # after a fault, every call to the device fails
            return Kind.CRASH
        return super().classify(error)

    def release(self) -> None:
        # A huge case must not keep the device's memory from other workers.
        if (pool := cupy.get_default_memory_pool()).total_bytes() > 2**32:
            with suppress(RuntimeError):  # the device has faulted, which the case reports
                pool.free_all_blocks()


class CupyStreams:
    def __init__(self) -> None:
        self._caller = cupy.cuda.Stream(non_blocking=True)
        self._delay = StreamDelay(cupy.cuda.runtime.is_hip)

    def as_caller(self) -> AbstractContextManager[Any]:
        return self._caller

    def delay(self, seconds: float) -> None:
        self._delay(cupy.cuda.get_current_stream().ptr, seconds)

    def seconds_for(self, call: Callable[[], object]) -> float:
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        call()
        end.record()
        end.synchronize()
        return cupy.cuda.get_elapsed_time(start, end) / 1000

    @contextmanager
    def on_other_streams(self, action: Callable[[], None]) -> Iterator[None]:
        streams = cupy.cuda.Stream
        enter, leave = streams.__enter__, streams.__exit__

        def visiting(method: Callable[..., Any]) -> Callable[..., Any]:
            def wrapper(stream: Any, *args: Any, **kwargs: Any) -> Any:
                result = method(stream, *args, **kwargs)
                if stream.ptr != self._caller.ptr:
                    enter(stream)
                    action()
                    leave(stream, None, None, None)
                return result

            return wrapper

        with ExitStack() as stack:
            for name in "__enter__", "use", "wait_event":
                stack.enter_context(patch.object(streams, name, visiting(getattr(streams, name))))
            yield
