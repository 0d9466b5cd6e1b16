"""Driving several jobs at once."""

import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from queue import Empty, SimpleQueue
from typing import Any

from .process import Job

TICK_SECONDS = 0.25
STOP_SECONDS = 10.0

_DONE = object()


def together(jobs: Sequence[Job], work: Callable[[Job], Iterator[Any]]) -> Generator[Any]:
    """What `work` yields for all the jobs, as it comes, and None now and then while nothing does.

    Each job has a thread. An error in one, or closing this, stops them all.
    """
    events: SimpleQueue[Any] = SimpleQueue()
    errors: list[Exception] = []

    def relay(job: Job) -> None:
        try:
            for event in work(job):
                events.put(event)
        except Exception as error:
            errors.append(error)
        finally:
            job.stop()
            events.put(_DONE)

    threads = [threading.Thread(target=relay, args=[job], daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    try:
        running = len(jobs)
        while running:
            try:
                event = events.get(timeout=TICK_SECONDS)
            except Empty:
                event = None
            if event is _DONE and errors:
                raise errors[0]
            running -= event is _DONE
            yield None if event is _DONE else event
    finally:
        for job in jobs:
            job.stop()
        deadline = time.monotonic() + STOP_SECONDS
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
