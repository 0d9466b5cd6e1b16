"""Running programs that may wait for each other, as at a lock or a grid-wide barrier.

They run one after another, until one waits for a later one. Then it keeps its place in a thread of
its own. Only one thread runs at a time, in a fixed order.
"""

import contextvars
from collections import Counter, deque
from collections.abc import Callable
from threading import Semaphore, Thread

import numpy as np

from .memory import Access

MOST_WAITING = 2048  # a GPU holds about so many programs at once, and with more would hang too
POLLS = 4  # that give the same answer, after which a program is waiting


class Turns:
    """Runs `count` programs by their numbers."""

    def __init__(self, count: int, run: Callable[[int], None]) -> None:
        self._run, self._count, self._started = run, count, 0
        self._waiting: deque[Semaphore] = deque()
        self._error: BaseException | None = None
        self._polls: Counter[int] = Counter()
        self.has_waited = False

    def run_all(self) -> None:
        self._run_the_rest()
        while self._waiting:
            self._wait_after(self._waiting.popleft().release)
        if self._error:
            raise self._error

    def poll(self, access: Access, answer: np.ndarray) -> None:
        """A program that keeps getting the same answer is waiting for another."""
        key = hash((int(access.batch.programs[0]), access.start, answer.tobytes()))
        self._polls[key] += 1
        if self._polls[key] % POLLS == 0:
            self._give_way()

    def _give_way(self) -> None:
        """Let another program run, if there is one, and come back."""
        if self._started < self._count and len(self._waiting) < MOST_WAITING:
            context = contextvars.copy_context()
            self._wait_after(Thread(target=context.run, args=[self._thread], daemon=True).start)
        elif self._waiting:
            self._wait_after(self._waiting.popleft().release)
        if self._error:
            raise _Abandoned

    def _wait_after(self, hand_over: Callable[[], None]) -> None:
        self._waiting.append(own := Semaphore(0))
        self.has_waited = True
        hand_over()
        own.acquire()

    def _thread(self) -> None:
        self._run_the_rest()
        self._waiting.popleft().release()  # the first thread waits for all the others

    def _run_the_rest(self) -> None:
        try:
            while self._started < self._count and not self._error:
                self._started += 1
                self._run(self._started - 1)
        except BaseException as error:
            self._error = self._error or error


class _Abandoned(BaseException):
    """Another program has failed."""
