"""A declaration that is being guessed. It can be declared, also in a worker."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any

from oracle import decorators
from oracle.declare.calls import is_module, signature_of
from oracle.declare.inputs import OneOf
from oracle.declare.op import DeclaredOp, Function, declared


@dataclass(frozen=True)
class Guess:
    """One input, as the call that makes it. Its texts hold sizes, as "{x_0}" for a dimension."""

    kind: Callable[..., Any]
    arguments: tuple[Any, ...]
    options: Mapping[str, Any] = field(default_factory=dict)

    def with_options(self, **options: Any) -> "Guess":
        return replace(self, options={**self.options, **options})

    def made(self, sizes: Mapping[str, str]) -> Any:
        """The input, with each dimension spelt as in `sizes`."""
        if self.kind is OneOf:
            return OneOf(*self.arguments)
        options = {name: spelt(x, sizes) for name, x in self.options.items()}
        return self.kind(*(spelt(x, sizes) for x in self.arguments), **options)


def spelt(value: Any, sizes: Mapping[str, str]) -> Any:
    if isinstance(value, Guess):
        return value.made(sizes)
    if isinstance(value, tuple | list):
        return type(value)(spelt(x, sizes) for x in value)
    return value.format_map(sizes) if isinstance(value, str) else value


@dataclass(frozen=True)
class Draft:
    """The arguments of `oracle.op` and of its `subject`.

    `sizes` spells each of the examples' axes: as a dimension, a multiple of one, or a number.
    """

    name: str
    reference: Function
    kernel: Function
    inputs: Mapping[str, Any]  # a `Guess`, or the user's own input
    constants: Mapping[int, Any]  # the examples that are neither arrays nor scalars, by place
    sizes: Mapping[str, str]
    op: Mapping[str, Any]
    subject: Mapping[str, Any]
    is_final: bool = False

    def declare(self) -> DeclaredOp:
        """Make the op, with its one subject. No check file holds it."""
        inputs = {
            n: x.made(self.sizes) if isinstance(x, Guess) else x for n, x in self.inputs.items()
        }
        reference = self._in_order(self.reference)
        op = decorators.op(inputs=inputs, name=self.name, **self.op)(reference)
        declared.remove(op)
        op.is_guessed = self.is_final  # while it is probed, a refusal must raise
        op.subject(**self.subject)(self._in_order(self.kernel, op.reference.weights))
        return op

    def _in_order(self, function: Function, weights: Mapping[str, str] = {}) -> Function:
        """A function that takes the inputs as the examples came, and adds the constants."""
        if is_module(function):
            return function
        own = list(signature_of(function).parameters.values())
        names = [*(n for n in self.inputs if n not in weights), *weights]
        constants = dict(self.constants)

        @wraps(function, updated=())
        def call(*args: Any, **options: Any) -> Any:
            given = list(args)
            for place, value in constants.items():
                given.insert(place, value)
            return function(*given, **options)

        rest = own[len(names) + len(constants) :]
        later = [p.replace(kind=p.KEYWORD_ONLY) for p in rest if p.kind in _BY_NAME]
        later += [p for p in own if p.kind is p.VAR_KEYWORD]
        taken = {p.name for p in later}
        first = [n if n.isidentifier() and n not in taken else f"_{i}" for i, n in enumerate(names)]
        parameters = [inspect.Parameter(n, inspect.Parameter.POSITIONAL_ONLY) for n in first]
        call.__signature__ = inspect.Signature(parameters + later)  # type: ignore[attr-defined]
        return call


_BY_NAME = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY


def name_of(function: Function, otherwise: str) -> str:
    name = getattr(type(function) if is_module(function) else function, "__name__", "")
    return name if name.isidentifier() else otherwise
