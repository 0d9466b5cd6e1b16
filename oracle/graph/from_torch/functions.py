"""What a reference does above torch's dispatcher: devices, Python numbers, and autograd."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import jax
import jax.numpy as jnp
import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree

from oracle.emulators.cuda.tensors import on_the_cpu
from oracle.errors import DeclarationError

from .dispatch import Dispatch

_NUMBERS = {Tensor.__bool__: bool, Tensor.__int__: int, Tensor.__float__: float}
_NUMBERS[Tensor.__index__] = int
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


@contextmanager
def traced_by(dispatch: Dispatch) -> Iterator[None]:
    """Send each op in the block to `dispatch`, whole and with no record for torch's autograd."""
    start_autocast = torch.autocast.__init__

    def autocast(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        start_autocast(self, "cpu", dtype or torch.get_autocast_dtype(device_type), *args, **kwargs)

    def apply(function: Any, *args: Any) -> Any:
        return _with_own_backward(dispatch, function, args)

    with ExitStack() as stack:
        stack.enter_context(patch.object(torch.autocast, "__init__", autocast))
        stack.enter_context(patch.object(torch.autograd.Function, "apply", classmethod(apply)))
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch._C._AutoDispatchBelowAutograd())
        stack.enter_context(_Functions(dispatch))
        stack.enter_context(dispatch)
        yield


class _Functions(TorchFunctionMode):
    def __init__(self, dispatch: Dispatch) -> None:
        super().__init__()
        self._dispatch = dispatch

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _REFUSED:
            raise DeclarationError(_REFUSED[func])
        if func in (Tensor.item, Tensor.tolist) and args[0].is_floating_point():
            return _floats(args[0].reshape(()) if func is Tensor.item else args[0])
        if func in (Tensor.item, Tensor.tolist):
            return self._seen(args[0], func)
        if func in _NUMBERS:
            whole = args[0].is_floating_point() and _NUMBERS[func] is not float
            return self._seen(_whole(args[0], _NUMBERS[func]) if whole else args[0], func)
        if func == Tensor.data.__get__:  # type: ignore[attr-defined]
            return args[0].detach()
        if func in (torch.tensor, torch.as_tensor) and args and _holds_tensors(args[0]):
            return _call_on_the_cpu(Tensor.to, (_stacked(args[0]).detach(),), kwargs or {})
        return _call_on_the_cpu(func, args, kwargs or {})

    def _seen(self, tensor: Tensor, func: Any) -> Any:
        known = self._dispatch.known(tensor)
        with torch._C._DisableTorchDispatch():
            return func(known)


def _call_on_the_cpu(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    func, args, kwargs = on_the_cpu(func, args, kwargs)
    return func(*args, **kwargs)


def _floats(tensor: Tensor) -> Any:
    """Python's floats stay tensors, so that the rounding on the way to them is allowed for."""
    if tensor.ndim:
        return [_floats(x) for x in tensor]
    return tensor.detach().to(torch.promote_types(tensor.dtype, torch.float32))


def _whole(tensor: Tensor, kind: type) -> Tensor:
    return tensor != 0 if kind is bool else tensor.long()


def _holds_tensors(data: Any) -> bool:
    is_list = isinstance(data, list | tuple)
    return is_list and any(isinstance(x, Tensor) for x in _pytree.tree_leaves(data))


def _stacked(data: Any) -> Tensor:
    is_list = isinstance(data, list | tuple)
    return torch.stack([_stacked(x) for x in data]) if is_list else torch.as_tensor(data)


class _Context(FunctionCtx):
    """The `ctx` of a `torch.autograd.Function`."""

    to_save: tuple[Any, ...] = ()

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return self.to_save


def _with_own_backward(dispatch: Dispatch, function: Any, args: tuple[Any, ...]) -> Any:
    """Apply a `torch.autograd.Function`, so that its `backward` gives the gradient."""
    varied = [i for i, x in enumerate(args) if isinstance(x, Tensor) and x.is_floating_point()]
    context: Any = _Context()
    context.needs_input_grad = tuple(index in varied for index in range(len(args)))
    with torch.no_grad():
        if function.setup_context is torch.autograd.Function.setup_context:
            result = function.forward(context, *args)
        else:
            function.setup_context(context, args, result := function.forward(*args))
    results = list(result) if isinstance(result, tuple) else [result]
    outs = [i for i, x in enumerate(results) if isinstance(x, Tensor) and x.is_floating_point()]
    if not (varied and outs and torch.is_grad_enabled()):
        return result
    members, structure = _pytree.tree_flatten(vars(context))
    held = [index for index, x in enumerate(members) if isinstance(x, Tensor)]

    def replaced(items: list[Any], places: list[int], values: Any) -> list[Any]:
        new = {i: dispatch.tensor(x, items[i].dtype) for i, x in zip(places, values, strict=True)}
        return [new.get(index, item) for index, item in enumerate(items)]

    def backward(saved: Any, cotangents: Any) -> Any:
        vars(context).update(_pytree.tree_unflatten(replaced(members, held, saved), structure))
        with traced_by(dispatch):
            found = function.backward(context, *replaced(results, outs, cotangents))
            found = found if isinstance(found, tuple) else (found,)
            sized = [
                torch.zeros_like(args[i])
                if found[i] is None
                else found[i].sum_to_size(args[i].shape)
                for i in varied
            ]
        gradients = map(dispatch.value, sized)
        return (
            [jnp.asarray(x, dtype) for x, dtype in zip(gradients, dtypes, strict=True)],
            None,
            None,
        )

    tied = jax.custom_vjp(lambda inputs, outputs, saved: outputs)
    tied.defvjp(lambda inputs, outputs, saved: (outputs, saved), backward)
    groups = (list(args), varied), (results, outs), (members, held)
    values = [[dispatch.value(items[index]) for index in places] for items, places in groups]
    dtypes = [x.dtype for x in values[0]]
    for index, value in zip(outs, tied(*values), strict=True):
        results[index] = dispatch.tensor(
            value, results[index].dtype, getattr(results[index], "known", None)
        )
    return tuple(results) if isinstance(result, tuple) else results[0]
