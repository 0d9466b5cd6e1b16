"""Telling whether a reference is written in JAX or in torch, before it is traced."""

import gc
import inspect
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from oracle.errors import require_known

LANGUAGES = "jax", "torch"


class Languages(NamedTuple):
    """The languages to try, in order. If it `is_open`, nothing speaks for either of the two."""

    names: tuple[str, ...] = ("jax",)
    is_open: bool = False


def languages_of(reference: Callable[..., Any], stated: str | None = None) -> Languages:
    if stated is not None:
        require_known("framework for a reference", [stated], LANGUAGES)
        return Languages((stated,))
    named = set(_libraries_named_by(reference))
    if "torch" in named and "jax" not in named:
        return Languages(("torch", "jax"))
    if "torch" not in sys.modules or "jax" in named:
        return Languages()
    # As in `x.sum(-1) * 2`. Then the imports of its file decide.
    imported = {_library_of(value) for value in getattr(reference, "__globals__", {}).values()}
    return Languages(LANGUAGES, is_open="torch" in imported and "jax" not in imported)


def _libraries_named_by(function: Any) -> Iterator[str]:
    while isinstance(function, partial):
        function = function.func
    yield from map(_library_of, [function, *type(function).__mro__])
    if inspect.isfunction(function := inspect.unwrap(function)):
        names = list(_names_in(function.__code__))
        named = [function.__globals__[name] for name in names if name in function.__globals__]
        named += gc.get_referents(*function.__closure__ or ())  # which passes over an empty cell
        yield from map(_library_of, [*named, *function.__annotations__.values()])
        yield from (name.partition(".")[0] for name in names)  # what it imports itself


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _library_of(value: Any) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(name).partition(".")[0]
