"""Launching a kernel, with its arguments typed as a compiled kernel would have them.

Programs run one after another, until one waits for a later one, as at a grid-wide barrier. Then it
keeps its place in a thread of its own. Only one thread runs at a time, in a fixed order.
"""

import contextvars
import dataclasses
import math
import operator
from collections import deque
from collections.abc import Callable
from functools import cache
from threading import Semaphore, Thread
from typing import Any

import numpy as np
import triton
import triton.language as tl
from triton.backends.nvidia.compiler import CUDAOptions, min_dot_size
from triton.runtime import interpreter
from triton.runtime.interpreter import GridExecutor, InterpretedFunction, TensorHandle
from triton.runtime.jit import mangle_type

from . import accesses, budget, checked
from .faults import KernelError, stop_if_unsupported
from .floats import held
from .host import TARGET, CompiledKernel
from .patching import replaces
from .source import as_compiled, runnable
from .statements import constant, map_tuple

MOST_WAITING = 2048  # a GPU holds about so many programs at once, and with more would hang too
_LARGEST_GRID = 2**31 - 1, 65535, 65535
_builder = interpreter.interpreter_builder
_builder.codegen_fns["min_dot_size"] = min_dot_size(TARGET)


def _as_argument(value: Any, parameter: Any) -> Any:
    if parameter.is_constexpr or type(value) is tl.constexpr:
        return constant(value)
    if isinstance(value, tuple):
        return map_tuple(lambda item: _as_argument(item, parameter), value)
    if not isinstance(value, int | float):
        converted = interpreter._implicit_cvt(value)  # a tensor, a descriptor, or such as None
        handle = getattr(converted, "handle", None)
        for owner in getattr(getattr(handle, "base", handle), "owners", ()):
            owner.parameter = parameter.name
        return converted
    # Triton compiles a kernel of its own for an integer that is 1, with that as a constant.
    name = parameter.annotation_type or mangle_type(value, not parameter.do_not_specialize)
    if name == "constexpr":
        return value
    kind = tl.str_to_ty(name, None)
    if kind.is_floating():
        return tl.tensor(held(np.array([value], float), kind), kind)
    data = np.array([value]).astype(interpreter._get_np_dtype(kind))
    return tl.tensor(TensorHandle(data, kind), kind)


class _Turns:
    def __init__(self, count: int, run: Callable[[int], None]) -> None:
        self._run, self._count, self._started = run, count, 0
        self._waiting: deque[Semaphore] = deque()
        self._error: BaseException | None = None

    def run_all(self) -> None:
        self._run_the_rest()
        while self._waiting:
            self._wait_after(self._waiting.popleft().release)
        if self._error:
            raise self._error

    def give_way(self) -> None:
        """Let another program run, if there is one, and come back."""
        if self._started < self._count and len(self._waiting) < MOST_WAITING:
            context = contextvars.copy_context()
            self._wait_after(Thread(target=context.run, args=[self._thread], daemon=True).start)
        elif self._waiting:
            self._wait_after(self._waiting.popleft().release)
        if self._error:
            raise _Abandoned

    def _wait_after(self, hand_over: Callable[[], None]) -> None:
        self._waiting.append(own := Semaphore(0))
        hand_over()
        own.acquire()

    def _thread(self) -> None:
        self._run_the_rest()
        self._waiting.popleft().release()  # the first thread waits for all the others

    def _run_the_rest(self) -> None:
        try:
            while self._started < self._count and not self._error:
                self._started += 1
                self._run(self._started - 1)
        except BaseException as error:
            self._error = self._error or error


class _Abandoned(BaseException):
    """Another program has failed."""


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
    return CompiledKernel(self, kwargs.get("num_warps", 4))


def _launch(kernel: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    function, compiled = runnable(kernel), as_compiled(kernel)
    bound = compiled.signature.bind(*args, **kwargs)
    bound.apply_defaults()
    given = bound.arguments
    grid = _valid_grid(grid(dict(given)) if callable(grid) else grid)

    copier = GridExecutor(kernel.fn, kernel.arg_names, grid)  # for tensors that are on a device
    _, on_host = copier._init_args_hst((), given)
    with np.errstate(all="ignore"):  # a GPU overflows in silence
        bound.arguments = {p.name: _as_argument(on_host[p.name], p) for p in compiled.params}
        checked.run_checked(lambda: _run_programs(function, grid, bound.args, bound.kwargs), grid)
    copier._restore_args_dev((), (), given, on_host)


def _valid_grid(grid: Any) -> tuple[int, ...]:
    sizes = (*map(operator.index, grid), 1, 1)[:3]
    if any(map(operator.gt, sizes, _LARGEST_GRID)):
        raise KernelError(f"the grid {sizes} passes a GPU's limits, {_LARGEST_GRID}")
    return sizes


def _run_programs(
    function: Callable[..., Any], grid: tuple[int, ...], args: Any, kwargs: Any
) -> None:
    accesses.forget_promises()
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
        (turns := _Turns(math.prod(grid), run_program)).run_all()
    except Exception as error:
        stop_if_unsupported(error)
        raise
