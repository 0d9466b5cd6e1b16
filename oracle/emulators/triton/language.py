"""Swapping `triton.language` for the interpreter's, once, when the first kernel runs."""

import inspect
from functools import cache, partial
from types import FunctionType, SimpleNamespace
from typing import Any

import triton.language as tl
from triton.language.extra import cuda, libdevice
from triton.runtime import interpreter

from . import accesses, reductions, statements
from .patching import missing, replaces

_MODULES = tl, tl.core, tl.math, cuda, cuda.libdevice, libdevice
_OURS = {
    "associative_scan": reductions.associative_scan,
    "gdc_launch_dependents": lambda: None,  # launches never overlap here
    "gdc_wait": lambda: None,
    "map_elementwise": reductions.map_elementwise,
    "multiple_of": accesses.multiple_of,
    "range": statements.loop,
    "reduce": reductions.reduce,
    "static_assert": statements.static_assert,
    "static_print": lambda *args, **kwargs: None,
}

_swapped: dict[Any, Any] = {}


@cache
def prepare() -> None:
    before = [dict(vars(module)) for module in _MODULES]
    interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    for module in cuda, cuda.libdevice:
        for name, function in inspect.getmembers(module, tl.core.is_builtin):
            setattr(module, name, stand_in(function))
    for name, _ in inspect.getmembers(libdevice, inspect.isfunction):  # stubs that return None
        setattr(libdevice, name, getattr(cuda.libdevice, name, None))
    for name, function in _OURS.items():
        owners = [owner for owner in (*_MODULES, tl.tensor) if hasattr(owner, name)]
        for owner in owners:
            setattr(owner, name, function)
        if not owners:
            missing.append(f"{tl.__name__}.{name}")
    replaces(tl, "dot_scaled")(_with_wrapped_strings)
    for module, members in zip(_MODULES, before, strict=True):
        _swapped.update({x: vars(module)[name] for name, x in members.items() if _is_code(x)})

    # Triton's front end asks `if mask:` to learn whether there is one, not what it holds.
    del tl.tensor.__bool__
    # Triton 3.6 calls int() on an array of one element, which NumPy now refuses.
    tl.tensor.__index__ = lambda self: int(self.handle.data.item())
    # Python offers `x.shape[0] * y` to the constant first, which would wrap the resulting tensor.
    tl.constexpr.__new__ = lambda cls, value=None: (
        value if type(value) is tl.tensor else object.__new__(cls)
    )


def stand_in(value: Any) -> Any:
    """What a kernel sees for one of its globals, which it may have imported before the swap."""
    if _is_code(value) and value in _swapped:
        return _swapped[value]
    if type(value) is FunctionType and tl.core.is_builtin(value):
        takes_semantic = "_semantic" in inspect.signature(value).parameters
        return (
            partial(value, _semantic=interpreter.interpreter_semantic) if takes_semantic else value
        )
    return statements.constant(value)


def _with_wrapped_strings(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Triton 3.6 takes the names of formats only as the compiler passes them."""

    def wrapped(x: Any) -> Any:
        return tl.constexpr(x) if isinstance(x, str) else x

    return original(*map(wrapped, args), **{name: wrapped(x) for name, x in kwargs.items()})


def _is_code(value: Any) -> bool:
    return type(value) in (FunctionType, type)
