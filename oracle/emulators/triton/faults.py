"""Telling what the interpreter cannot do from what is wrong with a kernel."""

import traceback
from pathlib import Path
from types import FrameType

import triton
from triton._C.libtriton import ir
from triton.runtime import interpreter

from oracle.errors import describe
from oracle.model.problem import Kind, Stop

IN_KERNEL = "__in_kernel__"  # a name among the globals of each function that the interpreter runs

_MACHINERY = (interpreter.__file__, str(Path(__file__).parent))
_TRITON = str(Path(triton.__file__).parent)


class KernelError(Exception):
    """Triton's compiler, or a GPU, would refuse this too."""


def unsupported(what: str) -> Stop:
    return Stop(Kind.UNSUPPORTED, f"Triton's interpreter cannot run {what}")


def stop_if_unsupported(error: Exception) -> None:
    """Stop, if a running kernel's error is one that only the interpreter would raise."""
    if isinstance(error, KernelError | triton.CompilationError | MemoryError):
        return
    owners = [_owner(frame) for frame, _ in traceback.walk_tb(error.__traceback__)]
    owner = next(filter(None, reversed(owners)))
    # Triton's interpreter asserts only what a GPU demands too: assumptions, descriptors' alignment.
    broke_down = owner == "machinery" and not isinstance(error, AssertionError)
    if broke_down or _needs_the_compiler(error, owner):
        raise unsupported(f"this kernel: {describe(error)}") from error


def _owner(frame: FrameType) -> str | None:
    """None for a library such as NumPy, whose errors are its caller's."""
    file = frame.f_code.co_filename
    if file.startswith(_MACHINERY) or ".aggregate_value." in frame.f_code.co_qualname:
        return "machinery"
    if file.startswith(_TRITON):
        return "front end"
    return "kernel" if IN_KERNEL in frame.f_globals else None


def _needs_the_compiler(error: Exception, owner: str) -> bool:
    """Whether it asks for something that the compiler's objects have, and their stand-ins lack."""
    if not isinstance(error, AttributeError) or error.name is None:
        return "`_semantic` argument must be provided" in str(error)
    if isinstance(error.obj, interpreter.InterpreterBuilder):
        return hasattr(ir.builder, error.name)
    if isinstance(error.obj, triton.language.constexpr):
        return hasattr(error.obj.value, error.name)
    if owner == "front end" and isinstance(error.obj, int | float | str | tuple):
        return error.name in ("value", "values", "type")  # the compiler wraps each constant
    return type(error.obj).__module__ == interpreter.__name__
