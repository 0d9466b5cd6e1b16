"""Replacing a piece of the interpreter while keeping hold of the original."""

from collections.abc import Callable
from typing import Any

Replacement = Callable[..., Any]


def replaces(owner: Any, name: str | None = None) -> Callable[[Replacement], Replacement]:
    """Put the decorated function in place of its namesake, which it gets as its first argument."""

    def put(replacement: Replacement) -> Replacement:
        attribute = name or replacement.__name__
        original = getattr(owner, attribute, None)
        setattr(owner, attribute, lambda *args, **kwargs: replacement(original, *args, **kwargs))
        return replacement

    return put
