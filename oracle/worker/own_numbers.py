"""The numbers in a subject's own code, at which its behaviour may change."""

import dis
import gc
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import combinations, pairwise
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from oracle.model.case import OwnNumbers

from .mistakes import LIBRARIES

SIZES = range(18, 2**18 + 1)  # the sweep has most of the smaller ones
MOST_VISITED = 4096  # objects
_WRAPPED = "fn", "__wrapped__", "py_func", "_init_fn", "value"


def own_numbers(*functions: Any) -> OwnNumbers:
    """Collect the integers in these functions, and in all that they name outside the frameworks."""
    found, pending, seen = OwnNumbers(), list(functions), set[int]()
    for value in pending:
        if id(value) in seen or len(seen) > MOST_VISITED:
            continue
        seen.add(id(value))
        if type(value) is int:
            is_swept = any((value + step).bit_count() == 1 for step in (-1, 0, 1))
            found.sizes |= {value} if value in SIZES and not is_swept else set()
        elif issubclass(type(value), dict | tuple | list | set | frozenset):
            items = [*value, *value.values()] if isinstance(value, dict) else list(value)
            for item in value:
                found.shapes |= _as_shapes(item)
            pending += items[:MOST_VISITED]
        elif type(value) is CodeType:
            equals = list(_tested_for(value))
            for shape in *equals, *combinations([x for x in equals if type(x) is int], 2):
                found.shapes |= _as_shapes(shape)
            pending += value.co_consts
        else:
            with suppress(Exception):  # a library's proxy may raise whatever it is asked
                pending += _named_by(value)
    return found


def _as_shapes(value: Any) -> set[tuple[int, ...]]:
    """The shape that a value holds, if it holds one."""
    numbers = [x for x in value if type(x) is int and x > 0] if isinstance(value, tuple) else []
    return {tuple(numbers)} if len(numbers) > 1 and max(numbers) >= SIZES.start else set()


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
    scopes = _scopes(value.__globals__, names)
    named = [scope[name] for scope in scopes for name in names if name in scope]
    cells = gc.get_referents(*value.__closure__ or ())  # which passes over an empty one
    defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    return [value.__code__, *wrapped, *named, *cells, *defaults]


def _scopes(outer: dict[str, Any], names: list[str]) -> list[dict[str, Any]]:
    """A function's globals, and those of the modules that it names or has imported itself."""
    paths = [*names, *(f"{outer.get('__package__')}.{name}" for name in names)]
    pending, scopes = [*map(sys.modules.get, paths), *map(outer.get, names)], {id(outer): outer}
    for module in pending:
        is_own = isinstance(module, ModuleType) and _is_own(module.__name__)
        if is_own and id(scope := vars(module)) not in scopes:
            scopes[id(scope)] = scope
            pending += map(scope.get, names)
    return list(scopes.values())


def _is_own(module: str) -> bool:
    return module.partition(".")[0] not in LIBRARIES


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)
        elif isinstance(inner, str):  # as for `import_module` and `getattr`
            yield inner


def _tested_for(code: CodeType) -> Iterator[Any]:
    """The constants on the right of an `==`."""
    for load, test in pairwise(dis.get_instructions(code)):
        if load.opname == "LOAD_CONST" and test.opname == "COMPARE_OP" and test.argval == "==":
            yield load.argval
