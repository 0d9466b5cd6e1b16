"""Finding a device, and compiling a kernel for it."""

from functools import cache, lru_cache
from typing import Any

import wgpu

from ..errors import Unavailable

_LIMITS = (
    "max-compute-invocations-per-workgroup",
    "max-compute-workgroup-size-x",
    "max-compute-workgroup-storage-size",
)


@cache
def default_device() -> Any:
    try:
        adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
    except RuntimeError:
        adapter = None
    if adapter is None:
        raise Unavailable("wgpu finds no adapter; with no GPU, install mesa-vulkan-drivers")
    return adapter.request_device_sync(required_limits={n: adapter.limits[n] for n in _LIMITS})


@lru_cache(maxsize=32)
def compiled(device: Any, source: str) -> Any:
    module = device.create_shader_module(code=source)
    return device.create_compute_pipeline(layout="auto", compute={"module": module})
