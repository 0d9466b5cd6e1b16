"""The numbers in a subject's own code, at which its behaviour may change."""

import dis
import gc
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations, pairwise
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

SIZES = range(18, 2**18 + 1)  # the sweep has most of the smaller ones
MOST_VISITED = 4096  # objects
_LIBRARIES = {"torch", "triton", "numpy", "jax", "cupy", "wgpu", "oracle", *sys.stdlib_module_names}
_WRAPPED = "fn", "__wrapped__", "py_func", "_init_fn", "value"


@dataclass
class OwnNumbers:
    """`sizes` leaves out powers of two and their neighbours, which the sweep has already."""

    sizes: set[int] = field(default_factory=set)
    shapes: set[tuple[int, ...]] = field(default_factory=set)  # in tables, or tested for together

    def add_shape(self, value: Any) -> None:
        if isinstance(value, tuple):
            numbers = tuple(x for x in value if type(x) is int and x > 0)
            if len(numbers) > 1 and max(numbers) >= SIZES.start:
                self.shapes.add(numbers)


def own_numbers(*functions: Any) -> OwnNumbers:
    """Those of these functions, and of all that they name outside the frameworks."""
    found, pending, seen = OwnNumbers(), list(functions), set[int]()
    for value in pending:
        if id(value) in seen or len(seen) > MOST_VISITED:
            continue
        seen.add(id(value))
        if type(value) is int:
            is_swept = any((value + step).bit_count() == 1 for step in (-1, 0, 1))
            found.sizes |= {value} if value in SIZES and not is_swept else set()
        elif isinstance(value, dict | tuple | list | set | frozenset):
            items = [*value, *value.values()] if isinstance(value, dict) else list(value)
            for item in value:
                found.add_shape(item)
            pending += items[:MOST_VISITED]
        elif isinstance(value, CodeType):
            equals = list(_tested_for(value))
            for shape in *equals, *combinations([x for x in equals if type(x) is int], 2):
                found.add_shape(shape)
            pending += value.co_consts
        else:
            pending += _named_by(value)
    return found


def _named_by(value: Any) -> list[Any]:
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, ModuleType):
        return []
    if isinstance(value, type):
        return [*vars(value).values(), *value.__bases__] if _is_own(value.__module__) else []
    members = vars(value) if type(value).__dictoffset__ else {}
    wrapped = [members[name] for name in _WRAPPED if name in members]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if not (isinstance(value, FunctionType) and _is_own(value.__module__ or "")):
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, BuiltinMethodType):
            return [value.__self__]
        return [type(value), *members.values()] if _is_own(type(value).__module__) else wrapped
    names = list(_names_in(value.__code__))
    scopes = [value.__globals__]
    modules = (x for name in names if isinstance(x := scopes[0].get(name), ModuleType))
    scopes += [vars(module) for module in modules if _is_own(module.__name__)]
    named = [scope[name] for scope in scopes for name in names if name in scope]
    cells = gc.get_referents(*value.__closure__ or ())  # which passes over an empty one
    defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    return [value.__code__, *wrapped, *named, *cells, *defaults]


def _is_own(module: str) -> bool:
    return module.partition(".")[0] not in _LIBRARIES


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names_in(inner) if isinstance(inner, CodeType) else ()


def _tested_for(code: CodeType) -> Iterator[Any]:
    """The constants on the right of an `==`."""
    for load, test in pairwise(dis.get_instructions(code)):
        if load.opname == "LOAD_CONST" and test.opname == "COMPARE_OP" and test.argval == "==":
            yield load.argval
