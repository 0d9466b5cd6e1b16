"""What a kernel's wrapper finds when it asks about the device: a small Hopper GPU."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import driver
from triton.runtime.autotuner import Autotuner

from .faults import unsupported
from .patching import replaces

TARGET = GPUTarget("cuda", 90, 32)

_PROPERTIES = {
    "max_num_regs": 65536,
    "max_shared_mem": 232448,
    "multiprocessor_count": 4,  # so few that a persistent kernel loops, even on a small case
    "warpSize": TARGET.warp_size,
}


class _StandIn(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise unsupported(f"a wrapper that needs a real device's or compiled kernel's `{name}`")


class Compiled(_StandIn):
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


def _is_cpu(device: Any) -> bool:
    return isinstance(device, torch.device) and device.type == "cpu"


@replaces(torch.cuda.device, "__init__")
def _select_device(original: Callable[..., None], self: Any, device: Any) -> None:
    """For `with torch.cuda.device(x.device)`. A negative index selects nothing."""
    original(self, -1 if _is_cpu(device) else device)


@replaces(torch.cuda)
def get_device_properties(original: Callable[..., Any], device: Any = None) -> Any:
    """torch's `get_device_capability` and `get_device_name` read this too."""
    if torch.cuda.is_available() and not _is_cpu(device):
        return original(device)
    return _StandIn(
        name="Triton interpreter",
        major=TARGET.arch // 10,
        minor=TARGET.arch % 10,
        multi_processor_count=_PROPERTIES["multiprocessor_count"],
        shared_memory_per_block_optin=_PROPERTIES["max_shared_mem"],
        warp_size=TARGET.warp_size,
    )


driver.set_active(
    _StandIn(
        get_active_torch_device=lambda: torch.device("cpu"),
        get_current_device=lambda: 0,
        get_current_stream=lambda device=None: 0,
        get_current_target=lambda: TARGET,
        get_device_capability=lambda device=None: divmod(TARGET.arch, 10),
        utils=_StandIn(get_device_properties=lambda device: dict(_PROPERTIES)),
    )
)
