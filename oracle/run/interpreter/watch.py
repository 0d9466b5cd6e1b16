"""What the guard asks of the interpreter's launches, and what they found. It imports no Triton."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Watch:
    """With `interleaves`, a launch whose programs may race is run again as if all at once."""

    interleaves: bool = False
    may_race: bool = False
    race: str | None = None  # the first access that then went otherwise
    unchecked: str | None = None


current: Watch | None = None  # outside the guard, nothing is checked


@contextmanager
def watching(interleaves: bool = False) -> Iterator[Watch]:
    global current
    outer, current = current, Watch(interleaves)
    try:
        yield current
    finally:
        current = outer
