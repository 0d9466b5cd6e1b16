"""Choosing and opening the device of a `wgpu` subject.

The subject gets `arrays`, and may use `dispatch`. The `interceptor` rewrites each `shader` that it
runs. wgpu is imported late, since `from oracle import dispatch_wgsl` must work without it.
"""

import re
from typing import Any

from oracle.model.problem import Kind, Stop

_GET_A_DRIVER = "for a software one, run `sudo apt-get install mesa-vulkan-drivers`"


def choose_adapter(device: str | None) -> Any:
    """The best adapter, or the best that "cpu" or "gpu" names. "gpu:1" is the second best."""
    import wgpu

    kind, _, index = (device or "").partition(":")
    adapters = sorted(wgpu.gpu.enumerate_adapters_sync(), key=_rank)
    fitting = [adapter for adapter in adapters if kind in ("", kind_of(adapter))]
    # OpenGL shows the same hardware once more, with lower limits.
    fitting = [adapter for adapter in fitting if _rank(adapter)[:2] == _rank(fitting[0])[:2]]
    try:
        return fitting[int(index or 0)]
    except (IndexError, ValueError):
        advice = _GET_A_DRIVER if device in (None, "cpu") else 'it takes "cpu", "gpu" or "gpu:N"'
        what = f"device {device}" if device else "adapter"
        raise Stop(Kind.MISSING, f"wgpu has no {what} here; {advice}") from None


def open_device(adapter: Any) -> Any:
    import wgpu

    try:
        return adapter.request_device_sync(
            required_features=sorted({"shader-f16"} & adapter.features),
            required_limits=adapter.limits,
        )
    except (RuntimeError, wgpu.GPUError) as error:
        raise Stop(Kind.MISSING, f"wgpu cannot open {name_of(adapter)}: {error}") from None


def kind_of(adapter: Any) -> str:
    """Whether it is a "gpu", or software on the "cpu". OpenGL does not always tell."""
    known = re.search("llvmpipe|softpipe|swiftshader", adapter.info["device"], re.IGNORECASE)
    return "cpu" if adapter.info["adapter_type"] == "CPU" or known else "gpu"


def name_of(adapter: Any) -> str:
    name, backend = adapter.info["device"], adapter.info["backend_type"]
    if kind_of(adapter) == "cpu":
        return f"cpu ({name.partition(' (')[0]}, software {backend})"
    return f"gpu ({name}, {backend})"


def _rank(adapter: Any) -> tuple[bool, bool, bool]:
    info, is_software = adapter.info, kind_of(adapter) == "cpu"
    return is_software, "GL" in info["backend_type"], info["adapter_type"] != "DiscreteGPU"
