"""Corrections that make Triton's interpreter compute what a GPU does, and turning them on."""

import os
import sys
from functools import cache, partial
from importlib import import_module
from typing import Any

from oracle.errors import OracleError
from oracle.model.problem import Kind, Stop

from . import watch

_CORRECTIONS = "shortcuts accesses arithmetic floats host launch libdevice replay"


def interpret_triton() -> None:
    """From now on, this process runs Triton kernels on the CPU, in the corrected interpreter.

    Call it before Triton is first imported: its own functions are compiled or not from then.
    If the corrections do not fit the installed Triton, each launch raises `OracleError`.
    """
    if (triton := sys.modules.get("triton")) and not triton.knobs.runtime.interpret:
        raise OracleError("call interpret_triton() before anything imports Triton")
    os.environ["TRITON_INTERPRET"] = "1"
    _install()


@cache
def _install() -> None:
    import triton

    errors = []
    for corrections in _CORRECTIONS.split():
        try:
            import_module(f".{corrections}", __package__)
        except Exception as error:  # code that launches no kernel can still run
            errors.append(f"{type(error).__name__}: {error}")

    # Both ways to launch a kernel are public, so they can be held even where no correction fits.
    permit, kernels = _Permit(triton.__version__, errors), type(triton.jit(_install.__wrapped__))
    run, with_grid = getattr(kernels, "run", None), kernels.__getitem__
    kernels.run = lambda *args, **kwargs: permit.launch(run, *args, **kwargs)
    kernels.__getitem__ = lambda kernel, grid: partial(permit.launch, with_grid(kernel, grid))


class _Permit:
    """Lets kernels be launched only if the corrections and the guards work with this Triton."""

    def __init__(self, version: str, errors: list[str]) -> None:
        self._version, self._flaw = version, next(iter(errors), None)
        self._is_tested = bool(errors)

    def launch(self, launch: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_tested:
            from .self_test import find_flaw

            self._is_tested = True  # the test launches kernels too
            self._flaw = find_flaw()
        if not self._flaw:
            return launch(*args, **kwargs)
        message = f"the corrected interpreter does not fit Triton {self._version}: {self._flaw}"
        raise Stop(Kind.UNSUPPORTED, message) if watch.current else OracleError(message)
