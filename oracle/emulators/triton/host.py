"""What a kernel's wrapper finds when it asks about the device: a small Hopper GPU."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from triton.runtime import driver
from triton.runtime.autotuner import Autotuner

from oracle.model.problem import Stop

from ..cuda.hardware import PROPERTIES, triton_driver
from .faults import unsupported
from .patching import replaces


def _lacking(name: str) -> Stop:
    return unsupported(f"a wrapper that needs a real device's or compiled kernel's `{name}`")


driver.set_active(triton_driver(torch.device("cpu"), _lacking))
TARGET = driver.active.get_current_target()


class _StandIn(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise _lacking(name)


class CompiledKernel(_StandIn):
    """What a launch or `warmup` returns. Wrappers size their grids by it."""

    def __init__(self, kernel: Any, num_warps: int) -> None:
        metadata = _StandIn(shared=1024, num_warps=num_warps, target=TARGET)
        super().__init__(_kernel=kernel, name=kernel.__name__, metadata=metadata)
        self.n_regs, self.n_spills = 32, 0

    def _init_handles(self) -> None:
        """There is no binary to load."""

    def __getitem__(self, grid: Any) -> Any:
        return self._kernel[grid]


@replaces(Autotuner)
def _bench(original: Any, *args: Any, **kwargs: Any) -> list[float]:
    """There is nothing to time, so all configs tie and the first is run."""
    return [0.0] * 3


def _is_simulated(device: Any) -> bool:
    """Whether it stands for the CPU: a CPU tensor's `device`, or anything where there is no GPU."""
    is_cpu = isinstance(device, torch.device) and device.type == "cpu"
    return is_cpu or not torch.cuda.is_available()


@replaces(torch.cuda.device, "__init__")
def _select_device(original: Callable[..., None], self: Any, device: Any) -> None:
    """For `with torch.cuda.device(x.device)`. A negative index selects nothing."""
    original(self, -1 if _is_simulated(device) else device)


@replaces(torch.cuda)
def get_device_properties(original: Callable[..., Any], device: Any = None) -> Any:
    """torch's `get_device_capability` and `get_device_name` read this too."""
    return PROPERTIES if _is_simulated(device) else original(device)


@replaces(torch.library)
def wrap_triton(original: Callable[..., Any], kernel: Any) -> Any:
    """Some versions of torch turn down an interpreted kernel."""
    return kernel
