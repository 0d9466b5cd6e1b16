"""Bisecting by a fault: a case that only the bad end fails, and how often it does."""

import math
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from oracle.errors import OracleError
from oracle.model.problem import Problem
from oracle.storage.case_files import read_case_file

from ..revisions.history import Unusable, relative
from .fault_prober import FailureRate, FaultProber, describe_problem
from .finder import Finder
from .probe import SEARCH_RISK, Probe, Prober
from .revision_runner import LEAST_RUNS, SoughtFault, is_fault, load

MOST_RUNS, MOST_SECONDS = 1000, 2.0  # in one process, while it waits for a rare fault
PATIENCE_SECONDS = 60.0  # for further sweeps of a bad end that has passed one
RARE = 0.3  # a fault that shows in this share of processes is not to be missed
_MAY_BE_FLAKY = "the bad end passes; trying fresh processes, as a fault may be flaky"


class FaultFinder(Finder):
    def _require_fit(self, prober: Prober) -> None:
        assert isinstance(prober, FaultProber)
        history, fault = self.revisions.history, replace(prober.fault, own_check_file=True)
        if history.has_other_checks(history.bad, [fault.check]):
            with suppress(Unusable):
                problem = self.revisions.run(history.bad, fault, prober.runs).problem
                if not (problem and fault.shows_as(problem)):
                    raise self._alike("bad", "fails as it does not with its own")

    def _find(self, own: bool) -> Prober:
        history = self.revisions.history
        try:
            prober = self._at_bad_end(own)
        except Unusable as reason:
            raise self._alike("bad", f"cannot be judged: {reason}") from None
        good = prober.probe(history.good, max(self.risk, SEARCH_RISK))
        if good.verdict != "good":
            what = "fails too" if good.verdict == "bad" else "cannot be judged"
            raise self._alike("good", f"{what}: {good.detail}")
        return prober

    @property
    def _tries(self) -> int:
        """The fresh processes that must pass, since a fault may be decided as one starts."""
        return math.ceil(math.log(min(10 * self.risk, 1 - RARE)) / math.log(1 - RARE))

    def _at_bad_end(self, own: bool) -> Prober:
        if not (files := self.revisions.settings.files):
            fault = self._sweep_until_it_fails(own)
            if prober := self._measure(fault, self._tries + 1):
                return prober
            raise self._alike("bad", f"failed {fault.file.path} once, but does not again")
        reasons = []
        for check in self.checks:
            try:
                if prober := self._measure(SoughtFault(check, files[0], own), self._tries):
                    return prober
            except Unusable as reason:
                reasons.append(reason)
        if len(reasons) == len(self.checks):
            raise reasons[0]
        raise self._alike("bad", f"passes {files[0].path}, however often it is run")

    def _sweep_until_it_fails(self, own: bool) -> SoughtFault:
        deadline = time.monotonic() + PATIENCE_SECONDS
        for tried in range(self._tries):
            if fault := self._sweep(own, quietly=tried > 0):
                return fault
            if time.monotonic() > deadline:
                break
            if not tried and self._tries > 1:
                self.display.note(_MAY_BE_FLAKY)
        raise self._alike("bad", "passes; if you have a case that it fails, give --case")

    def _sweep(self, own: bool, quietly: bool) -> SoughtFault | None:
        """Run the gate at the bad end, up to its first fault. `Unusable` if nothing is judged."""
        history, reasons, found = self.revisions.history, [], None
        with self.revisions.engine(history.bad, self.checks, own) as (engine, origin):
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
                    message = relative(failure.message, origin)
                    failure = replace(failure, message=message, command=None)
                    problem = Problem(failure.kind, message, error_type=failure.error_type)
                    if is_fault(problem):
                        found = failure
                        break
                    reasons.append(failure.message)
                elif result.verdict != "pass":
                    reasons.append(result.reason or result.verdict)
                elif not quietly:
                    self.display.terminal.result(result)
        if not found and len(reasons) == len(self.checks):
            raise Unusable(reasons[0])
        history.require_provenance(origin)
        if not found:
            return None
        self.display.terminal.result(replace(result, failure=found))
        if found.case_file is None:
            raise OracleError("the failing case cannot be saved; name another folder with --out")
        return SoughtFault(check, read_case_file(Path(found.case_file)), own, problem)

    def _measure(self, fault: SoughtFault, tries: int) -> Prober | None:
        """Measure how often the bad end fails the case. None if it passes `tries` processes.

        It goes on until it has failed so often that about as many passes would rule out luck.
        """
        history, wanted = self.revisions.history, math.ceil(-math.log(self.risk, 4))
        waits: list[int] = []  # the runs that it took to fail, in each process where it did
        processes = 0
        while len(waits) < wanted and processes < tries * (len(waits) + 1):
            done = self.revisions.run(history.bad, fault, MOST_RUNS, MOST_SECONDS)
            processes += 1
            if done.problem and fault.shows_as(done.problem):
                fault = replace(fault, problem=done.problem)
                waits.append(done.runs)
        if not waits or not fault.problem:
            return None
        rate, runs = FailureRate(len(waits), processes), min(MOST_RUNS, LEAST_RUNS * max(waits))
        self.display.fault(fault, len(self.checks), rate, waits)
        prober = FaultProber(self.revisions, fault, rate, runs, self.display.probe)
        revision, passes = history.describe(history.bad), processes - len(waits)
        probe = Probe(
            revision, "bad", passes, describe_problem(fault.problem), fault.own_check_file, 0.0
        )
        prober.record(history.bad, probe)
        return prober
