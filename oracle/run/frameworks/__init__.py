"""One adapter for each kind of array. Each is imported only by a worker that needs it."""

import os
from importlib import import_module

from oracle.errors import extra

from ..messages import Stop
from .base import Framework

__all__ = ["Framework", "start"]


def start(name: str, device: str | None) -> Framework:
    """The framework on the given device, or on its best one."""
    if name != "jax":  # the check file imports JAX, which must leave the accelerator alone
        os.environ["JAX_PLATFORMS"] = "cpu"
    try:
        module = import_module(f".{name}_arrays", __name__)
    except ImportError as error:
        needs = f"{'a CUDA device, and ' * (name == 'cupy')}{extra(name)}"
        raise Stop("missing", f"it needs {needs} ({error})") from None
    return module.Adapter(device)
