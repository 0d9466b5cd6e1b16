"""Tensors that are on the CPU, and that tell wrappers that they are on "cuda".

torch, Triton and the oracle must be told the truth: torch.compile, for one, breaks otherwise. No
hook of torch's says who is asking, so `is_wrapper` reads the caller's stack frame.
"""

import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from types import CodeType, FrameType
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils import _device

from .hardware import DEVICE

TorchCall = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]
_CPU = torch.device("cpu")
_ON_HOST = "kernel_oracle_on_host"  # marks a tensor that would be on the CPU even with a GPU
FACTORIES = _device._device_constructors()
_ANSWERS: dict[Any, Any] = {
    Tensor.device.__get__: DEVICE,
    Tensor.is_cpu.__get__: False,  # type: ignore[attr-defined]
    Tensor.get_device: 0,
    torch.get_device: 0,
}
_PRODUCTS = "mm", "bmm", "addmm", "baddbmm"  # only CUDA's take `out_dtype`
# Autocast runs these in float32 on CUDA, and in their operands' type on the CPU.
_AUTOCAST_TO_FLOAT32 = {
    *("acos", "asin", "cosh", "erfinv", "exp", "expm1", "log", "log10", "log1p", "log2", "pow"),
    *("__pow__", "reciprocal", "rsqrt", "sinh", "softplus", "tan", "cumprod", "cumsum", "sum"),
    *("softmax", "log_softmax", "logsumexp", "group_norm", "layer_norm", "norm", "renorm"),
    *("cosine_similarity", "dist", "pdist"),
}
Function = TypeVar("Function", bound=Callable[..., Any])
_NOT_WRAPPERS = "torch", "triton", "oracle"
_forwarders: set[CodeType] = set()


def forwards(function: Function) -> Function:
    """Mark a function that calls torch on behalf of its own caller."""
    _forwarders.add(function.__code__)
    return function


def is_wrapper(frame: FrameType) -> bool:
    """Whether the frame runs code of the user's, or of a library of kernels."""
    while frame.f_code in _forwarders and frame.f_back:
        frame = frame.f_back
    return is_wrapper_module(module_of(frame))


def is_wrapper_module(name: str) -> bool:
    return name.partition(".")[0] not in _NOT_WRAPPERS


def module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def is_cuda(device: object) -> bool:
    """Whether a `device` argument names a CUDA device. A bare index does."""
    if isinstance(device, torch.device):
        return device.type == "cuda"
    return type(device) is int or (isinstance(device, str) and device.partition(":")[0] == "cuda")


def passes_for_cuda(tensor: Tensor) -> bool:
    """Answer `Tensor.is_cuda`. The mode cannot, within a tensor subclass's own handlers."""
    pretends = is_wrapper(sys._getframe(1)) and _is_simulated(tensor)
    return pretends or tensor.device.type == "cuda"


def simulated() -> AbstractContextManager[Any]:
    """Enter the mode, unless it is active. torch leaves it while it runs a call that it saw."""
    is_active = any(isinstance(mode, SimulatedCuda) for mode in _get_current_function_mode_stack())
    return nullcontext() if is_active else SimulatedCuda()


class SimulatedCuda(TorchFunctionMode):
    """Runs each call of torch's on the CPU, and tracks which tensors a GPU would not hold."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.device:
            return func("cuda", *args) if args and type(args[0]) is int else func(*args, **kwargs)
        if torch.compiler.is_compiling():
            func, args, kwargs = on_the_cpu(func, args, kwargs)
            return func(*args, **kwargs)
        by_wrapper = is_wrapper(sys._getframe(1))
        if func in _ANSWERS and by_wrapper and args and _is_simulated(args[0]):
            return _ANSWERS[func]
        if func is Tensor.is_pinned and by_wrapper:
            return _is_on_host(args[0])
        if func == Tensor.data.__set__:  # type: ignore[attr-defined]
            setattr(args[0], _ON_HOST, _is_on_host(args[1]))
        named = _named_device(func, args, kwargs)
        function, positional, keywords = as_cuda_computes(*on_the_cpu(func, args, kwargs))
        try:
            result = function(*positional, **keywords)
        except Exception as error:
            # As on a GPU, the traceback ends in the line that made the call.
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        if func is Tensor.type and isinstance(result, str) and by_wrapper:
            return result.replace("torch.", "torch.cuda.") if _is_simulated(args[0]) else result
        if named is None:
            operands = _tensors([*args, *kwargs.values()])
            on_host = all(map(_is_on_host, operands)) if operands else by_wrapper
        elif by_wrapper or is_cuda(named):
            on_host = not is_cuda(named)
            if args and result is args[0] and _is_on_host(result) != on_host:
                result = result.clone()  # a move between devices is a copy
        else:
            on_host = False  # torch names the CPU for a device tensor's sake too
        if on_host:
            for tensor in _tensors([result]):
                setattr(tensor, _ON_HOST, True)
        return result


def _is_on_host(tensor: Tensor) -> bool:
    return getattr(tensor, _ON_HOST, False)


def _is_simulated(tensor: Tensor) -> bool:
    return tensor.is_cpu and not _is_on_host(tensor)


def _tensors(values: Iterable[Any]) -> list[Tensor]:
    flat = (x for value in values for x in (value if isinstance(value, list | tuple) else [value]))
    return [x for x in flat if isinstance(x, Tensor)]


def _named_device(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    """Where the call puts its result, or None if that follows from its operands."""
    if func is Tensor.cuda:
        return DEVICE
    if func is Tensor.cpu:
        return _CPU
    if kwargs.get("device") is not None:
        return kwargs["device"]
    if func is Tensor.type and len(args) > 1:  # wrappers get the CPU's classes for CUDA's
        return DEVICE if isinstance(args[1], type) or ".cuda." in str(args[1]) else None
    if func in (Tensor.to, Tensor.type_as) and len(args) > 1:
        if isinstance(args[1], Tensor):
            return DEVICE if _is_simulated(args[1]) else args[1].device
        return None if isinstance(args[1], torch.dtype) else args[1]
    return _device.CURRENT_DEVICE if func in FACTORIES else None


def on_the_cpu(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> TorchCall:
    """The same call, with the CPU in place of each CUDA device. torch.compile traces this."""
    if func is Tensor.cuda:
        layout = kwargs.get("memory_format", torch.preserve_format)
        return Tensor.to, (args[0], _CPU), {"memory_format": layout}
    if func is Tensor.pin_memory:
        return Tensor.clone, args[:1], {}
    if func is Tensor.record_stream:
        return _nothing, (), {}
    if func is Tensor.to and len(args) > 1 and is_cuda(args[1]):
        args = args[0], _CPU, *args[2:]
    elif func is Tensor.type and len(args) > 1 and isinstance(args[1], str):
        args = args[0], args[1].replace(".cuda.", "."), *args[2:]
    elif isinstance(func, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        args = tuple(_CPU if isinstance(x, torch.device) and is_cuda(x) else x for x in args)
    device = kwargs.get("device")
    if device is None and _device.CURRENT_DEVICE is not None and func in FACTORIES:
        device = _device.CURRENT_DEVICE
    if is_cuda(device):
        kwargs = {**kwargs, "device": _CPU}
    if kwargs.get("pin_memory"):
        kwargs = {**kwargs, "pin_memory": False}
    return func, args, kwargs


def as_cuda_computes(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> TorchCall:
    """The same call, on float32 operands where CUDA would compute in float32 and the CPU not."""
    name = getattr(func, "__name__", "")
    if name in _PRODUCTS and kwargs.get("out_dtype") == torch.float32:
        kwargs = {key: value for key, value in kwargs.items() if key != "out_dtype"}
    elif name not in _AUTOCAST_TO_FLOAT32 or not _autocasts(kwargs):
        return func, args, kwargs
    return func, tuple(map(_widened, args)), {key: _widened(x) for key, x in kwargs.items()}


def _autocasts(kwargs: dict[str, Any]) -> bool:
    names_a_type = kwargs.get("dtype") is not None or kwargs.get("out") is not None
    return torch.is_autocast_enabled("cpu") and not names_a_type


def _widened(value: Any) -> Any:
    is_narrow = isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16)
    return value.float() if is_narrow else value


def _nothing() -> None:
    """Memory is never in use by a stream that has yet to run."""
