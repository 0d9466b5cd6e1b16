"""Fresh cases until the time is up. Jobs hunt, and the campaign keeps what they find."""

import itertools
import os
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from oracle.declare.targets import Check
from oracle.diagnose.findings import case_path, with_saved_case
from oracle.errors import OracleError
from oracle.gate.settings import Settings
from oracle.gate.tally import Tally
from oracle.gate.xfail import with_known_faults
from oracle.model.case import Recipe
from oracle.model.result import Result
from oracle.parallel import Job, Lost, together
from oracle.storage.corpus import Corpus, Entry, corpus_path, read_corpus, write_corpus

from .subject_fuzzer import Counted, Found, Started
from .turns import Hunt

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


class Ledger:
    def __init__(self, check: Check, settings: Settings) -> None:
        self._check, self._settings = check, settings
        self._tally = Tally.of(check)
        self._found: list[Found] = []
        self._first_sights: set[str] = set()  # case files that no earlier run had left
        self._path = corpus_path(settings.out, check)
        self.corpus = read_corpus(self._path)
        self.unsaved: str | None = None  # why the corpus is not on disk

    @property
    def cases(self) -> int:
        return self._tally.result.cases

    @property
    def result(self) -> Result:
        own = self._tally.result.with_failures([found.failure for found in self._found])
        result = replace(self._tally, result=own).concluded(self._settings.demands)
        if not (own.cases or own.failure or own.reason or own.left_out or own.refused):
            result.verdict, result.reason = "inconclusive", "the campaign ended before its turn"
        return with_known_faults(result, self._check.subject, self._tally.framework)

    def count(self, counted: Counted) -> None:
        self._tally.absorb(counted.tally)
        if counted.kept or counted.mended:
            self._store(counted.kept, counted.mended)

    def record(self, found: Found) -> bool:
        """Whether it is news. A shrunk case takes the place of the first sight of its fault."""
        alike = [known for known in self._found if known.fault.is_like(found.fault)]
        if any(known.is_shrunk or not found.is_shrunk for known in alike):
            return False
        is_new = not os.path.lexists(case_path(found.case_file, self._check, self._settings))
        failure = with_saved_case(found.failure, found.case_file, self._check, self._settings)
        self._found = [known for known in self._found if known not in alike]
        self._found.append(replace(found, failure=failure, case_file=b""))
        if failure.case_file and is_new and not found.is_shrunk:
            self._first_sights.add(failure.case_file)
        self._store([Entry(found.recipe, 0, failed=True)], [known.recipe for known in alike])
        return True

    def tidy(self) -> None:
        """Remove the files of first sights that no report names any more."""
        named = {found.failure.case_file for found in self._found}
        for path in self._first_sights - named:
            Path(path).unlink(missing_ok=True)

    def _store(self, kept: list[Entry], dropped: list[Recipe]) -> None:
        def changed(corpus: Corpus) -> Corpus:
            for recipe in dropped:
                corpus.forget(recipe)
            for entry in kept:
                corpus.offer(entry)
            return corpus

        try:
            corpus = changed(read_corpus(self._path))  # another campaign may share the folder
            write_corpus(self._path, self._check, corpus)
        except OracleError as error:  # the findings stand all the same
            corpus, self.unsaved = changed(Corpus(self.corpus.entries)), str(error)
        self.corpus = corpus
