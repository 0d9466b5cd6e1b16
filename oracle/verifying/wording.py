"""A draft in words, for a report, and as the source of a check file."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

from oracle.declare.calls import is_module
from oracle.declare.inputs import Array, Derived, Offsets, OneOf, Size
from oracle.declare.lists import ListOf
from oracle.declare.op import Selection
from oracle.declare.sizes import Dim

from .draft import Draft, Guess, name_of, spelt


def summary(draft: Draft) -> Iterator[str]:
    """Lines that show each input, the bounds on dimensions, and what else has been set."""
    for name, own in draft.inputs.items():
        made = own.made(draft.sizes) if isinstance(own, Guess) else own
        ends = [getattr(end, "text", end) for end in getattr(made, "range", None) or ()]
        yield f"{name}: {made}" + (
            f", from {ends[0]} to {ends[1]}" if ends and not made.values else ""
        )
    if dims := draft.op["dims"]:
        yield ", ".join(f"{name}: {dim}" for name, dim in dims.items())
    named = {key: draft.op.get(key) for key in ("weights", "grad", "writes")}
    named |= {"selections": draft.op.get("outputs"), "mutates": draft.subject.get("mutates")}
    yield from (f"{key}: {', '.join(names)}" for key, names in named.items() if names)


def declaration(draft: Draft) -> str:
    """The source of a check file, less its imports."""
    lines = [f"# Bind argument {place} to {x!r} in both." for place, x in draft.constants.items()]
    lines += ["op = oracle.op(", f"    name={draft.name!r},", "    inputs={"]
    lines += [f"        {n!r}: {_input(x, draft.sizes)}," for n, x in draft.inputs.items()]
    options = {n: x for n, x in draft.op.items() if x or (n, x) == ("weights", [])}
    lines += ["    },", *(f"    {name}={_source(x)}," for name, x in options.items())]
    reference, kernel = (
        role if is_module(function) else name_of(function, role)
        for function, role in ((draft.reference, "reference"), (draft.kernel, "kernel"))
    )
    subject = ", ".join(f"{name}={_source(x)}" for name, x in draft.subject.items())
    return "\n".join([*lines, f")({reference})", f"op.subject({subject})({kernel})"])


def _input(value: Any, sizes: Mapping[str, str]) -> str:
    if not isinstance(value, Guess):
        return _source(spelt(value, sizes))
    parts = [_source(x) if value.kind is OneOf else _input(x, sizes) for x in value.arguments]
    parts += [f"{name}={_input(x, sizes)}" for name, x in value.options.items()]
    return f"oracle.{value.kind.__name__}({', '.join(parts)})"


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
