"""A random op's draws must have the reference's chances, and be independent of one another.

Every case gets a first look. One that looks wrong there, or can show much more than those before
it, is tested under many new seeds. Only such a test can fail it for its frequencies.
"""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from oracle.declare.targets import Check
from oracle.envelope.draws.base import Draws
from oracle.envelope.draws.statistics import Finding, findings_in, log_chance_of_no_change
from oracle.model.case import Case
from oracle.model.problem import NOT_FAILURES, Kind, Problem

from .base import Property, RightRun, SecondWorker
from .first_look import DRAWS, FEWEST_CALLS, MOST_CALLS, calls_in_doubt, calls_to_look, usual_calls
from .reseeding import MOST_ALONE, Part, Seeds

FALSE_ALARM = 1e-6  # the chance of one, at most, over all of a subject's cases
ALONE = 1e-9  # the part of that which is for a seed that seems to be ignored
GROWTH = 8  # by which a case must show more than any with its scalars and dtypes, to be tested
LONG_ENOUGH = 2**18  # draws in one call, after which no larger case need be tested
MOST_WORK = 2**27  # input elements, over the calls of one test
# How far a kernel's chances may be off, as when its random numbers have few bits:
SLACK, HALF_SLACK = 2.0**-12, 2.0**-8  # the second is for a 16-bit op


@dataclass(frozen=True)
class Distribution(Property):
    rank = 50

    is_random: bool = False
    has_repeated: bool = False  # whether a huge case was made of a short one
    seeds: Seeds | None = None
    untried: list[Part] | None = None  # several seeds, until each has been changed alone
    seen: int = 0  # draws, in all cases, whose outcomes may change a result
    blurred: int = 0  # those of them whose outcomes cannot be read
    tests: int = 0
    most_draws: int = 0  # in one test
    # For each setting, the most draws in one call and in one test, and the most rare outcomes.
    best: Mapping[Hashable, tuple[float, ...]] = field(default_factory=dict)
    obstacle: str = "no case has a draw that may fall either way"

    @classmethod
    def of(cls, check: Check, second_worker: SecondWorker | None) -> list[Self]:
        return [] if check.is_trusted else [cls()]

    def test(self, run: RightRun) -> tuple[Self, Problem | None]:
        if not run.expected.graph.draws or run.sought not in (None, Kind.DISTRIBUTION):
            return self, None
        own = replace(self, is_random=True, has_repeated=self.has_repeated or bool(run.case.repeat))
        draws = [x for x in run.expected.draws if x.telling.any()]
        blurred = sum(x.blurred for x in run.expected.draws)
        own = replace(own, blurred=own.blurred + blurred, seen=own.seen + blurred + _size(draws))
        if not draws or run.case.repeat:
            return own, None
        own = replace(own, seeds=(seeds := self.seeds or Seeds.of(run)))
        if seeds.count(run) <= 2 * FEWEST_CALLS:
            return replace(own, obstacle=f"the range of {seeds.names[0]} has too few seeds"), None

        scalars = [repr(run.case.scalars[n]) for n in run.check.op.choices if n not in seeds.names]
        setting = (*scalars, *(x.dtype for x in run.case.arrays.values()))
        size = _size(draws)
        calls = _calls(run.case, size)
        worth = size, calls * size, calls * sum(x.rare for x in draws)
        best = self.best.get(setting, (0.0,) * len(worth))
        has_grown = best[0] < LONG_ENOUGH and any(np.greater(worth, GROWTH * np.array(best)))
        if isinstance(doubt := calls_in_doubt(run, seeds, draws, _slack(run)), Problem):
            return own._stopped_by(doubt)
        if run.sought:
            doubt = max(doubt, usual_calls(size))
        if has_grown:
            own = replace(own, best={**self.best, setting: tuple(np.maximum(worth, best))})
        if not (has_grown or doubt):
            return own, None
        own, problem = own._on_many_seeds(run, seeds, draws, max(calls, doubt))
        return (own, problem) if problem else own._on_each_seed(run, seeds, draws)

    def _on_many_seeds(
        self, run: RightRun, seeds: Seeds, draws: list[Draws], calls: int
    ) -> tuple[Self, Problem | None]:
        first = 1 + calls_to_look(seeds.count(run))  # those before may be why the case is tested
        calls = min(calls, seeds.count(run) - first) // 2 * 2
        findings = _findings(run, seeds, draws, range(first, first + calls))
        if isinstance(findings, Problem):
            return self._stopped_by(findings)
        most_draws = max(self.most_draws, calls * _size(draws))
        own = replace(self, tests=self.tests + 1, most_draws=most_draws)
        # However many tests there come to be, these shares and `ALONE` add up to all of the chance.
        limit = math.log((FALSE_ALARM - ALONE) / (own.tests * (own.tests + 1)) / len(findings))
        if not (found := next((x for x in findings if x.log_chance < limit), None)):
            return own, None
        varied = " and ".join([*seeds.names, "the global generators"])
        message = f"{found.text}\n  in {calls} calls, with other seeds in {varied}"
        return own, Problem(Kind.DISTRIBUTION, message, draws[0].output)

    def _on_each_seed(
        self, run: RightRun, seeds: Seeds, draws: list[Draws]
    ) -> tuple[Self, Problem | None]:
        """Once in a gate, test that each of several seeds counts, if any does.

        One may be for only some draws, so all must be able to show it. A zero may turn some off.
        """
        settings = (x for name, x in run.case.scalars.items() if name not in seeds.names)
        may_show = len(draws) == len(run.expected.draws) and 0 not in settings
        if self.untried == [] or len(parts := seeds.parts(run)) < 2:
            return self, None
        each_call = log_chance_of_no_change(draws, _slack(run)) if may_show else 0
        if each_call * MOST_ALONE > (limit := math.log(ALONE / len(parts))):
            return replace(self, untried=parts), None
        ignored = []
        for part in parts:
            ignores = seeds.ignores(run, draws, part, calls := math.ceil(limit / each_call) + 1)
            if isinstance(ignores, Problem):
                return replace(self, untried=parts)._stopped_by(ignores)
            ignored += [part] if ignores else []
        if not 0 < len(ignored) < len(parts):
            return replace(self, untried=[]), None
        message = f"it ignores {ignored[0]}: under {calls} other values of it, no draw changes"
        return self, Problem(Kind.DISTRIBUTION, message, draws[0].output)

    def _stopped_by(self, problem: Problem) -> tuple[Self, Problem | None]:
        if problem.kind in NOT_FAILURES:
            return replace(self, obstacle=problem.message.splitlines()[0]), None
        return self, problem

    def held(self) -> Iterator[str]:
        if self.tests:
            tests = f"{self.tests} tests of up to" if self.tests > 1 else "one test of"
            yield (
                "its draws had the reference's frequencies, and were independent, in "
                f"{tests} {self.most_draws:,} draws"
            )

    def unchecked(self) -> Iterator[str]:
        if self.is_random and not self.tests:
            yield f"the frequencies and independence of its draws: {self.obstacle}"
        if self.tests and (share := self.blurred / self.seen) >= 0.001:
            yield f"the frequencies of {share:.1%} of its draws, which rounding leaves open"
        if self.untried:
            names = ", ".join(map(str, self.untried))
            yield f"that each of {names} counts: no case has enough draws to show that"
        if self.has_repeated:
            yield "how the draws fell after the first period, in cases whose inputs repeat"


def _size(draws: list[Draws]) -> int:
    return sum(int(x.telling.sum()) for x in draws)


def _calls(case: Case, draws: int) -> int:
    """How many calls a test takes. A case with few draws gets few, since larger ones will come."""
    elements = sum(x.size for x in case.arrays.values())
    most = min(DRAWS // draws, MOST_WORK // max(elements, 1), max(draws, elements // 2), MOST_CALLS)
    return max(most, FEWEST_CALLS)


def _findings(
    run: RightRun, seeds: Seeds, draws: list[Draws], numbers: range
) -> list[Finding] | Problem:
    calls = []
    for number in numbers:
        if isinstance(outcomes := seeds.call(run, draws, number), Problem):
            return outcomes
        calls.append(outcomes)
    return list(findings_in(calls, _slack(run)))


def _slack(run: RightRun) -> float:
    return HALF_SLACK if run.expected.graph.half else SLACK
