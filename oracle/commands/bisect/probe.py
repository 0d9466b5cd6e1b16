"""What each version does with the fault's case."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Literal

import numpy as np
from scipy.special import bdtrc

from oracle.model.problem import Kind, Problem

from . import Unusable, Version
from .revision_runner import Fault, RevisionRunner

SEARCH_RISK = 0.1  # of a lucky pass on the way, which confirming the answer finds out
_RATES = np.geomspace(1e-4, 1, 2000)


@dataclass(frozen=True)
class Odds:
    """The fault showed in `failed` of so many fresh `processes` at the bad end."""

    failed: int
    processes: int

    def of_luck(self, passes: int) -> float:
        """The chance of that, and of so many passes with the same fault, at the worst rate.

        No rate is assumed, so a fault that has shown every time is not taken for a certain one.
        """
        as_often = bdtrc(self.failed - 1, self.processes, _RATES)
        return float(np.max(as_often * (1 - _RATES) ** passes))

    def passes_for(self, risk: float) -> int:
        return next(passes for passes in count(1) if self.of_luck(passes) <= risk)


@dataclass(frozen=True)
class Probe:
    version: Version
    verdict: Literal["good", "bad", "skip"] = "good"
    passes: int = 0  # fresh processes in which every run passed
    detail: str = ""  # the error, or why it was skipped
    own_check_file: bool = False


@dataclass
class Prober:
    """It remembers each verdict, and runs a version again only to be surer of a pass."""

    bench: RevisionRunner
    fault: Fault
    odds: Odds
    runs: int  # of the case, in each process
    show: Callable[[Probe], None]
    probes: dict[str, Probe] = field(default_factory=dict)

    def probe(self, commit: str, risk: float) -> Probe:
        history, passes = self.bench.history, self.odds.passes_for(risk)
        before = self.probes.get(commit)
        probe = before or Probe(history.describe(commit), own_check_file=self.fault.own)
        probe = self._until(commit, probe, passes)
        # The user's wrapper may not fit this commit's kernel. At an end, that tells against it.
        if (
            probe.verdict == "skip"
            and not (before or self.fault.own or commit == history.good)
            and history.has_other_checks(commit, [self.fault.check])
        ):
            own = self._until(commit, Probe(probe.version, own_check_file=True), passes)
            probe = probe if own.verdict == "skip" else own
        if probe != before:
            self.record(commit, probe)
        return probe

    def passes_its_own(self, commit: str) -> bool:
        """Whether a version that fails the user's check file passes the one that it has."""
        probe, history = self.probes[commit], self.bench.history
        if probe.own_check_file or not history.has_other_checks(commit, [self.fault.check]):
            return False
        own = Probe(probe.version, own_check_file=True)
        return self._until(commit, own, self.odds.passes_for(SEARCH_RISK)).verdict == "good"

    def record(self, commit: str, probe: Probe) -> None:
        self.probes[commit] = probe
        self.show(probe)

    def _until(self, commit: str, probe: Probe, passes: int) -> Probe:
        fault = replace(self.fault, own=probe.own_check_file)
        while probe.verdict == "good" and probe.passes < passes:
            try:
                problem = self.bench.round(commit, fault, self.runs).problem
            except Unusable as reason:
                return replace(probe, verdict="skip", detail=str(reason))
            if problem is None:
                probe = replace(probe, passes=probe.passes + 1)
            elif fault.shows_as(problem):
                probe = replace(probe, verdict="bad", detail=worded(problem))
            else:
                probe = replace(probe, verdict="skip", detail=f"another fault: {worded(problem)}")
        return probe


def worded(problem: Problem) -> str:
    return f"{problem.kind.replace('_', ' ')}: " * (problem.kind != Kind.VALUE) + problem.message
