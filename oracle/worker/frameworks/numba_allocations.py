"""Poison for the arrays that Numba's compiled code allocates, which never pass through NumPy.

Numba takes its memory from CPython's raw allocator, and CPython lets that be wrapped.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, c_int, c_size_t, c_ssize_t, c_void_p
from functools import cache
from typing import Any

import numba
import numpy as np

from oracle.model.problem import Kind, Stop

_RAW = 0  # PYMEM_DOMAIN_RAW
_Malloc = CFUNCTYPE(c_ssize_t, c_ssize_t, c_size_t)  # Numba can test only an integer for null


class _Allocator(ctypes.Structure):
    """CPython's PyMemAllocatorEx."""

    _fields_ = tuple((name, c_void_p) for name in ("ctx", "malloc", "calloc", "realloc", "free"))


@contextmanager
def poisoned(poison: int) -> Iterator[None]:
    own = _Allocator()
    ctypes.pythonapi.PyMem_GetAllocator(_RAW, ctypes.byref(own))
    ours = _Allocator.from_buffer_copy(own)
    try:
        ours.malloc, allocate = _filling(own.malloc, poison).address, _compiled_empty()
    except Exception as error:
        raise _cannot_poison(f"{type(error).__name__}: {error}") from None
    ctypes.pythonapi.PyMem_SetAllocator(_RAW, ctypes.byref(ours))
    try:
        if (allocate() != poison).any():
            raise _cannot_poison("they do not come from Python's allocator")
        yield
    finally:
        ctypes.pythonapi.PyMem_SetAllocator(_RAW, ctypes.byref(own))


@cache
def _filling(address: int, poison: int) -> Any:
    """A malloc that fills its memory. It is compiled, since it is called without Python's lock."""
    malloc = _Malloc(address)
    memset = CFUNCTYPE(c_ssize_t, c_ssize_t, c_int, c_size_t)(("memset", ctypes.CDLL(None)))

    @numba.cfunc("intp(intp, uintp)")
    def filled(context: int, size: int) -> int:
        memory = malloc(context, size)
        return memset(memory, poison, size) if memory else memory

    return filled


@cache
def _compiled_empty() -> Any:
    return numba.njit("uint8[::1]()")(lambda: np.empty(64, np.uint8))


def _cannot_poison(why: str) -> Stop:
    message = f"the arrays of Numba {numba.__version__} cannot be poisoned: {why}"
    return Stop(Kind.UNSUPPORTED, message)
