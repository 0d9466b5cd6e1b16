"""Judging a revision by a figure, such as its error or its time, on which the two ends differ.

A revision is bad if its figure is above the geometric mean of the ends'.
"""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ..bench.estimate import Estimate
from ..revisions.history import RevisionHistory, Unusable
from .probe import Probe, Prober, Sought

MOST_SAMPLES = 40  # of a revision, after which it is too near the middle to tell


class Ends(NamedTuple):
    good: float
    bad: float
    chance: float  # that they differ only by luck


class FigureProber(Prober):
    is_exact = False  # whether each process gives the same figure

    def __init__(
        self, history: RevisionHistory, sought: Sought, show: Callable[[Probe], None], ends: Ends
    ) -> None:
        super().__init__(history, sought, show)
        self._ends, self._middle = ends, math.sqrt(ends.good * ends.bad)
        self._samples = defaultdict[tuple[str, bool], list[float]](list)

    def with_ends(self) -> Prober:
        """Record the probes of the ends, whose figures are known."""
        for commit, figure in (
            (self.history.bad, self._ends.bad),
            (self.history.good, self._ends.good),
        ):
            probe = Probe(self.history.describe(commit), own_check_file=self.sought.own_check_file)
            self.record(commit, self._with_figure(probe, figure, self._ends.chance))
        return self

    @abstractmethod
    def _sample(self, commit: str, own: bool, number: int) -> float:
        """A revision's figure in a fresh process. It raises `Unusable` if there is none."""

    @abstractmethod
    def _in_words(self, figure: float) -> str: ...

    def _surer(self, commit: str, probe: Probe, risk: float) -> Probe:
        samples = self._samples[commit, probe.own_check_file]
        while probe.verdict != "skip" and probe.chance > risk:
            if len(samples) >= MOST_SAMPLES:
                return replace(probe, verdict="skip", detail=f"{probe.detail}: too near the middle")
            try:
                samples.append(self._sample(commit, probe.own_check_file, len(samples)))
            except Unusable as reason:
                return replace(probe, verdict="skip", detail=str(reason))
            estimate = Estimate(samples)
            chance = 0.0 if self.is_exact else estimate.chance_of_luck(self._middle)
            probe = self._with_figure(replace(probe, passes=len(samples)), estimate.mean, chance)
        return probe

    def _with_figure(self, probe: Probe, figure: float, chance: float) -> Probe:
        probe = replace(probe, detail=self._in_words(figure), chance=chance, figure=figure)
        return replace(probe, verdict="bad" if figure > self._middle else "good")
