"""Runs Triton kernels on the CPU, from the IR that Triton's own front end gives.

| file | job |
|---|---|
| `kernel`, `front_end`, `arguments`, `host` | Take the place of Triton's compiler and driver |
| `later_stages`, `warps`, `coverage` | Ask the real compiler, and tell which statements ran |
| `ir`, `executor`, `values`, `ops/` | Read the IR, and run it in a batch of programs |
| `launch`, `waiting`, `budget` | Take a grid through its batches |
| `memory`, `places`, `hints`, `observers/`, `watch` | Make each access, and check it for the gate |
"""

import os
import sys
from functools import cache
from typing import Any
from unittest.mock import patch

from oracle.errors import OracleError
from oracle.machine import keep_freed_memory


@cache
def interpret_triton() -> None:
    """From now on, this process runs Triton kernels on the CPU, in the oracle's emulator.

    Call it before Triton is first imported.
    """
    if (imported := sys.modules.get("triton")) and imported.knobs.runtime.interpret:
        raise OracleError("call interpret_triton() before anything imports Triton")
    with patch.dict(os.environ, TRITON_INTERPRET="0"):
        import triton
        from triton.runtime import interpreter

    from . import host

    # Wrappers read this variable to accept CPU tensors. Kernels are still made to be compiled.
    os.environ["TRITON_INTERPRET"] = "1"
    interpreter.InterpretedFunction = triton.JITFunction
    triton.compile = triton.compiler.compile = _compile
    host.install()
    keep_freed_memory()


def is_emulating() -> bool:
    return bool(interpret_triton.cache_info().currsize)


def _compile(*args: Any, **kwargs: Any) -> Any:
    from .kernel import EmulatedKernel  # which most subjects never need

    return EmulatedKernel(*args, **kwargs)
