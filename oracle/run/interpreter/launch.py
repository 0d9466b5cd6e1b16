"""How the interpreter starts a kernel: its arguments, its set-up, and what it cannot run."""

import dataclasses
import inspect
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import GridExecutor, InterpreterBuilder, TensorHandle

from . import alignment, budget
from .faults import unsupported
from .patching import replaces

_prepared: set[tuple[bool, ...]] = set()

# These checks only feed assertions that are off, and they triple the cost of index arithmetic.
_builder = interpreter.interpreter_builder
_builder.options = dataclasses.replace(_builder.options, sanitize_overflow=False)


@cache
def _language_modules(function: Callable[..., Any]) -> tuple[bool, ...]:
    names = function.__globals__.values()
    return tuple(any(value is module for value in names) for module in (tl, tl.core))


@replaces(interpreter)
def _patch_lang(original: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """Triton swaps its language for the interpreter's at every call. Here once is enough."""
    modules = _language_modules(function)
    if any(modules) and modules not in _prepared:
        _prepared.add(modules)
        original(function)
        tl.multiple_of = tl.core.multiple_of = alignment.multiple_of
        # Triton 3.6 calls int() on an array of one element, which NumPy now refuses.
        tl.tensor.__index__ = lambda self: int(self.handle.data.item())
    return interpreter._LangPatchScope()


@replaces(interpreter)
def _implicit_cvt(original: Callable[..., Any], argument: Any) -> Any:
    """A float argument is a float32 scalar, as on the GPU, not a Python float."""
    if isinstance(argument, float):
        return tl.tensor(TensorHandle(np.array([argument], np.float32), tl.float32), tl.float32)
    return original(argument)


@replaces(GridExecutor, "__call__")
def _launch(original: Callable[..., Any], self: Any, *args: Any, **kwargs: Any) -> Any:
    alignment.forget()
    with np.errstate(all="ignore"):  # a GPU overflows in silence
        return original(self, *args, **kwargs)


@replaces(InterpreterBuilder)
def set_grid_dim(original: Callable[..., Any], self: Any, *grid: int) -> None:
    budget.launch(math.prod(map(int, grid)))
    original(self, *grid)


@replaces(InterpreterBuilder)
def set_grid_idx(original: Callable[..., Any], self: Any, x: int, y: int, z: int) -> None:
    budget.start_program((x * int(self.grid_dim[1]) + y) * int(self.grid_dim[2]) + z)
    original(self, x, y, z)


@replaces(InterpreterBuilder)
def binary_op(original: Callable[..., Any], self: Any, a: Any, b: Any, op: np.ufunc) -> Any:
    budget.step()
    return original(self, a, b, op)


@replaces(InterpreterBuilder)
def create_masked_load(
    original: Callable[..., Any], self: Any, addresses: Any, mask: Any, *args: Any, **kwargs: Any
) -> Any:
    alignment.check_access(addresses, mask)
    return original(self, addresses, mask, *args, **kwargs)


@replaces(InterpreterBuilder)
def create_masked_store(
    original: Callable[..., Any], self: Any, addresses: Any, values: Any, mask: Any, *args: Any
) -> Any:
    alignment.check_access(addresses, mask)
    return original(self, addresses, values, mask, *args)


@replaces(Autotuner)
def _bench(original: Any, *args: Any, **kwargs: Any) -> list[float]:
    """There is nothing to time, so all configs tie and the first is run."""
    return [0.0] * 3


@replaces(InterpreterBuilder)
def create_inline_asm(*args: Any) -> None:
    raise unsupported("inline assembly")


# Outside the compiler, the portable libdevice is stubs that return None.
for _name, _function in inspect.getmembers(cuda_libdevice, tl.core.is_builtin):
    for _module in libdevice, cuda_libdevice:
        setattr(_module, _name, partial(_function, _semantic=interpreter.interpreter_semantic))
