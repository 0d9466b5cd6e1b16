"""A time limit that also stops work which has already begun, such as one costly envelope."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_end = ContextVar("end", default=math.inf)


class TimeIsUp(BaseException):
    """Raised by `check`. It is no Exception, so that only its own `until` catches it."""


@contextmanager
def until(end: float) -> Iterator[None]:
    """Leave the block at the first `check` after `end`, a value of `time.monotonic`."""
    token = _end.set(min(end, _end.get()))
    try:
        yield
    except TimeIsUp:
        if time.monotonic() <= end:  # an outer limit has ended
            raise
    finally:
        _end.reset(token)


def check() -> None:
    if time.monotonic() > _end.get():
        raise TimeIsUp
