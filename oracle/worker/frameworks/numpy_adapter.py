"""NumPy subjects."""

import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import update_wrapper
from typing import Any
from unittest.mock import patch

import numpy as np

from oracle.model.dtypes import DTYPES, as_bits
from oracle.model.memory import pattern
from oracle.model.problem import Kind, Stop

from . import Framework, ImportedNames


class Adapter(Framework):
    def __init__(self, device: str | None, is_guarded: bool = True) -> None:
        if device not in (None, "cpu"):
            raise Stop(Kind.MISSING, f"NumPy has no device {device}")

    @contextmanager
    def watch_allocations(self, poison: int) -> Iterator[None]:
        with ExitStack() as stack:
            if "numba" in sys.modules:
                from . import numba_allocations

                stack.enter_context(numba_allocations.poisoned(poison))
            stack.enter_context(patch.object(_Poisoning, "poison", poison))
            stack.enter_context(patch.multiple(np, **_ALLOCATORS))
            stack.enter_context(_IMPORTED.replaced())
            yield


class _Poisoning:
    """One of NumPy's allocators, whose arrays hold the poison.

    It equals the function that it wraps, so that Numba still knows how to compile a call of it.
    """

    # Numba's table has a weak reference to a function, or the function if there can be none.
    __slots__ = "__dict__", "_allocate"

    poison: int | None = None

    def __init__(self, allocate: Callable[..., np.ndarray]) -> None:
        self._allocate = allocate
        update_wrapper(self, allocate, updated=())

    def __call__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        array = self._allocate(*args, **kwargs)
        if self.poison is not None and array.dtype.name in DTYPES:
            as_bits(array)[...] = pattern(self.poison, array.itemsize)
        return array

    def __eq__(self, other: object) -> bool:
        function = other() if isinstance(other, weakref.ref) else other
        return function is self or function is self._allocate

    def __hash__(self) -> int:
        return hash(self._allocate)


_ALLOCATORS: dict[str, Any] = {x: _Poisoning(getattr(np, x)) for x in ("empty", "empty_like")}
_IMPORTED = ImportedNames({getattr(np, name): own for name, own in _ALLOCATORS.items()})
