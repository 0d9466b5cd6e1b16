"""Finding what tells the two ends apart, with the user's check files or else with their own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from oracle.declare.targets import Check
from oracle.errors import OracleError

from .probe import Prober
from .report import Display
from .revision_runner import RevisionRunner


class EndsAlike(OracleError):
    """The check files do not tell the ends apart."""


@dataclass(frozen=True)
class Finder(ABC):
    """Finds what to bisect. `own` means with each commit's check file, not the user's."""

    revisions: RevisionRunner
    checks: Sequence[Check]
    risk: float
    display: Display

    def find(self) -> Prober:
        """Return a prober. It tries the user's check files, then the commits' own."""
        if not self.checks:
            raise OracleError("there is no subject to bisect; declare one with @op.subject")
        history, prober = self.revisions.history, None
        try:
            prober = self._find(own=False)
            self._require_fit(prober)
            return prober
        except EndsAlike as error:
            ends = history.good, history.bad
            if not any(history.has_other_checks(end, self.checks) for end in ends):
                raise
            self.display.note(f"with your check file, {str(error).splitlines()[0]}")
        self.display.note("so each commit's own check file is run, against your reference")
        try:
            return self._find(own=True)
        except EndsAlike as error:
            if not prober:
                raise
            self.display.note(str(error).splitlines()[0])
        self.display.note("so yours is run after all: the answer may be a change of interface")
        return prober

    @abstractmethod
    def _find(self, own: bool) -> Prober:
        """A prober that has judged both ends. It raises `EndsAlike` if there is none."""

    def _require_fit(self, prober: Prober) -> None:
        """Raise if the bad end is bad only with the user's check file, which may not fit it."""
        if prober.passes_its_own(self.revisions.history.bad):
            raise self._alike("bad", "is worse only with that")

    def _alike(self, end: str, why: str) -> EndsAlike:
        history = self.revisions.history
        return EndsAlike(f"the {end} end, {history.describe(getattr(history, end)).label}, {why}")
