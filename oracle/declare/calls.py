"""Calling a user's functions, each with the arguments that its parameters ask for."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from inspect import Parameter
from typing import Any

from oracle.errors import DeclarationError
from oracle.model.names import cotangent_key

_COTANGENT_PREFIXES = ("grad_", "d_", "d")


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):  # a builtin
        return inspect.signature(lambda *args, **kwargs: None)


def defaults_of(signature: inspect.Signature, given: Collection[str]) -> dict[str, Any]:
    """The default of each parameter that is not `given` and can be passed by name."""
    return {
        name: p.default
        for name, p in signature.parameters.items()
        if name not in given and p.default is not p.empty and p.kind is not p.POSITIONAL_ONLY
    }


class FunctionOfInputs:
    """A reference or kernel. It gets the inputs by name if it has all the names, else in order."""

    def __init__(self, function: Callable[..., Any], names: list[str]) -> None:
        self.function, self.names = function, names
        self.signature = signature_of(function)
        parameters = self.signature.parameters
        self.by_name = all(
            name in parameters and parameters[name].kind != Parameter.POSITIONAL_ONLY
            for name in names
        ) or _takes_the_rest_by_name(parameters.values(), names)

    def __call__(self, inputs: Mapping[str, Any], /, **extra: Any) -> Any:
        return self._apply(self.function, inputs, extra)

    def check(self, who: str, advice: str, extra: Sequence[str] = ()) -> None:
        """Raise unless a call with these extra keywords would fit."""
        try:
            self._apply(self.signature.bind, dict.fromkeys(self.names), dict.fromkeys(extra))
        except TypeError as error:
            passed = ", ".join([*self.names, *extra])
            raise DeclarationError(
                f"{who} cannot be called with ({passed}): {error}; {advice}"
            ) from None

    def takes(self, keyword: str) -> bool:
        parameters = self.signature.parameters
        return keyword in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())

    @property
    def defaults(self) -> dict[str, Any]:
        return defaults_of(self.signature, self.names if self.by_name else self.renamed)

    @property
    def renamed(self) -> dict[str, str]:
        """The input that each parameter receives, where they are passed in order."""
        parameters = () if self.by_name else self.signature.parameters
        return dict(zip(parameters, self.names, strict=False))

    def _apply(self, to: Callable[..., Any], inputs: Mapping[str, Any], extra: Any) -> Any:
        if self.by_name:
            return to(**inputs, **extra)
        return to(*(inputs[name] for name in self.names), **extra)


def _takes_the_rest_by_name(parameters: Collection[Parameter], names: list[str]) -> bool:
    """Whether it names some inputs and collects the rest, as `def kernel(x, **inputs)` does."""
    others = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.KEYWORD_ONLY)]
    is_open = any(p.kind is p.VAR_KEYWORD for p in parameters)
    return is_open and all(p.kind is p.POSITIONAL_OR_KEYWORD and p.name in names for p in others)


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


class Backward(CalledByName):
    """A raw backward kernel. It may name the inputs as its forward pass does."""

    def __init__(self, function: Callable[..., Any], forward: FunctionOfInputs) -> None:
        super().__init__(function, "backward")
        self._renamed = forward.renamed

    def sources(self, offered: Collection[str], outputs: Sequence[str]) -> dict[str, str]:
        """The array that each parameter receives. Unknown names take the cotangents, in order."""
        known = {p + name: cotangent_key(name) for p in _COTANGENT_PREFIXES for name in outputs}
        known |= {name: name for name in offered} | self._renamed
        sources = {name: known[name] for name in self.parameters if name in known}
        others = [name for name in self.required if name not in known]
        left = [key for key in map(cotangent_key, outputs) if key not in sources.values()]
        if len(others) != len(left) and (others or len(left) == len(outputs)):
            names = [*offered, *(_COTANGENT_PREFIXES[0] + name for name in outputs)]
            raise DeclarationError(
                f"cannot tell what backward({', '.join(self.parameters)}) asks for. It needs a "
                f"cotangent, and its parameters may be any of: {', '.join(dict.fromkeys(names))}"
            )
        return sources | dict(zip(others, left, strict=False))
