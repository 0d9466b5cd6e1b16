"""With no GPU, the CPU stands in for the CUDA device that a kernel's wrapper asks for.

Only wrappers are told that there is a device. torch, Triton and the oracle see the CPU.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from types import ModuleType
from typing import Any
from unittest.mock import patch

import torch

from . import runtime, tensors
from .hardware import DEVICE, Gap, triton_driver
from .tensors import is_wrapper


def is_on() -> bool:
    """Whether this process is simulating a device now."""
    return isinstance(torch.Tensor.is_cuda, property)


@contextmanager
def simulated_cuda(is_available: bool = True) -> Iterator[None]:
    """Let wrappers find a CUDA device. `torch.cuda.is_available()` gives `is_available`."""
    with ExitStack() as stack:
        stack.enter_context(runtime.availability(is_available))
        if not is_on():
            for module, members in runtime.STAND_INS.items():
                stack.enter_context(_showing_wrappers(module, members))
            raw_stream = "_cuda_getCurrentRawStream"  # for launchers that avoid a Stream's cost
            stack.enter_context(patch.object(torch._C, raw_stream, lambda index: 0, create=True))
            is_cuda = property(tensors.passes_for_cuda)
            stack.enter_context(patch.object(torch.Tensor, "is_cuda", is_cuda))
            stack.enter_context(tensors.simulated())
            if find_spec("triton"):
                stack.enter_context(_triton())
        yield


@contextmanager
def importing_again(is_available: bool) -> Iterator[None]:
    """`simulated_cuda` for a file's second import, which may define its custom ops again."""
    define = torch.library.Library.define

    def define_once(library: Any, schema: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return define(library, schema, *args, **kwargs)
        except RuntimeError as error:
            if "multiple times" not in str(error):
                raise
            return schema.partition("(")[0]

    with simulated_cuda(is_available), patch.object(torch.library.Library, "define", define_once):
        yield


@contextmanager
def _showing_wrappers(module: ModuleType, members: dict[str, Any]) -> Iterator[None]:
    """Show wrappers `members` in place of the module's own, unless they have replaced one."""
    own = vars(module)
    originals = {name: own.get(name) for name in members}

    class View(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            is_replaced = name in members and own.get(name) is originals[name]
            if is_replaced and is_wrapper(sys._getframe(1)):
                return members[name]
            return super().__getattribute__(name)

    earlier, module.__class__ = module.__class__, View
    try:
        yield
    finally:
        module.__class__ = earlier


@contextmanager
def _triton() -> Iterator[None]:
    """Give Triton a simulated driver. Outside a worker, a launch does nothing."""
    from triton import knobs
    from triton.runtime import Autotuner, JITFunction, driver

    def gap(name: str) -> Gap:
        return Gap(f"the simulated driver has no `{name}`")

    with ExitStack() as stack:
        if not knobs.runtime.interpret:
            for kernel in JITFunction, Autotuner:
                stack.enter_context(patch.object(kernel, "run", lambda *args, **kwargs: None))
        stack.enter_context(patch.object(driver, "_active", triton_driver(DEVICE, gap)))
        yield
