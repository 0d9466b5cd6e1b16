"""CUDA streams, as CuPy shows them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import cupy
import numpy as np

CYCLES_A_SECOND = 1.5e9

_SPIN = """
extern "C" __global__ void spin(long long cycles) {
    const long long start = clock64();
    while (clock64() - start < cycles) {}
}
"""


class CupyStreams:
    def __init__(self) -> None:
        self._caller = cupy.cuda.Stream(non_blocking=True)
        self._spin = cupy.RawKernel(_SPIN, "spin")

    @contextmanager
    def as_caller(self) -> Iterator[None]:
        with self._caller:
            yield

    def delay(self, seconds: float) -> None:
        self._spin((1,), (1,), (np.int64(seconds * CYCLES_A_SECOND),))

    @contextmanager
    def on_other_streams(self, action: Callable[[], None]) -> Iterator[None]:
        """A subject turns to a stream when it makes it current, or makes it wait for an event."""
        streams = cupy.cuda.Stream
        enter, leave = streams.__enter__, streams.__exit__

        def visiting(method: Callable[..., Any]) -> Callable[..., Any]:
            def wrapper(stream: Any, *args: Any, **kwargs: Any) -> Any:
                result = method(stream, *args, **kwargs)
                if stream.ptr != self._caller.ptr:
                    enter(stream)
                    action()
                    leave(stream, None, None, None)
                return result

            return wrapper

        with ExitStack() as stack:
            for name in "__enter__", "use", "wait_event":
                stack.enter_context(patch.object(streams, name, visiting(getattr(streams, name))))
            yield
