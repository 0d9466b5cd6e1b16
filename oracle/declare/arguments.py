"""Calling a reference or a kernel on an op's inputs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from inspect import Parameter
from typing import Any

from oracle.errors import DeclarationError
from oracle.model.names import cotangent_key

from .calls import CalledByName, defaults_of, signature_of
from .lists import Lists
from .modules import call_with

_COTANGENT_PREFIXES = ("grad_", "d_", "d")


def spare_inputs(function: Any, names: Sequence[str], others: Collection[str] = ()) -> list[str]:
    """The inputs for which a function has no parameter, beside those for the `others`."""
    parameters = {n: p for n, p in signature_of(function).parameters.items() if n not in others}
    required = [n for n, p in parameters.items() if p.default is p.empty and p.kind < p.VAR_KEYWORD]
    if set(required) <= set(names):
        return [name for name in names if name not in parameters]
    takes_all = any(p.kind is p.VAR_POSITIONAL for p in parameters.values())
    return [] if takes_all else list(names[len(required) :])


class FunctionOfInputs:
    """A reference or kernel. It gets the inputs by name if it has all the names, else in order.

    `weights` are the inputs that go into a module, each with the name that it has there.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        inputs: list[str],
        lists: Lists,
        weights: Mapping[str, str] = {},
    ) -> None:
        self.function, self.inputs, self.weights, self._lists = function, inputs, weights, lists
        self.names = names = lists.gathered(name for name in inputs if name not in weights)
        self.signature = signature_of(function)
        parameters = self.signature.parameters
        self.by_name = all(
            name in parameters and parameters[name].kind != Parameter.POSITIONAL_ONLY
            for name in names
        ) or _takes_the_rest_by_name(parameters.values(), names)

    def __call__(self, inputs: Mapping[str, Any], /, **extra: Any) -> Any:
        return self.bound(inputs, extra)()

    def bound(self, inputs: Mapping[str, Any], extra: Mapping[str, Any]) -> Callable[[], Any]:
        """The call, yet to be made."""
        weights = {own: inputs[name] for name, own in self.weights.items()}
        function = partial(call_with, self.function, weights) if weights else self.function
        return self._apply(partial(partial, function), self._lists.packed(inputs), extra)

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
            return to(**{name: inputs[name] for name in self.names}, **extra)
        return to(*(inputs[name] for name in self.names), **extra)


def _takes_the_rest_by_name(parameters: Collection[Parameter], names: list[str]) -> bool:
    """Whether it names some inputs and collects the rest, as `def kernel(x, **inputs)` does."""
    others = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.KEYWORD_ONLY)]
    is_open = any(p.kind is p.VAR_KEYWORD for p in parameters)
    return is_open and all(p.kind is p.POSITIONAL_OR_KEYWORD and p.name in names for p in others)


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
