"""What an op may say of an output, beyond its value."""

from collections.abc import Callable
from typing import Any

from oracle.errors import DeclarationError

from .calls import ByName


class Output:
    """An output of which only some elements are specified.

    `where` names inputs or dimensions, and returns a mask that broadcasts to the output.
    """

    def __init__(self, *, where: Callable[..., Any]) -> None:
        self.where = ByName(where, "where")

    def __str__(self) -> str:
        return "specified in part"


class Selection:
    """The indices from a top-k, argmax or argsort, where any choice among near ties is right.

    With `ordered=False` the chosen indices may come in any order. Outputs that depend on the
    choice are judged by the kernel's own.
    """

    def __init__(self, *, ordered: bool = True) -> None:
        if not isinstance(ordered, bool):
            raise DeclarationError(f"ordered is True or False, not {ordered!r}")
        self.ordered = ordered

    def __str__(self) -> str:
        return f"a selection, in {'order' if self.ordered else 'any order'}"
