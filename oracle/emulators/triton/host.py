"""What a kernel's wrapper finds when it asks about the device: a small Hopper GPU."""

from collections.abc import Callable
from typing import Any

import torch
from triton.runtime import driver
from triton.runtime.autotuner import Autotuner

from oracle.model.problem import Stop

from .. import wrap
from ..cuda.hardware import PROPERTIES, triton_driver
from .faults import unsupported


def _lacking(name: str) -> Stop:
    return unsupported(f"a wrapper that needs a real device's or compiled kernel's `{name}`")


DRIVER = triton_driver(torch.device("cpu"), _lacking)
TARGET = DRIVER.get_current_target()


class StandIn:
    """A part of a compiled kernel. To ask for what it lacks makes the subject `not_run`."""

    def __init__(self, **members: Any) -> None:
        vars(self).update(members)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "result":  # by which Triton tells a future
            raise AttributeError(name)
        raise _lacking(name)


def install() -> None:
    driver.set_active(DRIVER)
    # There is nothing to time, so all of an autotuner's configs tie and the first is run.
    wrap(Autotuner, "_bench", lambda *args, **kwargs: [0.0] * 3)
    wrap(torch.cuda.device, "__init__", _select_device)
    wrap(torch.cuda, "get_device_properties", _device_properties)


def _is_simulated(device: Any) -> bool:
    """Whether it stands for the CPU: a CPU tensor's `device`, or anything where there is no GPU."""
    is_cpu = isinstance(device, torch.device) and device.type == "cpu"
    return is_cpu or not torch.cuda.is_available()


def _select_device(original: Callable[..., None], self: Any, device: Any) -> None:
    """For `with torch.cuda.device(x.device)`. A negative index selects nothing."""
    original(self, -1 if _is_simulated(device) else device)


def _device_properties(original: Callable[..., Any], device: Any = None) -> Any:
    """torch's `get_device_capability` and `get_device_name` read this too."""
    return PROPERTIES if _is_simulated(device) else original(device)
