"""Telling the gate when Triton compiles a kernel, and when it launches one on a GPU."""

from collections.abc import Callable
from typing import Any

from triton.compiler import CompiledKernel
from triton.runtime import JITFunction

from oracle.emulators import wrap
from oracle.emulators.triton import budget, is_emulating, watch


def install() -> None:
    if hasattr(JITFunction, "_do_compile"):
        wrap(JITFunction, "_do_compile", _compile)
    if not is_emulating():
        wrap(CompiledKernel, "launch_metadata", _launch)  # which each way to launch asks for


def _compile(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with budget.compiling():
        return original(*args, **kwargs)


def _launch(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if watch.current:
        watch.current.launches_on_a_gpu = True
    return original(*args, **kwargs)
