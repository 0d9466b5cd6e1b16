"""Launching a kernel."""

import dataclasses
import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import triton
from triton.backends.nvidia.compiler import CUDAOptions, min_dot_size
from triton.runtime import interpreter
from triton.runtime.interpreter import GridExecutor, InterpretedFunction

from . import alignment, budget, checked, host
from .arguments import passed
from .faults import KernelError, excuse
from .patching import replaces
from .source import as_compiled, runnable
from .turns import Turns

_LARGEST_GRID = 2**31 - 1, 65535, 65535

_builder = interpreter.interpreter_builder
_builder.codegen_fns["min_dot_size"] = min_dot_size(host.TARGET)


@cache
def _options(debug: bool) -> Any:
    return dataclasses.replace(
        _builder.options,
        debug=debug,
        sanitize_overflow=False,  # it triples the cost of index arithmetic
        allowed_dot_input_precisions=CUDAOptions.allowed_dot_input_precisions,
    )


@replaces(InterpretedFunction)
def run(original: Any, self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    if not warmup:
        for hook in self.pre_run_hooks:
            hook(*args, **kwargs)
        debug = kwargs.get("debug", self.kwargs.get("debug")) or triton.knobs.runtime.debug
        _builder.options = _options(bool(debug))
        # The other keywords are options for the compiler.
        _launch(self, grid, args, {name: kwargs[name] for name in kwargs if name in self.arg_names})
    return host.Compiled(self, kwargs.get("num_warps", 4))


def _launch(kernel: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    function, compiled = runnable(kernel), as_compiled(kernel)
    bound = compiled.signature.bind(*args, **kwargs)
    bound.apply_defaults()
    given = bound.arguments
    grid = _checked(grid(dict(given)) if callable(grid) else grid)

    copier = GridExecutor(kernel.fn, kernel.arg_names, grid)  # for tensors that are on a device
    _, on_host = copier._init_args_hst((), given)
    with np.errstate(all="ignore"):  # a GPU overflows in silence
        bound.arguments = {p.name: passed(on_host[p.name], p) for p in compiled.params}
        checked.run_checked(lambda: _run_programs(function, grid, bound.args, bound.kwargs), grid)
    copier._restore_args_dev((), (), given, on_host)


def _checked(grid: Any) -> tuple[int, ...]:
    sizes = (*map(operator.index, grid), 1, 1)[:3]
    if any(map(operator.gt, sizes, _LARGEST_GRID)):
        raise KernelError(f"the grid {sizes} passes a GPU's limits, {_LARGEST_GRID}")
    return sizes


def _run_programs(
    function: Callable[..., Any], grid: tuple[int, ...], args: Any, kwargs: Any
) -> None:
    alignment.forget()
    budget.launch(math.prod(grid))
    _builder.set_grid_dim(*grid)

    def enter(index: int) -> None:
        x, rest = divmod(index, grid[1] * grid[2])
        _builder.set_grid_idx(x, *divmod(rest, grid[2]))

    def run_program(index: int) -> None:
        def give_way() -> None:
            turns.give_way()
            enter(index)

        budget.start_program(index)
        checked.start_program(index, give_way)
        enter(index)
        function(*args, **kwargs)

    try:
        (turns := Turns(math.prod(grid), run_program)).run_all()
    except Exception as error:
        excuse(error)
        raise
