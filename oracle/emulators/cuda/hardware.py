"""The simulated device, a small Hopper GPU, as torch and Triton's driver describe it."""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch

DEVICE = torch.device("cuda", 0)


class Gap(NotImplementedError):
    """A wrapper needs a part of CUDA that is not simulated."""


@dataclass(frozen=True)
class Properties:
    """Every field of `torch.cuda.get_device_properties`, so that any other is a mistake."""

    name: str = "NVIDIA H100 (simulated)"  # wrappers look for the maker and the model in it
    gcnArchName: str = name
    uuid: str = "00000000-0000-0000-0000-000000000000"
    major: int = 9
    minor: int = 0
    multi_processor_count: int = 4  # so few that a persistent kernel loops, even on a small case
    warp_size: int = 32
    max_threads_per_block: int = 1024
    max_threads_per_multi_processor: int = 2048
    regs_per_multiprocessor: int = 65536
    shared_memory_per_block: int = 49152
    shared_memory_per_block_optin: int = 232448
    shared_memory_per_multiprocessor: int = 233472
    L2_cache_size: int = 50 * 2**20
    total_memory: int = 80 * 2**30
    clock_rate: int = 1_980_000
    memory_clock_rate: int = 2_619_000
    memory_bus_width: int = 5120
    is_integrated: int = 0
    is_multi_gpu_board: int = 0
    pci_bus_id: int = 0
    pci_device_id: int = 0
    pci_domain_id: int = 0


PROPERTIES = Properties()
CAPABILITY = PROPERTIES.major, PROPERTIES.minor

# What Triton's driver sets on its instances, where `hasattr` of its class does not find it.
_DRIVER_FIELDS = {"launcher_cls"}
_UTILS_FIELDS = {"load_binary", "unload_module", "launch", "set_printf_fifo_size"}
_UTILS_FIELDS |= {"cuOccupancyMaxActiveClusters", "fill_tma_descriptor"}
_UTILS_FIELDS |= {"fill_tma_descriptor_tiled", "fill_tma_descriptor_im2col"}


def triton_driver(device: torch.device, gap: Callable[[str], BaseException]) -> Any:
    """A `triton.runtime.driver.active`. It raises `gap(name)` for what only the real one has."""
    from triton.backends.compiler import GPUTarget
    from triton.backends.nvidia.driver import CudaDriver

    def shard_of(real: set[str], **members: Any) -> Any:
        class SimulatedDriver(SimpleNamespace):
            def __getattr__(self, name: str) -> Any:
                if name in real and not name.startswith("__"):
                    raise gap(name)
                return super().__getattribute__(name)

        return SimulatedDriver(**members)

    limits = {
        "max_num_regs": PROPERTIES.regs_per_multiprocessor,
        "max_shared_mem": PROPERTIES.shared_memory_per_block_optin,
        "mem_bus_width": PROPERTIES.memory_bus_width,
        "mem_clock_rate": PROPERTIES.memory_clock_rate,
        "multiprocessor_count": PROPERTIES.multi_processor_count,
        "sm_clock_rate": PROPERTIES.clock_rate,
        "warpSize": PROPERTIES.warp_size,
    }
    target = GPUTarget("cuda", 10 * PROPERTIES.major + PROPERTIES.minor, PROPERTIES.warp_size)
    common = {
        "get_current_device": lambda: 0,
        "set_current_device": lambda device: None,
        "get_device_capability": lambda device=None: CAPABILITY,
    }
    return shard_of(
        {*dir(CudaDriver), *_DRIVER_FIELDS},
        **common,
        is_active=lambda: True,
        get_active_torch_device=lambda: device,
        get_current_stream=lambda device=None: 0,
        get_current_target=lambda: target,
        get_device_interface=lambda: torch.cuda,
        utils=shard_of(_UTILS_FIELDS, **common, get_device_properties=lambda device: dict(limits)),
    )
