"""What a `wgpu` subject runs on: a `device`, the `arrays` that it is given, and `dispatch`.

`watch` stands between the subject and its device. At each dispatch it runs a `twin` of the
pipeline, whose `shader` can reach the guard bands and reports a loop that the driver cut short.
"""

import re
from typing import Any

import wgpu

from oracle.model.problem import Kind, Stop

_GET_A_DRIVER = "for a software one, run `sudo apt-get install mesa-vulkan-drivers`"


def choose_adapter(device: str | None) -> Any:
    """The best of all, or of those that "cpu" or "gpu" names. "gpu:1" is the second best."""
    kind, _, index = (device or "").partition(":")
    adapters = sorted(wgpu.gpu.enumerate_adapters_sync(), key=_rank)
    fitting = [adapter for adapter in adapters if kind in ("", _kind(adapter))]
    # OpenGL shows the same hardware once more, with lower limits.
    fitting = [adapter for adapter in fitting if _rank(adapter)[:2] == _rank(fitting[0])[:2]]
    try:
        return fitting[int(index or 0)]
    except (IndexError, ValueError):
        advice = _GET_A_DRIVER if device in (None, "cpu") else 'it takes "cpu", "gpu" or "gpu:N"'
        what = f"device {device}" if device else "adapter"
        raise Stop(Kind.MISSING, f"wgpu has no {what} here; {advice}") from None


def open_device(adapter: Any) -> Any:
    try:
        return adapter.request_device_sync(
            required_features=sorted({"shader-f16"} & adapter.features),
            required_limits=adapter.limits,
        )
    except (RuntimeError, wgpu.GPUError) as error:
        raise Stop(Kind.MISSING, f"wgpu cannot open {name_of(adapter)}: {error}") from None


def is_software(adapter: Any) -> bool:
    """OpenGL does not always say so."""
    known = re.search("llvmpipe|softpipe|swiftshader", adapter.info["device"], re.IGNORECASE)
    return adapter.info["adapter_type"] == "CPU" or bool(known)


def name_of(adapter: Any) -> str:
    name, backend = adapter.info["device"], adapter.info["backend_type"]
    if is_software(adapter):
        return f"cpu ({name.partition(' (')[0]}, software {backend})"
    return f"gpu ({name}, {backend})"


def _kind(adapter: Any) -> str:
    return "cpu" if is_software(adapter) else "gpu"


def _rank(adapter: Any) -> tuple[bool, bool, bool]:
    info = adapter.info
    return is_software(adapter), "GL" in info["backend_type"], info["adapter_type"] != "DiscreteGPU"
