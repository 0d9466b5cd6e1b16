"""What wrappers find in `torch.cuda` and its like. Work is done at once, on whichever stream."""

import itertools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import ModuleType
from typing import Any

import torch

from .hardware import CAPABILITY, DEVICE, PROPERTIES, Gap
from .tensors import is_cuda

_handles = itertools.count()


class Event:
    device, cuda_event = DEVICE, 0

    def __init__(
        self,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
    ) -> None:
        self.enable_timing = enable_timing

    def record(self, stream: "Stream | None" = None) -> None:
        """The event has happened as soon as it is recorded."""

    wait = record

    def synchronize(self) -> None:
        """There is nothing to wait for."""

    def query(self) -> bool:
        return True

    def elapsed_time(self, end_event: "Event") -> float:
        """Nothing is timed, so a wrapper that tunes itself makes the same choice in every run."""
        return 1.0

    def ipc_handle(self) -> bytes:
        raise Gap("an event cannot be shared with another process")


class Stream(torch.Stream):
    """A simulated stream. It is one of torch's, so that `Tensor.record_stream` takes it."""

    device: Any = DEVICE
    device_index: Any = 0
    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__

    def __new__(cls, *args: Any, **kwargs: Any) -> "Stream":
        return super().__new__(cls, "cpu")

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self.priority = priority
        self.cuda_stream = self._as_parameter_ = next(_handles)
        self._earlier: list[Stream] = []

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def wait_event(self, event: Any) -> None:
        """There is nothing to wait for."""

    def wait_stream(self, stream: Any) -> None:
        """There is nothing to wait for."""

    def record_event(self, event: Any = None) -> Any:
        return event or Event()

    def __enter__(self) -> "Stream":
        self._earlier.append(_current)
        _set_stream(self)
        return self

    def __exit__(self, *error: object) -> None:
        _set_stream(self._earlier.pop())


_current = _DEFAULT = Stream()


def _set_stream(stream: Stream | None) -> None:
    global _current
    _current = stream or _current


def _on_stream(stream: Stream | None) -> AbstractContextManager[Any]:
    return stream or nullcontext()


def _external_stream(stream_ptr: int, device: Any = None) -> Stream:
    stream = Stream()
    stream.cuda_stream = stream._as_parameter_ = stream_ptr
    return stream


class _Selected(nullcontext[None]):
    """`torch.cuda.device` and its kin. Every index names the one device."""

    idx = 0

    def __init__(self, device: Any) -> None:
        super().__init__()


class _AnyEvent(Event):
    """`torch.Event`, which also takes a device."""

    def __init__(self, device: Any = None, **options: bool) -> None:
        super().__init__(**options)


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)


class Generator(torch._C.Generator, metaclass=_AnyGenerator):
    """`torch.Generator`, which gives the CPU's numbers when it is asked for CUDA's."""

    def __new__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator("cpu" if is_cuda(device) else device)


_available = False


@contextmanager
def availability(answer: bool) -> Iterator[None]:
    """Set what `torch.cuda.is_available()` tells wrappers."""
    global _available
    earlier, _available = _available, answer
    try:
        yield
    finally:
        _available = earlier


def _nothing(device: Any = None) -> None:
    """Selecting the one device, waiting for it and resetting its counters all do nothing."""


def _all_free(device: Any = None) -> tuple[int, int]:
    return PROPERTIES.total_memory, PROPERTIES.total_memory


@contextmanager
def _profiled(msg: str, *args: Any, **kwargs: Any) -> Iterator[None]:
    yield


class _Unknown:
    """A table that torch leaves empty with no GPU. A wrapper that reads it is not to blame."""

    def __init__(self, what: str) -> None:
        self._what = what

    def __getitem__(self, key: object) -> Any:
        raise Gap(f"{self._what} are not simulated")


_COMMON: dict[str, Any] = {
    "is_available": lambda: _available,
    "device_count": lambda: int(_available),
    "current_stream": lambda device=None: _current,
    "set_stream": _set_stream,
    "synchronize": _nothing,
    "reset_peak_memory_stats": _nothing,
    **dict.fromkeys(["memory_allocated", "max_memory_allocated"], lambda device=None: 0),
    **dict.fromkeys(["memory_reserved", "max_memory_reserved"], lambda device=None: 0),
}

_TENSOR_TYPES = [name for name in torch.cuda.__all__ if name.endswith("Tensor")]

# What wrappers get in place of each module's members. For any other name, they get the real one.
STAND_INS: dict[ModuleType, dict[str, Any]] = {
    torch: {
        "Event": _AnyEvent,
        "Generator": Generator,
        "Stream": Stream,
        "get_device_module": lambda device=None: torch.get_device_module(device or "cuda"),
    },
    torch.backends.cuda: {"is_built": lambda: True},
    torch.cuda: {
        **_COMMON,
        **{name: getattr(torch, name) for name in _TENSOR_TYPES},
        **dict.fromkeys(["device", "_DeviceGuard"], _Selected),
        "device_of": lambda obj: _Selected(0),
        "init": _nothing,
        "is_initialized": lambda: _available,
        "current_device": lambda: 0,
        "set_device": _nothing,
        "get_device_properties": lambda device=None: PROPERTIES,
        "get_device_capability": lambda device=None: CAPABILITY,
        "get_device_name": lambda device=None: PROPERTIES.name,
        "is_bf16_supported": lambda including_emulation=True: True,
        "is_tf32_supported": lambda: True,
        "mem_get_info": _all_free,
        "memory_stats": lambda device=None: _Unknown("the allocator's statistics"),
        "default_generators": _Unknown("the states of CUDA's random generators"),
        "get_rng_state": lambda device="cuda": torch.get_rng_state(),
        "set_rng_state": lambda new_state, device="cuda": torch.set_rng_state(new_state),
        "Event": Event,
        "Stream": Stream,
        "ExternalStream": _external_stream,
        "stream": _on_stream,
        "StreamContext": _on_stream,
        "default_stream": lambda device=None: _DEFAULT,
        "is_current_stream_capturing": lambda: False,
    },
    torch.cuda.nvtx: {
        **dict.fromkeys(["range_push", "range_start", "mark"], lambda msg: 0),
        "range_pop": lambda: 0,
        "range_end": lambda range_id: None,
        "range": _profiled,
    },
    torch.accelerator: {
        **_COMMON,
        "current_accelerator": lambda check_available=False: torch.device("cuda"),
        "current_device_index": lambda: 0,
        "set_device_index": _nothing,
        "device_index": _Selected,
        "empty_cache": _nothing,
        "get_memory_info": _all_free,
    },
    torch.version: {"cuda": torch.version.cuda or "13.0"},
}
