"""Timing calls on a framework's device. The benchmarks use it too, in their own process."""

import statistics
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, TypeVar

from ..frameworks import Framework

FLUSH_BYTES = 2**28  # several times the L2 cache

Call = Callable[[], object]
Name = TypeVar("Name")


class Stopwatch:
    """Each of its measures makes one or more calls, and gives the seconds for one."""

    def __init__(self, framework: Framework) -> None:
        self._framework = framework

    def whole(self, call: Call, in_a_row: int = 1) -> float:
        """From the start on the host, with an idle device, until the results are ready.

        With several calls `in_a_row`, the host and the device overlap, and the slower one counts.
        """
        finish = self._framework.finish
        finish(None)
        start = time.perf_counter()
        for _ in range(in_a_row):
            results = call()
        finish(results)
        return (time.perf_counter() - start) / in_a_row

    def on_device(self, call: Call, head_start: float = 0.002) -> float:
        """Between two events on the caller's stream, from a cold cache. It needs `streams`.

        The device is held up for `head_start` seconds, so that the launches are queued by then.
        """
        streams = self._framework.streams
        assert streams is not None
        streams.delay(head_start)
        self.flush()
        return streams.seconds_for(call)

    def flush(self) -> None:
        """Empty a GPU's cache, where the framework's arrays stay on the GPU."""
        if self._framework.streams:
            self._filler[...] = 0

    @cached_property
    def _filler(self) -> Any:
        return self._framework.allocate(FLUSH_BYTES // 8, 8, False)


def in_turns(
    measure: Callable[[Call], float], calls: Mapping[Name, Call], rounds: int = 60
) -> dict[Name, float]:
    """Each call's median microseconds. The calls take turns, so that drift falls on all alike."""
    times = [[measure(call) for call in calls.values()] for _ in range(1 + rounds)]
    by_call = zip(*times[1:], strict=True)  # the first round compiles
    return {name: 1e6 * statistics.median(own) for name, own in zip(calls, by_call, strict=True)}
