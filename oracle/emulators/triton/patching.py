"""Replacing pieces of Triton's interpreter, and noting those that this Triton does not have."""

from collections.abc import Callable
from typing import Any

from triton._C.libtriton import ir
from triton.runtime.interpreter import InterpreterBuilder

Replacement = Callable[..., Any]

HAS_BLOCK_POINTERS = hasattr(ir.builder, "create_make_block_ptr")  # up to Triton 3.7

missing: list[str] = []  # while it names anything, no kernel is launched


def put(owner: Any, name: str, value: Any) -> None:
    """Set an attribute that Triton must have already: nothing would use one that it has renamed.

    The interpreter's builder may also be given a method that only the compiler's has, since one
    front end calls both.
    """
    if hasattr(owner, name) or (owner is InterpreterBuilder and hasattr(ir.builder, name)):
        setattr(owner, name, value)
    else:
        missing.append(f"{getattr(owner, '__name__', type(owner).__name__)}.{name}")


def replaces(
    owner: Any, name: str | None = None, *, when: bool = True
) -> Callable[[Replacement], Replacement]:
    """Put the decorated function in place of its namesake, which it gets as its first argument.

    `when` is for a feature that only some releases have: it says whether this one does.
    """

    def decorate(replacement: Replacement) -> Replacement:
        attribute = name or replacement.__name__
        original = getattr(owner, attribute, None)
        if when:
            put(owner, attribute, lambda *args, **kwargs: replacement(original, *args, **kwargs))
        return replacement

    return decorate
