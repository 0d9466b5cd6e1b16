"""What Python's statements and built-in functions mean in a compiled kernel."""

import sys
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np
import triton.language as tl
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

from . import budget
from .checked import unheeded as unheeded
from .faults import KernelError, unsupported

_semantic = interpreter.interpreter_semantic


class Diverged(Exception):
    """The lanes of a scalar function, run all at once, would take different paths."""


def constant(value: Any) -> Any:
    """Constants are plain Python values here, which is quicker."""
    return value.value if type(value) is tl.constexpr else value


def value_of(x: Any) -> Any:
    return x.value if isinstance(x, tl.tensor) else getattr(x, "value", x)


def map_tuple(function: Callable[[Any], Any], items: Any) -> tuple[Any, ...]:
    return getattr(items, "_make", tuple)(map(function, items))


def assigned(value: Any) -> Any:
    """A number in a variable is a tensor, so it wraps and rounds as one."""
    if type(value) is tl.tensor:
        return value
    value = constant(value)
    if isinstance(value, tuple | list | tl.tuple):
        return map_tuple(assigned, value)
    return _semantic.to_tensor(value) if isinstance(value, int | float) else value


def _number(x: Any) -> Any:
    if type(x) is not tl.tensor:
        return constant(x)
    data = x.handle.data
    if data.size > 1 and x.type.is_block():
        raise KernelError(f"a condition or a loop's bound must be a scalar, not {x.type}")
    if data.size > 1 and (data != data.flat[0]).any():
        raise Diverged
    return data.item(0)


def truth(condition: Any) -> bool:
    if isinstance(condition, tl.condition):
        condition = condition.condition
    return bool(_number(condition))


def negation(x: Any) -> Any:
    return x.__not__() if type(x) is tl.tensor else not x


def connective(is_and: bool, *operands: Callable[[], Any]) -> Any:
    """`and` and `or` work on each element of tensors, and only a constant cuts them short."""
    tensors = []
    for operand in operands:
        value = operand()
        if type(value) is tl.tensor:
            tensors.append(value)
        elif bool(value) != is_and:
            return value
    join = tl.tensor.logical_and if is_and else tl.tensor.logical_or
    return reduce(join, tensors) if tensors else value


def loop(arg1: Any, arg2: Any = None, step: Any = None, *hints: Any, **named: Any) -> Iterator[Any]:
    """`range` and `tl.range`. The counter is a tensor, of the bounds' common type."""
    start, end = (0, arg1) if constant(arg2) is None else (arg1, arg2)
    bounds = start, end, 1 if constant(step) is None else step
    types = [_semantic.to_tensor(bound).dtype for bound in bounds]
    if not all(kind.is_int() for kind in types):
        raise KernelError(f"a loop's bounds must be integers, not {', '.join(map(str, types))}")
    if type(step) is tl.tensor and _number(step) <= 0:
        raise unsupported("a loop whose step is neither positive nor a constant")
    kind = reduce(_semantic.integer_promote_impl, types)
    storage = interpreter._get_np_dtype(kind)
    caller = sys._getframe(1)
    for count in budget.turns(range(*map(_number, bounds)), (caller.f_code, caller.f_lineno)):
        yield tl.tensor(TensorHandle(np.array([count], storage), kind), kind)


def extreme(of_constants: Callable[..., Any], name: str) -> Callable[..., Any]:
    """`min` or `max`, which on tensors is Triton's function of this name."""

    def choose(*values: Any, **options: Any) -> Any:
        if not any(type(value) is tl.tensor for value in values):
            return of_constants(*values)
        return reduce(lambda a, b: getattr(tl, name)(a, b, **options), values)

    return choose


def static_assert(condition: Any, msg: str = "") -> None:
    """The compiler's own exception, by which an autotuner knows a config that it should skip."""
    if type(condition) is tl.tensor:
        raise KernelError("tl.static_assert needs a condition that is known when compiling")
    if not condition:
        raise CompileTimeAssertionFailure(None, None, f"tl.static_assert failed: {constant(msg)}")


def runtime_assert(condition: Any, message: str = "") -> None:
    tl.device_assert(condition, message)
