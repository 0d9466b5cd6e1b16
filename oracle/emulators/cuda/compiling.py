"""Wrappers under torch.compile, which traces them instead of running them."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch

from . import tensors
from .callers import is_wrapper_module
from .hardware import DEVICE

_UNTRACEABLE = "only with a CUDA device can a Triton kernel be part of a graph"


@cache
def prepare_compiler() -> None:
    """For the rest of the process, traced wrappers find the device, and may launch kernels."""
    from torch._dynamo import eval_frame
    from torch._dynamo.types import FrameAction, FrameExecStrategy
    from torch._dynamo.variables import TensorVariable
    from torch._dynamo.variables.torch import get_overridable_functions

    for name, answer in ("method_attr_is_cuda", True), ("method_attr_device", DEVICE):
        setattr(TensorVariable, name, _answering(getattr(TensorVariable, name), answer))
    get_overridable_functions().update(tensors.FACTORIES)  # or `device=` would bypass the mode
    # Between graphs, the simulation runs as it does without the compiler.
    never_compiled = FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP)
    for function in tensors.Mode.__torch_function__, tensors.passes_for_cuda:
        eval_frame.set_code_exec_strategy(function.__code__, never_compiled)
    if find_spec("triton"):
        from triton.runtime import KernelInterface

        for kind in KernelInterface, *KernelInterface.__subclasses__():
            if "__getitem__" in vars(kind):
                kind.__getitem__ = _between_graphs(kind.__getitem__)


def _answering(original: Callable[[Any, Any], Any], answer: object) -> Callable[[Any, Any], Any]:
    """The tracer answers for an attribute of a tensor itself, without asking the tensor."""
    from torch._dynamo.variables import ConstantVariable

    def attribute(tensor: Any, tracer: Any) -> Any:
        is_on_cpu = tensor.device is not None and tensor.device.type == "cpu"
        if is_on_cpu and is_wrapper_module(tracer.f_globals.get("__name__", "")):
            return ConstantVariable.create(answer)
        return original(tensor, tracer)

    return attribute


def _between_graphs(with_grid: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """`kernel[grid]`, as a launch that breaks the graph: the interpreter cannot be traced."""

    def launcher(kernel: Any, grid: Any) -> Any:
        return torch.compiler.disable(with_grid(kernel, grid), reason=_UNTRACEABLE)

    return torch.compiler.disable(launcher, reason=_UNTRACEABLE)
