"""What a reference does above torch's dispatcher: devices, Python numbers, and autograd."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import FrameType
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree

from oracle.emulators.cuda.tensors import as_cuda_computes, on_the_cpu
from oracle.errors import DeclarationError

from .dispatch import Dispatch
from .own_backward import apply_function
from .picked import call_with_picks
from .tensors import Traced

_NUMBERS = {Tensor.__bool__: bool, Tensor.__int__: int, Tensor.__float__: float}
_NUMBERS[Tensor.__index__] = int
_AUGMENTED = {f"{name}_": name for name in ("add", "sub", "mul", "div", "pow")}
_AUGMENTED |= {"__idiv__": "div", "__ipow__": "pow", "__ifloordiv__": "floor_divide"}
_OWN_GRADIENTS = "it takes a gradient itself; return the forward pass, and list inputs in grad="
_REFUSED: dict[Any, str] = {
    **dict.fromkeys(
        [Tensor.numpy, Tensor.__array__, Tensor.data_ptr],
        "it hands a tensor's data to other code, whose steps the oracle cannot see",
    ),
    **dict.fromkeys(
        [Tensor.backward, torch.autograd.backward, torch.autograd.grad], _OWN_GRADIENTS
    ),
}


def traced_by(dispatch: Dispatch, call: Callable[[], Any]) -> Any:
    """Send each op of a call to `dispatch`, whole and with no record for torch's autograd."""
    start_autocast = torch.autocast.__init__

    def autocast(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        start_autocast(self, "cpu", dtype or torch.get_autocast_dtype(device_type), *args, **kwargs)

    def apply(function: Any, *args: Any) -> Any:
        return apply_function(function, args, dispatch, traced_by)

    with ExitStack() as stack:
        stack.enter_context(patch.object(torch.autocast, "__init__", autocast))
        stack.enter_context(patch.object(torch.autograd.Function, "apply", classmethod(apply)))
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch._C._AutoDispatchBelowAutograd())
        stack.enter_context(_Functions(dispatch, sys._getframe()))
        stack.enter_context(dispatch)
        return call()


class _Functions(TorchFunctionMode):
    def __init__(self, dispatch: Dispatch, top: FrameType) -> None:
        super().__init__()
        self._dispatch, self._top = dispatch, top

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._dispatch.recording.called_from(sys._getframe(1), self._top)
        call = partial(self._call, func, args, kwargs)
        return call_with_picks(self._dispatch, call, func, args, kwargs)

    def _call(self, func: Any, args: Any, kwargs: Any) -> Any:
        if func in _REFUSED:
            raise DeclarationError(_REFUSED[func])
        if func in (Tensor.item, Tensor.tolist) and args[0].is_floating_point():
            return _floats(args[0].reshape(()) if func is Tensor.item else args[0])
        if func in (Tensor.item, Tensor.tolist):
            return self._seen(args[0], func)
        if func in _NUMBERS:
            whole = args[0].is_floating_point() and _NUMBERS[func] is not float
            return self._seen(_as_integer(args[0], _NUMBERS[func]) if whole else args[0], func)
        if func == Tensor.data.__get__:  # type: ignore[attr-defined]
            return args[0].detach()
        if func == Tensor.data.__set__:  # type: ignore[attr-defined]
            return self._dispatch.rebind(*args)
        if args and getattr(args[0], "is_number", False):
            return _on_a_number(func, args, kwargs or {})
        if func in (torch.tensor, torch.as_tensor) and args and _holds_tensors(args[0]):
            return _call_on_the_cpu(Tensor.to, (_stacked(args[0]).detach(),), kwargs or {})
        return _call_on_the_cpu(func, args, kwargs or {})

    def _seen(self, tensor: Tensor, func: Any) -> Any:
        known = self._dispatch.known(tensor)
        with torch._C._DisableTorchDispatch():
            return func(known)


def _call_on_the_cpu(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    func, args, kwargs = as_cuda_computes(*on_the_cpu(func, args, kwargs))
    return func(*args, **kwargs)


def _on_a_number(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Python's `a += b` makes a new float. So does any arithmetic on floats alone."""
    name = getattr(func, "__name__", "")
    if name in _AUGMENTED:
        func = getattr(Tensor, _AUGMENTED[name])
    result = _call_on_the_cpu(func, args, kwargs)
    if isinstance(result, Traced) and all(x.is_number for x in args if isinstance(x, Traced)):
        result.is_number = not result.ndim
    return result


def _floats(tensor: Tensor) -> Any:
    """Python's floats stay tensors, so that the rounding on the way to them is allowed for."""
    if tensor.ndim:
        return [_floats(x) for x in tensor]
    number: Any = tensor.detach().to(torch.promote_types(tensor.dtype, torch.float32), copy=True)
    number.is_number = True
    return number


def _as_integer(tensor: Tensor, kind: type) -> Tensor:
    return tensor != 0 if kind is bool else tensor.long()


def _holds_tensors(data: Any) -> bool:
    is_list = isinstance(data, list | tuple)
    return is_list and any(isinstance(x, Tensor) for x in _pytree.tree_leaves(data))


def _stacked(data: Any) -> Tensor:
    is_list = isinstance(data, list | tuple)
    return torch.stack([_stacked(x) for x in data]) if is_list else torch.as_tensor(data)
