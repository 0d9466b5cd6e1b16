"""Judging a revision by what tells the two ends apart: a probe."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from oracle.declare.targets import Check

from ..revisions.history import Revision, RevisionHistory

SEARCH_RISK = 0.1  # of a lucky verdict during the search; confirming the answer exposes one


@dataclass(frozen=True)
class Sought:
    """What a bisection follows, as its report names it."""

    check: Check
    own_check_file: bool  # whether each commit's own is run, in place of the user's
    kind: str
    case_file: Path | None = None
    size: str | None = None  # at which it is timed


@dataclass(frozen=True)
class Probe:
    """What is known of one revision so far."""

    revision: Revision
    verdict: Literal["good", "bad", "skip"] = "good"
    passes: int = 0  # fresh processes in which every run passed, or that gave a figure
    detail: str = ""  # the error, the figure in words, or why it was skipped
    own_check_file: bool = False
    chance: float = 1.0  # that the verdict is luck
    figure: float | None = None


class Prober(ABC):
    """Probes revisions. It keeps each verdict, and runs one again only to be surer of it."""

    def __init__(
        self, history: RevisionHistory, sought: Sought, show: Callable[[Probe], None]
    ) -> None:
        self.history, self.sought, self._show = history, sought, show
        self.probes: dict[str, Probe] = {}

    def probe(self, commit: str, risk: float) -> Probe:
        """Judge a revision, with at most this `risk` that the verdict is luck."""
        history, sought, before = self.history, self.sought, self.probes.get(commit)
        probe = before or Probe(history.describe(commit), own_check_file=sought.own_check_file)
        probe = self._surer(commit, probe, risk)
        # The user's check file may not fit this commit's kernel, so try the commit's own. Not at
        # the good end: a skip there makes the finder run every commit's own.
        if (
            probe.verdict == "skip"
            and not (before or sought.own_check_file or commit == history.good)
            and history.has_other_checks(commit, [sought.check])
        ):
            own = self._surer(commit, Probe(probe.revision, own_check_file=True), risk)
            probe = probe if own.verdict == "skip" else own
        if probe != before:
            self.record(commit, probe)
        return probe

    def passes_its_own(self, commit: str) -> bool:
        """Whether a revision that is bad with the user's check file is good with its own."""
        probe = self.probes[commit]
        if probe.own_check_file or not self.history.has_other_checks(commit, [self.sought.check]):
            return False
        own = Probe(probe.revision, own_check_file=True)
        return self._surer(commit, own, SEARCH_RISK).verdict == "good"

    def record(self, commit: str, probe: Probe) -> None:
        self.probes[commit] = probe
        self._show(probe)

    @abstractmethod
    def _surer(self, commit: str, probe: Probe, risk: float) -> Probe:
        """Run fresh processes until the probe's `chance` is within the risk, or it is a skip."""
