"""A declaration that is being guessed. It can be declared, sent to a worker, and printed."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import wraps
from typing import Any

from oracle import decorators
from oracle.declare.calls import is_module, signature_of
from oracle.declare.inputs import Array, Derived, Offsets, OneOf, Size
from oracle.declare.lists import ListOf
from oracle.declare.op import DeclaredOp, Function, Selection, declared
from oracle.declare.sizes import Dim

Shape = tuple[str, ...]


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
        options = {name: _spelt(x, sizes) for name, x in self.options.items()}
        return self.kind(*(_spelt(x, sizes) for x in self.arguments), **options)

    def text(self, sizes: Mapping[str, str]) -> str:
        def shown(value: Any) -> str:
            if isinstance(value, Guess):
                return value.text(sizes)
            return _source(value if self.kind is OneOf else _spelt(value, sizes))

        parts = [*map(shown, self.arguments), *(f"{n}={shown(x)}" for n, x in self.options.items())]
        return f"oracle.{self.kind.__name__}({', '.join(parts)})"


def _spelt(value: Any, sizes: Mapping[str, str]) -> Any:
    if isinstance(value, Guess):
        return value.made(sizes)
    if isinstance(value, tuple | list):
        return type(value)(_spelt(x, sizes) for x in value)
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

    def declare(self) -> DeclaredOp:
        """Make the op, with its one subject. No check file holds it."""
        inputs = {
            n: x.made(self.sizes) if isinstance(x, Guess) else x for n, x in self.inputs.items()
        }
        reference = self._in_order(self.reference)
        op = decorators.op(inputs=inputs, name=self.name, **self.op)(reference)
        declared.remove(op)
        op.subject(**self.subject)(self._in_order(self.kernel, op.reference.weights))
        return op

    def summary(self) -> Iterator[str]:
        """Lines that show each input, the bounds on dimensions, and what else has been set."""
        for name, own in self.inputs.items():
            made = own.made(self.sizes) if isinstance(own, Guess) else own
            ends = [getattr(end, "text", end) for end in getattr(made, "range", None) or ()]
            yield f"{name}: {made}" + (f", from {ends[0]} to {ends[1]}" if ends else "")
        if dims := self.op["dims"]:
            yield ", ".join(f"{name}: {dim}" for name, dim in dims.items())
        named = {key: self.op.get(key) for key in ("weights", "grad", "writes")}
        named |= {"selections": self.op.get("outputs"), "mutates": self.subject.get("mutates")}
        yield from (f"{key}: {', '.join(names)}" for key, names in named.items() if names)

    def text(self) -> str:
        """The same as the source of a check file, less its imports."""
        inputs = "".join(
            f"        {name!r}: {x.text(self.sizes) if isinstance(x, Guess) else _source(x)},\n"
            for name, x in self.inputs.items()
        )
        op = "".join(
            f"    {name}={_source(x)},\n"
            for name, x in self.op.items()
            if x or (name, x) == ("weights", [])
        )
        subject = ", ".join(f"{name}={_source(x)}" for name, x in self.subject.items())
        constants = "".join(
            f"# Bind argument {n} to {x!r} in both.\n" for n, x in self.constants.items()
        )
        return (
            f"{constants}op = oracle.op(\n    name={self.name!r},\n    inputs={{\n{inputs}    }},\n"
            f"{op})({_name(self.reference, 'reference')})\n"
            f"op.subject({subject})({_name(self.kernel, 'kernel')})"
        )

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


def _name(function: Function, otherwise: str) -> str:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else otherwise


def _source(value: Any) -> str:
    """A value as Python. What has no such form, as a user's function has not, is `...`."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{name!r}: {_source(x)}" for name, x in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(_source, value))
        return f"({items})" if isinstance(value, tuple) and len(value) > 1 else f"[{items}]"
    if isinstance(value, Dim):
        own = ((x.name, getattr(value, x.name), x.default) for x in fields(Dim))
        return f"oracle.Dim({', '.join(f'{n}={x!r}' for n, x, usual in own if x != usual)})"
    if isinstance(value, Selection):
        return f"oracle.Selection({'' if value.ordered else 'ordered=False'})"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if isinstance(value, Array | Offsets | Derived | OneOf | Size | ListOf) or callable(value):
        return "..."
    return repr(value)
