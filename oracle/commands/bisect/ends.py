"""Finding a case that tells the two ends apart, and how reliably it does."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from oracle.declare.targets import Check
from oracle.errors import OracleError
from oracle.model.problem import Problem
from oracle.storage.case_files import read_case_file

from . import Unusable
from .probe import SEARCH_RISK, Odds, Probe, Prober, worded
from .report import Display
from .revision_runner import LEAST_RUNS, Fault, RevisionRunner, is_fault, load, plain

MOST_RUNS, MOST_SECONDS = 1000, 2.0  # in one process, while it waits for a rare fault
PATIENCE_SECONDS = 60.0  # for further sweeps of a bad end that has passed one
RARE = 0.3  # a fault that shows in this share of processes is not to be missed


class Alike(OracleError):
    """The check files do not tell the ends apart."""


@dataclass(frozen=True)
class Ends:
    bench: RevisionRunner
    checks: Sequence[Check]
    risk: float
    display: Display

    def tell_apart(self) -> Prober:
        if not self.checks:
            raise OracleError("there is no subject to bisect; declare one with @op.subject")
        history, prober = self.bench.history, None
        try:
            prober = self._tell_apart(own=False)
            self._require_fit(prober)
            return prober
        except Alike as error:
            ends = history.good, history.bad
            if not any(history.has_other_checks(end, self.checks) for end in ends):
                raise
            self.display.note(f"with your check file, {str(error).splitlines()[0]}")
        self.display.note("so each commit's own check file is run, against your reference")
        try:
            return self._tell_apart(own=True)
        except Alike as error:
            if not prober:
                raise
            self.display.note(str(error).splitlines()[0])
        self.display.note("so yours is run after all: the answer may be a change of interface")
        return prober

    def _require_fit(self, prober: Prober) -> None:
        """A call that the bad end's kernel does not take is not the fault that is sought."""
        history, fault = self.bench.history, replace(prober.fault, own=True)
        if history.has_other_checks(history.bad, [fault.check]):
            with suppress(Unusable):
                problem = self.bench.round(history.bad, fault, prober.runs).problem
                if not (problem and fault.shows_as(problem)):
                    raise Alike(f"{self._end('bad')} fails as it does not with its own")

    def _tell_apart(self, own: bool) -> Prober:
        history = self.bench.history
        try:
            prober = self._at_bad_end(own)
        except Unusable as reason:
            raise Alike(f"{self._end('bad')} cannot be judged: {reason}") from None
        good = prober.probe(history.good, max(self.risk, SEARCH_RISK))
        if good.verdict != "good":
            what = "fails too" if good.verdict == "bad" else "cannot be judged"
            raise Alike(f"{self._end('good')} {what}: {good.detail}")
        return prober

    def _end(self, which: str) -> str:
        history = self.bench.history
        return f"the {which} end, {history.describe(getattr(history, which)).label},"

    @property
    def _tries(self) -> int:
        """A fault may be decided as a process starts, so one that passes proves little."""
        return math.ceil(math.log(min(10 * self.risk, 1 - RARE)) / math.log(1 - RARE))

    def _at_bad_end(self, own: bool) -> Prober:
        if not (files := self.bench.settings.files):
            fault = self._sweep_until_it_fails(own)
            if prober := self._measure(fault, self._tries + 1):
                return prober
            raise Alike(f"{self._end('bad')} failed {fault.file.path} once, but does not again")
        reasons = []
        for check in self.checks:
            try:
                if prober := self._measure(Fault(check, files[0], own), self._tries):
                    return prober
            except Unusable as reason:
                reasons.append(reason)
        if len(reasons) == len(self.checks):
            raise reasons[0]
        raise Alike(f"{self._end('bad')} passes {files[0].path}, however often it is run")

    def _sweep_until_it_fails(self, own: bool) -> Fault:
        deadline = time.monotonic() + PATIENCE_SECONDS
        for tried in range(self._tries):
            if fault := self._sweep(own, quietly=tried > 0):
                return fault
            if time.monotonic() > deadline:
                break
            if not tried and self._tries > 1:
                self.display.note(
                    "the bad end passes; trying fresh processes, as a fault may be flaky"
                )
        raise Alike(f"{self._end('bad')} passes; if you have a case that it fails, give --case")

    def _sweep(self, own: bool, quietly: bool) -> Fault | None:
        """The first failure, if there is one. It raises `Unusable` if nothing passed either."""
        history, reasons, found = self.bench.history, [], None
        with self.bench.engine(history.bad, self.checks, own) as (engine, origin):
            for check in self.checks:
                try:
                    load(engine.runner(check), origin)
                except Unusable as reason:
                    reasons.append(str(reason))
                    continue
                unmarked = replace(check, subject=replace(check.subject, xfail={}))
                with self.display.terminal.progress() as progress:
                    (result,) = engine.run([unmarked], progress)
                if failure := result.failure:
                    failure = replace(failure, message=plain(failure.message, origin), command=None)
                    if is_fault(Problem(failure.kind, failure.message)):
                        found = check, failure
                        break
                    reasons.append(failure.message)
                elif result.verdict != "pass":
                    reasons.append(result.reason or result.verdict)
                elif not quietly:
                    self.display.terminal.result(result)
        if not found and len(reasons) == len(self.checks):
            raise Unusable(reasons[0])
        history.require_provenance(origin)
        if found:
            check, failure = found
            self.display.terminal.result(replace(result, failure=failure))
            if failure.case_file is None:
                raise OracleError(
                    "the failing case cannot be saved; name another folder with --out"
                )
            problem = Problem(failure.kind, failure.message)
            return Fault(check, read_case_file(Path(failure.case_file)), own, problem)
        return None

    def _measure(self, fault: Fault, tries: int) -> Prober | None:
        """Until it has failed so often that about as many passes would rule out luck."""
        history, wanted = self.bench.history, math.ceil(-math.log(self.risk, 4))
        waits: list[int] = []  # the runs that it took to fail, in each process where it did
        processes = 0
        while len(waits) < wanted and processes < tries * (len(waits) + 1):
            done = self.bench.round(history.bad, fault, MOST_RUNS, MOST_SECONDS)
            processes += 1
            if done.problem and fault.shows_as(done.problem):
                fault = replace(fault, problem=done.problem)
                waits.append(done.runs)
        if not waits or not fault.problem:
            return None
        odds, runs = Odds(len(waits), processes), min(MOST_RUNS, LEAST_RUNS * max(waits))
        self.display.fault(fault, len(self.checks), odds, waits)
        prober = Prober(self.bench, fault, odds, runs, self.display.probe)
        version, passes = history.describe(history.bad), processes - len(waits)
        prober.record(history.bad, Probe(version, "bad", passes, worded(fault.problem), fault.own))
        return prober
