"""`oracle fuzz`: a campaign, which runs fresh cases until the time is up.

In each job, `turns` shares the time among subjects and draws their cases, and a `subject_fuzzer`
runs them. This file is the parent's side: it keeps the jobs busy, and saves what they find.
"""

import itertools
import os
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from oracle.declare.targets import Check
from oracle.diagnose.findings import case_path, with_saved_case
from oracle.errors import OracleError
from oracle.gate.settings import Settings
from oracle.gate.tally import Tally
from oracle.gate.xfail import with_known_faults
from oracle.model.case import Recipe
from oracle.model.result import Result
from oracle.parallel import Job, JobLost, run_together
from oracle.storage.corpus import Corpus, CorpusEntry, corpus_path, read_corpus, write_corpus

from .subject_fuzzer import CasesRun, FaultFound, JobStarted
from .turns import FuzzTask

MOST_FALSE_STARTS = 3  # a job that is lost this often in a row, before it starts, ends the campaign
GRACE_SECONDS = 120.0  # plus ten timeouts: how long a job may overrun, to shrink a case


class Campaign:
    """Fuzzes some checks for a time, which starts when the first job has loaded its subjects."""

    def __init__(self, checks: Sequence[Check], settings: Settings, seconds: float) -> None:
        self._settings, self._seconds = settings, seconds
        self._findings = [SubjectFindings(check, settings) for check in checks]
        self._start: float | None = None
        self._seeds = itertools.count(settings.seed << 20)
        self._started_jobs: set[Job] = set()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start if self._start else 0.0

    @property
    def cases(self) -> int:
        return sum(findings.tally.result.cases for findings in self._findings)

    @property
    def results(self) -> list[Result]:
        return [findings.result for findings in self._findings]

    @property
    def unsaved(self) -> str | None:
        """Why some of the corpus could not be written, if that is so."""
        return next((findings.unsaved for findings in self._findings if findings.unsaved), None)

    def remove_replaced_cases(self) -> None:
        """Remove the case files that shrunk ones have replaced. Write the reports first."""
        for findings in self._findings:
            findings.remove_replaced_cases()

    def run(self, jobs: Sequence[Job]) -> Generator[Result | JobLost | None]:
        """Yield a result for each new fault alone, each lost job, and None now and then."""
        last_moment = self._seconds + GRACE_SECONDS + 10 * self._settings.timeout
        with closing(run_together(jobs, self._keep_fuzzing)) as events:
            for event in events:
                if isinstance(event, CasesRun):
                    self._findings[event.index].count(event)
                elif isinstance(event, FaultFound) and self._findings[event.index].record(event):
                    result = self._findings[event.index].result
                    yield replace(result, failure=result.failures[-1], more_failures=[])
                yield event if isinstance(event, JobLost) else None
                if event is None and self._started_jobs and self.elapsed > last_moment:
                    raise JobLost("a job is still busy long after the time is up")
                if event is None and not self._started_jobs and self.elapsed > self._seconds:
                    return  # without the jobs that still wait for a place on a cluster

    def _keep_fuzzing(self, job: Job) -> Iterator[CasesRun | FaultFound | JobLost]:
        """Yield a job's events. If it is lost, restart it with a new seed and the time left."""
        false_starts = 0
        while (left := self._seconds - self.elapsed) > 0:
            try:
                corpora = [findings.corpus for findings in self._findings]
                for event in job.run(FuzzTask(next(self._seeds), left, corpora)):
                    if isinstance(event, JobStarted):
                        self._start, false_starts = self._start or time.monotonic(), 0
                        self._started_jobs.add(job)
                    else:
                        yield event
                return
            except JobLost as lost:
                if job not in self._started_jobs:
                    false_starts += 1
                if false_starts == MOST_FALSE_STARTS:
                    raise
                yield lost
            finally:
                self._started_jobs.discard(job)


class SubjectFindings:
    """What a campaign has found for one subject. Each part is saved as soon as it is known."""

    def __init__(self, check: Check, settings: Settings) -> None:
        self._check, self._settings = check, settings
        self.tally = Tally.of(check)
        self._found: list[FaultFound] = []
        self._unshrunk_files: set[str] = set()  # case files, unless an earlier run had left them
        self._path = corpus_path(settings.out, check)
        self.corpus = read_corpus(self._path)
        self.unsaved: str | None = None  # why the corpus is not on disk

    @property
    def result(self) -> Result:
        own = self.tally.result.with_failures([found.failure for found in self._found])
        result = replace(self.tally, result=own).concluded(self._settings.demands)
        if not (own.cases or own.failure or own.reason or own.left_out or own.refused):
            result.verdict, result.reason = "inconclusive", "the campaign ended before its turn"
        return with_known_faults(result, self._check.subject, self.tally.framework)

    def count(self, cases: CasesRun) -> None:
        self.tally.absorb(cases.tally)
        if cases.kept or cases.mended:
            self._store(cases.kept, cases.mended)

    def record(self, found: FaultFound) -> bool:
        """Save a fault if it is new, or newly shrunk, and return whether it was."""
        alike = [known for known in self._found if known.fault.is_like(found.fault)]
        if any(known.is_shrunk or not found.is_shrunk for known in alike):
            return False
        is_new = not os.path.lexists(case_path(found.case_file, self._check, self._settings))
        failure = with_saved_case(found.failure, found.case_file, self._check, self._settings)
        self._found = [known for known in self._found if known not in alike]
        self._found.append(replace(found, failure=failure, case_file=b""))
        if failure.case_file and is_new and not found.is_shrunk:
            self._unshrunk_files.add(failure.case_file)
        self._store([CorpusEntry(found.recipe, 0, failed=True)], [known.recipe for known in alike])
        return True

    def remove_replaced_cases(self) -> None:
        """Remove the files of unshrunk cases that no report names any more."""
        named = {found.failure.case_file for found in self._found}
        for path in self._unshrunk_files - named:
            Path(path).unlink(missing_ok=True)

    def _store(self, kept: list[CorpusEntry], dropped: list[Recipe]) -> None:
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
