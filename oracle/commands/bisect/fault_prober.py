"""Judging a revision by a fault's case.

One failure proves a fault, but a pass may be luck, so a revision must pass in several processes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import bdtrc

from oracle.model.problem import Kind, Problem

from ..revisions.history import Unusable
from .probe import Probe, Prober, Sought
from .revision_runner import RevisionRunner, SoughtFault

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


class FaultProber(Prober):
    """`runs` are those of the case, in each process."""

    def __init__(
        self,
        revisions: RevisionRunner,
        fault: SoughtFault,
        rate: FailureRate,
        runs: int,
        show: Callable[[Probe], None],
    ) -> None:
        assert fault.problem is not None
        sought = Sought(fault.check, fault.own_check_file, fault.problem.kind, fault.file.path)
        super().__init__(revisions.history, sought, show)
        self._revisions, self.fault, self._rate, self.runs = revisions, fault, rate, runs

    def _surer(self, commit: str, probe: Probe, risk: float) -> Probe:
        fault = replace(self.fault, own_check_file=probe.own_check_file)
        while probe.verdict == "good" and probe.chance > risk:
            try:
                problem = self._revisions.run(commit, fault, self.runs).problem
            except Unusable as reason:
                return replace(probe, verdict="skip", detail=str(reason))
            if problem is None:
                passes = probe.passes + 1
                probe = replace(probe, passes=passes, chance=self._rate.chance_of_luck(passes))
            elif fault.shows_as(problem):
                probe = replace(probe, verdict="bad", detail=describe_problem(problem), chance=0.0)
            else:
                probe = replace(
                    probe, verdict="skip", detail=f"another fault: {describe_problem(problem)}"
                )
        return probe


def describe_problem(problem: Problem) -> str:
    kind = "" if problem.kind == Kind.VALUE else f"{problem.kind.replace('_', ' ')}: "
    return kind + problem.message
