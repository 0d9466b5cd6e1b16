"""Bisecting by time. Each revision takes turns with the good end, so that drift cancels out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ..bench.against import MEASURES, Measure, compare, time_pair
from ..bench.report import duration
from ..bench.timer import NotTimed, Timer
from ..bench.workload import Workload, workloads_of
from ..revisions.history import RevisionHistory, Unusable
from .figure import Ends, FigureProber
from .finder import Finder
from .probe import Prober, Sought


@dataclass(frozen=True)
class TimeFinder(Finder):
    """Finds the subject, size and measure by which the bad end is slower by most."""

    baseline: RevisionHistory  # a second checkout, which stays at the good end
    sizes: Sequence[str]

    def _find(self, own: bool) -> Prober:
        works = [work for group in workloads_of(self.checks, self.sizes) for work in group]
        good = self._timer(self.baseline, "good", own)
        bad = self._timer(self.revisions.history, "bad", own)
        with good, bad, self.display.terminal.status() as status:
            found = compare(bad, good, works, status, self.risk)
        compared = [
            (comparison, work, measure)
            for work, by_measure in found.items()
            if not isinstance(by_measure, NotTimed)
            for measure, comparison in by_measure.items()
        ]
        if not compared:
            raise self._alike("bad", f"cannot be timed beside the good one: {found[works[0]]}")
        worst, work, measure = max(compared, key=lambda x: (x[0].is_slower, x[0].ratio.mean))
        if not worst.is_slower:
            ratios = "{:.3f} to {:.3f}".format(*worst.ratio.interval)
            raise self._alike(
                "bad", f"is not slower beyond the noise: {ratios} times as long, for {work}"
            )
        new, old = map(duration, worst.seconds)
        self.display.note(f"bisecting {work}, whose {MEASURES[measure]} went from {old} to {new}")
        sought = Sought(work.check, own, "slower", size=work.where)
        ends = Ends(1.0, worst.ratio.mean, worst.chance)
        return _TimeProber(self, sought, ends, good, work, measure).with_ends()

    def _timer(self, history: RevisionHistory, end: str, own: bool) -> Timer:
        of_revision = partial(Timer.of_revision, self.revisions.settings, history)
        try:
            return of_revision(getattr(history, end), self.checks, own)
        except Unusable as reason:
            raise self._alike(end, f"cannot be timed: {reason}") from None


class _TimeProber(FigureProber):
    def __init__(
        self,
        finder: TimeFinder,
        sought: Sought,
        ends: Ends,
        good: Timer,
        work: Workload,
        measure: Measure,
    ) -> None:
        super().__init__(finder.revisions.history, sought, finder.display.probe, ends)
        self._settings, self._good = finder.revisions.settings, good
        self._work, self._measure = work, measure
        self._checked_out: tuple[tuple[str, bool], Timer] | None = None

    def _sample(self, commit: str, own: bool, number: int) -> float:
        if not self._checked_out or self._checked_out[0] != (commit, own):
            self._checked_out, checks = None, [self._work.check]
            with Timer.of_revision(self._settings, self.history, commit, checks, own) as timer:
                timer.admit(self._work)
            self._checked_out = (commit, own), timer
        with self._checked_out[1] as timer, self._good:
            pairs = time_pair(timer, self._good, self._work, number)
        if self._measure not in pairs:
            raise Unusable(f"it has no {MEASURES[self._measure]}")
        return pairs[self._measure].ratio

    def _in_words(self, figure: float) -> str:
        return f"its {MEASURES[self._measure]} is {figure:.2f} times the good end's"
