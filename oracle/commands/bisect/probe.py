"""Judging a revision by the fault's case: a probe.

One failure proves a fault, but a pass may be luck, so a revision must pass in several processes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Literal

import numpy as np
from scipy.special import bdtrc

from oracle.model.problem import Kind, Problem

from .history import Revision, Unusable
from .revision_runner import RevisionRunner, SoughtFault

SEARCH_RISK = 0.1  # of a lucky pass during the search; confirming the answer exposes one
_RATES = np.geomspace(1e-4, 1, 2000)


@dataclass(frozen=True)
class FailureRate:
    """How often the fault showed at the bad end: in `failed` of so many fresh `processes`."""

    failed: int
    processes: int

    def chance_of_luck(self, passes: int) -> float:
        """The chance that the bad end fails this often, and a revision with its fault `passes`.

        It takes the true rate that makes this likeliest, so a fault that has shown every time is
        not taken for a certain one.
        """
        as_often = bdtrc(self.failed - 1, self.processes, _RATES)
        return float(np.max(as_often * (1 - _RATES) ** passes))

    def passes_for(self, risk: float) -> int:
        return next(passes for passes in count(1) if self.chance_of_luck(passes) <= risk)


@dataclass(frozen=True)
class Probe:
    """What is known of one revision so far."""

    revision: Revision
    verdict: Literal["good", "bad", "skip"] = "good"
    passes: int = 0  # fresh processes in which every run passed
    detail: str = ""  # the error, or why it was skipped
    own_check_file: bool = False


@dataclass
class Prober:
    """Probes revisions. It keeps each verdict, and runs one again only to be surer of a pass."""

    revisions: RevisionRunner
    fault: SoughtFault
    rate: FailureRate
    runs: int  # of the case, in each process
    show: Callable[[Probe], None]
    probes: dict[str, Probe] = field(default_factory=dict)

    def probe(self, commit: str, risk: float) -> Probe:
        """Judge a revision, with at most this `risk` that a good verdict is luck."""
        history, passes = self.revisions.history, self.rate.passes_for(risk)
        before = self.probes.get(commit)
        probe = before or Probe(history.describe(commit), own_check_file=self.fault.own_check_file)
        probe = self._run_until(commit, probe, passes)
        # The user's check file may not fit this commit's kernel, so try the commit's own. Not at
        # the good end: a skip there makes `FaultFinder` run every commit's own.
        if (
            probe.verdict == "skip"
            and not (before or self.fault.own_check_file or commit == history.good)
            and history.has_other_checks(commit, [self.fault.check])
        ):
            own = self._run_until(commit, Probe(probe.revision, own_check_file=True), passes)
            probe = probe if own.verdict == "skip" else own
        if probe != before:
            self.record(commit, probe)
        return probe

    def passes_its_own(self, commit: str) -> bool:
        """Whether a revision that fails the user's check file passes the one that it has."""
        probe, history = self.probes[commit], self.revisions.history
        if probe.own_check_file or not history.has_other_checks(commit, [self.fault.check]):
            return False
        own = Probe(probe.revision, own_check_file=True)
        return self._run_until(commit, own, self.rate.passes_for(SEARCH_RISK)).verdict == "good"

    def record(self, commit: str, probe: Probe) -> None:
        self.probes[commit] = probe
        self.show(probe)

    def _run_until(self, commit: str, probe: Probe, passes: int) -> Probe:
        """Run fresh processes until the revision has so many passes, or another verdict."""
        fault = replace(self.fault, own_check_file=probe.own_check_file)
        while probe.verdict == "good" and probe.passes < passes:
            try:
                problem = self.revisions.run(commit, fault, self.runs).problem
            except Unusable as reason:
                return replace(probe, verdict="skip", detail=str(reason))
            if problem is None:
                probe = replace(probe, passes=probe.passes + 1)
            elif fault.shows_as(problem):
                probe = replace(probe, verdict="bad", detail=describe_problem(problem))
            else:
                probe = replace(
                    probe, verdict="skip", detail=f"another fault: {describe_problem(problem)}"
                )
        return probe


def describe_problem(problem: Problem) -> str:
    kind = "" if problem.kind == Kind.VALUE else f"{problem.kind.replace('_', ' ')}: "
    return kind + problem.message
