"""What each version does with the fault's case."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from oracle.run.messages import Problem

from .bench import Bench
from .fault import Fault
from .history import Unusable, Version
from .odds import SEARCH_RISK, Odds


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

    bench: Bench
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
    return f"{problem.kind.replace('_', ' ')}: " * (problem.kind != "value") + problem.message
