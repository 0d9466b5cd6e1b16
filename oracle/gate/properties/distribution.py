"""A random op's draws must have the reference's chances, and be independent of one another.

Every case gets a first look. One that looks wrong there, or can show much more than those before
it, is tested under many new seeds. Only such a test can fail it for its frequencies.
"""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Self

import numpy as np

from oracle.declare.targets import Check
from oracle.envelope.draws.base import Draws
from oracle.envelope.draws.statistics import SUSPECT, Finding, findings_in, looks_wrong
from oracle.model.case import Case
from oracle.model.problem import NOT_FAILURES, Kind, Problem, WrongOutput

from .base import Property, RightRun, SecondWorker
from .reseeding import Seeds

FALSE_ALARM = 1e-6  # the chance of one, at most, over all of a subject's cases
GROWTH = 8  # by which a case must show more than any with its scalars and dtypes, to be tested
DRAWS = 2**21  # that a test aims for, over its calls
LONG_ENOUGH = 2**18  # draws in one call, after which no larger case need be tested
FEW_DRAWS = 2**10  # in one call, up to which a first look takes `FEWEST_CALLS` more
FEWEST_CALLS, MOST_CALLS = 8, 256
MOST_WORK = 2**27  # input elements, over the calls of one test
# How far a kernel's chances may be off, as when its random numbers have few bits:
SLACK, HALF_SLACK = 2.0**-12, 2.0**-8  # the second is for a 16-bit op
_NO_PAIRS = np.zeros((2, 0), bool)


@dataclass(frozen=True)
class Distribution(Property):
    rank = 50

    is_random: bool = False
    has_repeated: bool = False  # whether a huge case was made of a short one
    seeds: Seeds | None = None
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
        if best[0] < LONG_ENOUGH and any(np.greater(worth, GROWTH * np.array(best))):
            own = replace(own, best={**self.best, setting: tuple(np.maximum(worth, best))})
        elif isinstance(doubt := _first_look(run, seeds, draws), Problem):
            return own, None if doubt.kind in NOT_FAILURES else doubt
        elif doubt or run.sought:
            calls = max(calls, min(DRAWS // size, MOST_CALLS // 4))
        else:
            return own, None
        return own._on_many_seeds(run, seeds, draws, calls)

    def _on_many_seeds(
        self, run: RightRun, seeds: Seeds, draws: list[Draws], calls: int
    ) -> tuple[Self, Problem | None]:
        first = 1 + FEWEST_CALLS  # those before it may be why the case is tested
        calls = min(calls, seeds.count(run) - first) // 2 * 2
        findings = _findings(run, seeds, draws, range(first, first + calls))
        if isinstance(findings, Problem) and findings.kind in NOT_FAILURES:
            return replace(self, obstacle=findings.message.splitlines()[0]), None
        if isinstance(findings, Problem):
            return self, findings
        most_draws = max(self.most_draws, calls * _size(draws))
        own = replace(self, tests=self.tests + 1, most_draws=most_draws)
        # These shares of the chance add up to all of it, however many tests there come to be.
        limit = math.log(FALSE_ALARM / (own.tests * (own.tests + 1)) / len(findings))
        if not (found := next((x for x in findings if x.log_chance < limit), None)):
            return own, None
        varied = " and ".join([*seeds.names, "the global generators"])
        message = f"{found.text}\n  in {calls} calls, with other seeds in {varied}"
        return own, Problem(Kind.DISTRIBUTION, message, draws[0].output)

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
        if self.seeds and len(self.seeds.names) > 1:
            yield f"what each of {', '.join(self.seeds.names)} does alone: they changed together"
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
    if isinstance(outcomes := seeds.outcomes(run, draws, numbers), Problem):
        return outcomes
    return list(findings_in(outcomes, HALF_SLACK if run.expected.graph.half else SLACK))


def _first_look(run: RightRun, seeds: Seeds, draws: list[Draws]) -> bool | Problem:
    """Whether the draws look wrong: in the case's own result, or if they are few, in some calls."""
    result = {name: sample.period for name, sample in run.outcome.results[0].items()}
    reads = ((own, own.read(result)) for own in draws)
    pairs = [own.beside_a_sample(x) for own, x in reads if not isinstance(x, WrongOutput)]
    if any(looks_wrong(np.hstack(x)) for x in zip_longest(*pairs, fillvalue=_NO_PAIRS)):
        return True
    if _size(draws) > FEW_DRAWS:
        return False
    if isinstance(findings := _findings(run, seeds, draws, range(1, 1 + FEWEST_CALLS)), Problem):
        return findings
    return any(x.log_chance < -(SUSPECT**2) / 2 for x in findings)
