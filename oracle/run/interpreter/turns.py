"""Programs run one after another, until one waits for a later one, as at a grid-wide barrier.

Then it keeps its place in a thread of its own. Only one thread runs at a time, in a fixed order.
"""

import contextvars
from collections import deque
from collections.abc import Callable
from threading import Semaphore, Thread

MOST_WAITING = 2048  # a GPU holds about so many programs at once, and with more would hang too


class Turns:
    def __init__(self, count: int, run: Callable[[int], None]) -> None:
        self._run, self._count, self._started = run, count, 0
        self._waiting: deque[Semaphore] = deque()
        self._error: BaseException | None = None

    def run_all(self) -> None:
        self._run_the_rest()
        while self._waiting:
            self._wait_after(self._waiting.popleft().release)
        if self._error:
            raise self._error

    def give_way(self) -> None:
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
