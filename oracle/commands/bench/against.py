"""Comparing the speed of two versions of a subject, in pairs of processes that take turns.

One process may be faster than another throughout, by its memory's layout or its autotuner's choice.
So each pair of fresh processes gives one sample, however many calls it times.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import median
from typing import Literal, NamedTuple

from oracle.declare.targets import Check
from oracle.errors import OracleError
from oracle.gate.settings import Settings
from oracle.report.terminal import Status
from oracle.worker.messages import TurnRequest

from ..revisions.history import RevisionHistory, Unusable
from .estimate import Estimate
from .timer import NotTimed, Timer
from .workload import Workload

TURNS = 8  # for each process of a pair
TURN = TurnRequest(seconds=0.02)
RISK = 0.001  # of calling an unchanged subject slower
LEAST_SLOWDOWN = 1.01  # two copies of one program may differ by this much
# Pairs are added until a slowdown of this much is ruled out, at this risk.
SOUGHT_SLOWDOWN, RISK_OF_A_MISS = 1.04, 0.02
USUAL_PAIRS, MOST_PAIRS = 12, 30  # it goes past the first only while a slowdown looks likely

Measure = Literal["device", "whole"]
MEASURES: dict[Measure, str] = {"device": "device time", "whole": "whole call"}


class Pair(NamedTuple):
    """What two processes took, in seconds. The ratio is the median over their turns."""

    new: float
    old: float
    ratio: float


@dataclass
class Comparison:
    """All the pairs so far, for one workload and one measure."""

    risk: float = RISK
    pairs: list[Pair] = field(default_factory=list)

    @property
    def ratio(self) -> Estimate:
        return Estimate([pair.ratio for pair in self.pairs])

    @property
    def seconds(self) -> tuple[float, float]:
        """Of the new version, and of the old."""
        return median(x.new for x in self.pairs), median(x.old for x in self.pairs)

    @property
    def chance(self) -> float:
        """That noise alone makes it look as slow."""
        is_above = self.ratio.mean > LEAST_SLOWDOWN
        return self.ratio.chance_of_luck(LEAST_SLOWDOWN) if is_above else 1.0

    @property
    def is_slower(self) -> bool:
        return self.chance <= self.risk

    @property
    def looks_slower(self) -> bool:
        """Whether its whole 95% interval is a slowdown, which is less than being sure."""
        return self.ratio.interval[0] > LEAST_SLOWDOWN

    @property
    def is_settled(self) -> bool:
        ratio, count = self.ratio, len(self.pairs)
        if self.is_slower or count >= MOST_PAIRS:
            return True
        if count >= USUAL_PAIRS:
            return not self.looks_slower
        is_clear = ratio.chance_of_luck(SOUGHT_SLOWDOWN) <= RISK_OF_A_MISS
        return is_clear and not self.looks_slower


Compared = dict[Measure, Comparison]


def compare_with_commit(
    timer: Timer, history: RevisionHistory, works: Sequence[Workload], status: Status
) -> Iterator[tuple[Workload, Compared | NotTimed]]:
    """Compare with the history's good end, under its own check files where it has them."""
    commit = history.good
    for source in dict.fromkeys(work.check.source for work in works):
        own = [work for work in works if work.check.source == source]
        checks = [work.check for work in own]
        try:
            old = _timer_at(commit, history, checks, timer.settings)
        except Unusable as reason:
            raise OracleError(f"cannot time {history.describe(commit).label}: {reason}") from None
        with old:
            yield from compare(timer, old, own, status).items()


def _timer_at(
    commit: str, history: RevisionHistory, checks: Sequence[Check], settings: Settings
) -> Timer:
    try:
        return Timer.of_revision(settings, history, commit, checks, own=True)
    except Unusable:
        return Timer.of_revision(settings, history, commit, checks, own=False)


def compare(
    new: Timer,
    old: Timer,
    works: Sequence[Workload],
    status: Status,
    risk: float = RISK,
) -> dict[Workload, Compared | NotTimed]:
    """Compare each workload until it is settled. One pair of processes serves for them all."""
    found: dict[Workload, Compared | NotTimed] = {}
    pending: dict[Workload, Compared] = {}
    for work in works:
        status(f"checking {work}")
        try:
            new.admit(work)
            old.admit(work)
            found[work] = pending[work] = {}
        except NotTimed as reason:
            found[work] = reason
    for number in range(MOST_PAIRS):
        new.stop()
        old.stop()
        for work, compared in [*pending.items()]:
            status(f"timing {work}, in pair {number + 1}")
            try:
                for measure, pair in time_pair(new, old, work, number).items():
                    compared.setdefault(measure, Comparison(risk)).pairs.append(pair)
            except NotTimed as reason:
                found[work] = reason
            own = compared.values()
            is_clear = any(x.is_slower for x in own) or all(x.is_settled for x in own)
            if is_clear or found[work] is not compared:
                del pending[work]
    return found


def time_pair(new: Timer, old: Timer, work: Workload, number: int) -> dict[Measure, Pair]:
    """Have two timers take turns. Which of them starts changes with the pair's `number`."""
    order = [new, old] if number % 2 else [old, new]
    turns: dict[Measure, dict[Timer, list[float]]] = {}
    with ExitStack() as stack:
        for timer, worker in [(timer, timer.start([work])[work]) for timer in order]:
            stack.enter_context(timer.prepared(work, worker))
        for _ in range(TURNS):
            for timer in order:
                times = timer.turn(work, TURN)
                for measure in (name for name in MEASURES if getattr(times, name)):
                    own = turns.setdefault(measure, {}).setdefault(timer, [])
                    own.append(median(getattr(times, measure)))
            order.reverse()
    return {name: _pair(own[new], own[old]) for name, own in turns.items() if len(own) == 2}


def _pair(new: Sequence[float], old: Sequence[float]) -> Pair:
    ratios = (ours / theirs for ours, theirs in zip(new, old, strict=True))
    return Pair(median(new), median(old), median(ratios))
