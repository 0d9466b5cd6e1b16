"""Keeping every job hunting until the time is up, and gathering what they find."""

import itertools
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from oracle.declare.targets import Check
from oracle.engine import Settings
from oracle.jobs.process import Job, Lost
from oracle.jobs.together import together
from oracle.judge.verdict import Result

from .events import Counted, Found, Started
from .hunt import Hunt
from .ledger import Ledger

MOST_FALSE_STARTS = 3  # in a row, that end the campaign
GRACE_SECONDS = 120.0  # and ten timeouts: what a job may take past the end, to shrink a case


@dataclass(frozen=True)
class News:
    """A fault that no job had found: `result` has that one alone."""

    result: Result
    is_shrunk: bool


class Campaign:
    """Its clock starts when the first job has loaded its subjects."""

    def __init__(self, checks: Sequence[Check], settings: Settings, seconds: float) -> None:
        self._settings, self._seconds = settings, seconds
        self._ledgers = [Ledger(check, settings) for check in checks]
        self._start: float | None = None
        self._seeds = itertools.count(settings.seed << 20)
        self._hunting: set[Job] = set()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start if self._start else 0.0

    @property
    def cases(self) -> int:
        return sum(ledger.cases for ledger in self._ledgers)

    @property
    def results(self) -> list[Result]:
        return [ledger.result for ledger in self._ledgers]

    @property
    def unsaved(self) -> str | None:
        """Why some of the corpus is not on disk."""
        return next((ledger.unsaved for ledger in self._ledgers if ledger.unsaved), None)

    def tidy(self) -> None:
        """Once the reports are written: remove the cases that shrunk ones have replaced."""
        for ledger in self._ledgers:
            ledger.tidy()

    def run(self, jobs: Sequence[Job]) -> Generator[News | Lost | None]:
        """None is a chance to show progress."""
        last_moment = self._seconds + GRACE_SECONDS + 10 * self._settings.timeout
        with closing(together(jobs, self._keep_hunting)) as events:
            for event in events:
                if isinstance(event, Counted):
                    self._ledgers[event.index].count(event)
                elif isinstance(event, Found) and self._ledgers[event.index].record(event):
                    result = self._ledgers[event.index].result
                    alone = replace(result, failure=result.failures[-1], more_failures=[])
                    yield News(alone, event.is_shrunk)
                yield event if isinstance(event, Lost) else None
                if event is None and self._hunting and self.elapsed > last_moment:
                    raise Lost("a job is still busy long after the time is up")
                if event is None and not self._hunting and self.elapsed > self._seconds:
                    return  # without the jobs that still wait for a place on a cluster

    def _keep_hunting(self, job: Job) -> Iterator[Counted | Found | Lost]:
        """A job that is lost starts again, with a new seed and the time that is left."""
        false_starts = 0
        while (left := self._seconds - self.elapsed) > 0:
            try:
                corpora = [ledger.corpus for ledger in self._ledgers]
                for event in job.run(Hunt(next(self._seeds), left, corpora)):
                    if isinstance(event, Started):
                        self._start, false_starts = self._start or time.monotonic(), 0
                        self._hunting.add(job)
                    else:
                        yield event
                return
            except Lost as lost:
                false_starts += job not in self._hunting
                if false_starts == MOST_FALSE_STARTS:
                    raise
                yield lost
            finally:
                self._hunting.discard(job)
