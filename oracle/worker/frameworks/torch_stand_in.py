"""Running a torch subject on the simulated CUDA device, and telling its gaps from mistakes.

It extends the simulation to threads, backward passes, custom ops, autocast and torch.compile.
"""

import re
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, wraps
from importlib.util import find_spec
from types import FrameType
from typing import Any

import torch
from torch.amp import autocast_mode

from oracle.emulators import wrap
from oracle.emulators.cuda import simulated_cuda, tensors
from oracle.emulators.cuda.hardware import DEVICE, Gap
from oracle.emulators.cuda.tensors import is_wrapper, is_wrapper_module, module_of, simulated

from ..mistakes import is_mistake, is_raised

_until_exit = ExitStack()
_DEVICE_MODULES = "torch.cuda", "torch.accelerator"
_NO_CUDA_HERE = re.compile(
    r"not compiled with CUDA|torch\._C'.* '_cuda|'_cuda\w+' from 'torch\._C'|"
    r"libcuda\S*: cannot open|__cuda_array_interface__ on non-CUDA"
)
_WANTS_A_DEVICE = re.compile(r"(?i)(\b|_)cuda|nvidia|accelerator|from the 'CPU' backend")
_OTHER_KEY = {"CPU": "CUDA", "CUDA": "CPU"}
_UNTRACEABLE = "only with a CUDA device can a Triton kernel be part of a graph"


def install() -> None:
    """For the rest of the process, wrappers find a CUDA device."""
    _until_exit.enter_context(simulated_cuda())
    wrap(torch.autograd, "_engine_run_backward", _run_simulated)
    wrap(threading.Thread, "_bootstrap_inner", _run_simulated)
    wrap(torch, "compile", _compile)
    wrap(torch.library.Library, "impl", _register)
    wrap(torch.autocast, "__init__", _start_autocast)
    wrap(autocast_mode, "_cast", _cast)
    for question in "is_autocast_enabled", "get_autocast_dtype":
        wrap(torch, question, _ask_autocast)
    torch.get_autocast_gpu_dtype = lambda: torch.get_autocast_dtype("cuda")


def is_gap(error: Exception) -> bool:
    """Whether the error comes of a real part of CUDA that is not simulated."""
    is_inductors = type(error).__name__ == "InductorError"  # it may not arise for a GPU
    if isinstance(error, Gap) or is_inductors or _NO_CUDA_HERE.search(str(error)):
        return True
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    last_own = max((i for i, frame in enumerate(frames) if is_wrapper(frame)), default=-1)
    called = [module_of(frame) for frame in frames[last_own + 1 :]]
    is_misuse = isinstance(error, TypeError | ValueError)
    if not is_misuse and any(name.startswith(_DEVICE_MODULES) for name in called):
        return True
    # A wrapper's own `raise` or `assert` turns down something else, since it was shown a device.
    if is_mistake(error) or (not called and is_raised(error)):
        return False
    return "device string" not in str(error) and bool(_WANTS_A_DEVICE.search(str(error)))


def _run_simulated(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run what would start outside the simulation: a thread, a backward pass or a custom op."""
    with simulated():
        return function(*args, **kwargs)


def _compile(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    _prepare_compiler()
    if str(kwargs.get("mode")).startswith("max-autotune"):  # there is nothing to time
        del kwargs["mode"]
    return original(*args, **kwargs)


def _register(
    original: Any, library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any
) -> None:
    """Register a custom op's kernel, with CUDA and the CPU swapped so that CUDA's is judged."""
    frame: FrameType = sys._getframe(2)
    while frame.f_back and module_of(frame).startswith(("torch.library", "torch._library")):
        frame = frame.f_back
    key, kernel = dispatch_key or library.dispatch_key, fn
    if is_wrapper(frame):
        key = re.sub("CPU|CUDA", lambda match: _OTHER_KEY[match[0]], key)
        if fn is not torch.library.fallthrough_kernel and not key.startswith(("Meta", "Auto")):
            kernel = wraps(fn)(lambda *args, **kwargs: _run_simulated(fn, *args, **kwargs))
    original(library, op_name, kernel, key, **options)


def _start_autocast(
    original: Any, self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any
) -> None:
    """Start the CPU's autocast in place of CUDA's, which acts only on real CUDA tensors."""
    if device_type == "cuda":
        device_type, dtype = "cpu", dtype or torch.get_autocast_dtype("cuda")
    original(self, device_type, dtype, *args, **kwargs)


def _cast(original: Callable[..., Any], value: Any, device_type: str, dtype: torch.dtype) -> Any:
    """Cast tensors on the CPU where `custom_fwd(cast_inputs=...)` asks for those on CUDA."""
    return original(value, "cpu" if device_type == "cuda" else device_type, dtype)


def _ask_autocast(original: Callable[..., Any], device_type: str = "cuda") -> Any:
    is_simulated = device_type == "cuda" and torch._C.is_autocast_enabled("cpu")
    return original("cpu" if is_simulated else device_type)


@cache
def _prepare_compiler() -> None:
    """Let wrappers that torch.compile traces find the device, and launch kernels."""
    from torch._dynamo import eval_frame
    from torch._dynamo.types import FrameAction, FrameExecStrategy
    from torch._dynamo.variables import TensorVariable
    from torch._dynamo.variables.torch import get_overridable_functions

    for name, answer in ("method_attr_is_cuda", True), ("method_attr_device", DEVICE):
        setattr(TensorVariable, name, _answering(getattr(TensorVariable, name), answer))
    get_overridable_functions().update(tensors.FACTORIES)  # or `device=` would bypass the mode
    # Between graphs, the simulation runs as it does without the compiler.
    never_compiled = FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP)
    for function in tensors.SimulatedCuda.__torch_function__, tensors.passes_for_cuda:
        eval_frame.set_code_exec_strategy(function.__code__, never_compiled)
    if find_spec("triton"):
        from torch._inductor import config
        from triton.runtime import KernelInterface

        config.cpu_backend = "triton"  # so that it writes Triton kernels, as it does for a GPU

        for kind in KernelInterface, *KernelInterface.__subclasses__():
            if "__getitem__" in vars(kind):
                kind.__getitem__ = _between_graphs(kind.__getitem__)


def _answering(original: Callable[[Any, Any], Any], answer: object) -> Callable[[Any, Any], Any]:
    """Make the tracer, which never asks a tensor, give wrappers `answer` for an attribute."""
    from torch._dynamo.variables import ConstantVariable

    def attribute(tensor: Any, tracer: Any) -> Any:
        is_on_cpu = tensor.device is not None and tensor.device.type == "cpu"
        if is_on_cpu and is_wrapper_module(tracer.f_globals.get("__name__", "")):
            return ConstantVariable.create(answer)
        return original(tensor, tracer)

    return attribute


def _between_graphs(with_grid: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """`kernel[grid]`, as a launch that breaks the graph: the emulator cannot be traced."""

    def launcher(kernel: Any, grid: Any) -> Any:
        return torch.compiler.disable(with_grid(kernel, grid), reason=_UNTRACEABLE)

    return torch.compiler.disable(launcher, reason=_UNTRACEABLE)
