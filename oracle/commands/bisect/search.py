"""The search between the two ends. An answer stands once the revisions beside it confirm it."""

from functools import partial

from oracle.errors import OracleError

from ..revisions.history import RevisionHistory
from .probe import SEARCH_RISK, Prober
from .report import Answer


def is_mending(history: RevisionHistory) -> bool:
    """Whether the good end is the newer. It raises if the ends span no history."""
    if history.good == history.bad:
        raise OracleError(f"--good and --bad are the same {history.noun}")
    if not history.graph.bases(history.good, history.bad):
        advice = "in a shallow clone, try `git fetch --unshallow`"
        raise OracleError(f"--good and --bad have no history in common; {advice}")
    return history.graph.descends(history.good, history.bad)


class Search:
    """Finds the first `new` commit: one that behaves as the newer end does, bad or mended."""

    def __init__(self, prober: Prober, risk: float) -> None:
        self._prober, self._risk = prober, risk
        self._history = history = prober.history
        self._graph, self._mending = history.graph, is_mending(history)
        ends = history.good, history.bad
        self._old, self._new = ends[::-1] if self._mending else ends
        # A commit that is new, and a later one that is old again. A branch that forks between
        # them has only inherited the change, so it counts as old until it is merged.
        self._undone: list[tuple[str, str]] = []

    def answer(self) -> Answer:
        risk = max(self._risk, SEARCH_RISK)
        while True:  # each round that fails has overturned a verdict, or found a change undone
            bases = self._checked_bases(risk)
            is_new = partial(self._is_new, risk=risk)
            candidates, olds = self._graph.bisect(self._old, self._new, is_new)
            if answer := self._confirmed(candidates, [*bases, *olds]):
                return answer
            risk = max(self._risk, risk / 10)

    def _is_new(self, commit: str, risk: float) -> bool | None:
        if self._has_inherited(commit):
            return False
        verdict = self._prober.probe(commit, risk).verdict
        return None if verdict == "skip" else (verdict == "good") == self._mending

    def _has_inherited(self, commit: str) -> bool:
        descends = partial(self._graph.descends, commit)
        return any(descends(done) and not descends(undone) for done, undone in self._undone)

    def _checked_bases(self, risk: float) -> list[str]:
        """The merge bases of the ends, which must prove old. Usually that is the old end itself."""
        good = self._prober.probe(self._history.good, risk)
        if good.verdict != "good":
            raise OracleError(f"the good end, {good.revision.label}, fails too: {good.detail}")
        bases = self._graph.bases(self._old, self._new)
        for base in bases:
            if self._is_new(base, risk) is not False:
                probe = self._prober.probes[base]
                raise OracleError(
                    f"the ends part at {probe.revision.label}, which does not pass: "
                    f"{probe.detail.splitlines()[0]}\ngive a --good that is an ancestor of --bad, "
                    f"or --bad {probe.revision.label} to find what mended it"
                )
        return bases

    def _confirmed(self, candidates: list[str], olds: list[str]) -> Answer | None:
        """Probe both sides of git's answer at the full risk. None if that overturns it.

        git assumes that each ancestor of an old commit is old. Here the parents must show it.
        """
        probes, after, before = self._prober.probes, candidates[-1], []
        if not self._is_new(after, self._risk):
            return None
        for parent in self._graph.parents(candidates):
            is_new, witness = self._is_new(parent, self._risk), parent
            if is_new is not False:
                witness = next(old for old in olds if self._graph.descends(old, parent))
                if self._is_new(witness, self._risk) is not False:
                    return None
            if is_new:
                self._undone.append((parent, witness))
                return None
            if not self._has_inherited(witness):
                before.append(witness)
        if not before and self._is_new(self._old, self._risk) is not False:
            return None
        before = before or [self._old]
        return Answer(
            mending=self._mending,
            candidates=[self._history.describe(commit) for commit in candidates],
            before=probes[before[0]],
            after=probes[after],
            chance=max(probes[commit].chance for commit in (*before, after)),
            latent=self._prober.passes_its_own(before[0] if self._mending else after),
        )
