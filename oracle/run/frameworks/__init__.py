"""One adapter for each kind of array. Each is imported only by a worker that needs it."""

import os
from importlib import import_module

from oracle.errors import extra

from ..messages import Stop
from .base import Framework

__all__ = ["Framework", "keep_jax_off_the_accelerator", "start"]


def keep_jax_off_the_accelerator(name: str) -> None:
    """The check file imports JAX, whichever framework its subject uses."""
    if name != "jax":
        os.environ["JAX_PLATFORMS"] = "cpu"


def start(name: str, device: str | None) -> Framework:
    """The framework on the given device, or on its best one."""
    keep_jax_off_the_accelerator(name)
    try:
        module = import_module(f".{name}_arrays", __name__)
    except ImportError as error:
        needs = f"{'a CUDA device, and ' * (name == 'cupy')}{extra(name)}"
        raise Stop("missing", f"it needs {needs} ({error})") from None
    return module.Adapter(device)
