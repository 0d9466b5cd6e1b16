"""Reading a user's function for the arguments that its parameters ask for."""

import inspect
import sys
from collections.abc import Callable, Collection, Mapping
from inspect import Parameter
from typing import Any

from oracle.errors import DeclarationError


def is_module(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


def signature_of(function: Any) -> inspect.Signature:
    try:
        return inspect.signature(function.forward if is_module(function) else function)
    except (TypeError, ValueError):  # a builtin
        return inspect.signature(lambda *args, **kwargs: None)


def defaults_of(signature: inspect.Signature, given: Collection[str]) -> dict[str, Any]:
    """The default of each parameter that is not `given` and can be passed by name."""
    return {
        name: p.default
        for name, p in signature.parameters.items()
        if name not in given and p.default is not p.empty and p.kind is not p.POSITIONAL_ONLY
    }


class CalledByName:
    """A user's function that is passed only those of the offered values that it names."""

    def __init__(self, function: Callable[..., Any], option: str) -> None:
        if not callable(function):
            raise DeclarationError(f"{option} must be a function, not {function!r}")
        self.function = function
        self.parameters = {
            name: parameter
            for name, parameter in signature_of(function).parameters.items()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }
        self.required = [name for name, p in self.parameters.items() if p.default is p.empty]

    def __call__(self, offered: Mapping[str, Any]) -> Any:
        given = {name: offered[name] for name in self.parameters if name in offered}
        unnamed = [n for n in given if self.parameters[n].kind is Parameter.POSITIONAL_ONLY]
        return self.function(*[given.pop(name) for name in unnamed], **given)
