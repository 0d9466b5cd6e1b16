"""ATen's ops: what their schemas say, and the arguments of a call."""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from oracle.errors import DeclarationError

# Arguments that only bear on a result's type, shape or place, which the meta device works out.
_OF_THE_RESULT = {"dtype", "out_dtype", "keepdim", "layout", "device", "pin_memory"}
_OF_THE_RESULT |= {"memory_format", "non_blocking", "requires_grad"}

Op = Any  # an OpOverload


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to each tensor in some arguments."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, dict):
        return {name: mapped(function, x) for name, x in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(mapped(function, x) for x in value)
    return value


def tensors_in(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, value)
    return found


def frozen(value: Any, of_tensor: Callable[[Any], Hashable]) -> Hashable:
    """Some arguments as a key. 1, 1.0 and True differ in it."""
    if isinstance(value, Tensor):
        return of_tensor(value)
    if isinstance(value, list | tuple | dict):
        items = value.items() if isinstance(value, dict) else value
        return tuple([frozen(x, of_tensor) for x in items])
    return repr(value) if isinstance(value, bool | float) else value


def on(device: str, op: Op, kwargs: dict[str, Any]) -> dict[str, Any]:
    takes_one = any(x.name == "device" and x.kwarg_only for x in _arguments(op))
    return {**kwargs, "device": torch.device(device)} if takes_one else kwargs


@cache
def _arguments(op: Op) -> list[Any]:
    return list(op._schema.arguments)


def named(op: Op, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    named = dict(zip((x.name for x in _arguments(op)), args, strict=False)) | kwargs
    return {name: x for name, x in named.items() if name not in _OF_THE_RESULT}


@cache
def is_composite(op: Op) -> bool:
    """Whether torch defines it by other ops."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return key in op.py_kernels or op.has_kernel_for_dispatch_key(key)


@cache
def pure_form(op: Op) -> Op | None:
    """The op that returns what this one writes to an argument, if there is one."""

    def signature(own: Op) -> list[tuple[str, str]]:
        return [(x.name, str(x.type)) for x in _arguments(own) if not x.is_out][1:]

    if not op._schema.is_mutable:
        return None
    name = op._opname
    name = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    packet = getattr(getattr(torch.ops, op.namespace), name, None)
    known = (getattr(packet, own) for own in packet.overloads()) if packet else ()
    pure = (x for x in known if not x._schema.is_mutable)
    takes_tensor = str(_arguments(op)[0].type)
    fits = (x for x in pure if _arguments(x) and str(_arguments(x)[0].type) == takes_tensor)
    return next((x for x in fits if signature(x) == signature(op)), None)


def no_rule(op: Op, detail: str) -> DeclarationError:
    name = " ".join(filter(None, [f"`{op.namespace}.{op._opname}`", detail]))
    return DeclarationError(
        f"the oracle has no rule for torch's {name}. Write that step with other functions."
    )
