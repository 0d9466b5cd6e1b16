"""Telling the gate when Triton compiles a kernel, and when it launches one."""

from collections.abc import Callable
from functools import cache
from typing import Any

from triton.compiler import CompiledKernel
from triton.runtime import JITFunction

from oracle.emulators import wrap
from oracle.emulators.triton import budget, is_emulating, watch


def install() -> None:
    wrap(JITFunction, "run", _run)
    if hasattr(JITFunction, "_do_compile"):
        wrap(JITFunction, "_do_compile", _compile)
    if not is_emulating():
        wrap(CompiledKernel, "launch_metadata", _launch)  # which each way to launch asks for


@cache
def watch_inductor() -> None:
    """torch.compile has a launcher of its own. Its module is slow to import, so wait for it."""
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    wrap(CachingAutotuner, "run", _launch)


def _run(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if watch.current and watch.current.is_probe:
        raise watch.FirstLaunch
    return original(*args, **kwargs)


def _compile(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with budget.compiling():
        return original(*args, **kwargs)


def _launch(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if watch.current:
        watch.current.launches_on_a_gpu = True
    return original(*args, **kwargs)
