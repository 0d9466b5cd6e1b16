"""A random op's draws must have the reference's chances, and be independent of one another."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from oracle.declare.inputs import Array
from oracle.declare.targets import Check
from oracle.envelope.draws import is_seed
from oracle.envelope.draws.base import Draws
from oracle.envelope.draws.statistics import findings_in
from oracle.model.case import Case
from oracle.model.problem import NOT_FAILURES, Kind, Problem, WrongOutput

from .base import Property, RightRun, SecondWorker

FALSE_ALARM = 1e-6  # the chance of one, at most, over all of a subject's cases
GROWTH = 8  # by which a case must show more than any with its scalars and dtypes, to be tested
DRAWS, LONG_ENOUGH = 2**21, 2**18  # to aim for in a test; in one call, past which none is larger
FEWEST_CALLS, MOST_CALLS = 8, 256
MOST_WORK = 2**27  # input elements, over the calls of one test
# How far a kernel's chances may be off, as when its random numbers have few bits:
SLACK, HALF_SLACK = 2.0**-12, 2.0**-8  # the second is for a 16-bit op


@dataclass(frozen=True)
class Distribution(Property):
    rank = 50

    is_random: bool = False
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
        own, seeds = replace(self, is_random=True), _seeds(run)
        draws = [x for x in run.expected.draws if x.telling.any()]
        if not draws or run.case.repeat:
            return own, None
        scalars = [repr(run.case.scalars[n]) for n in run.check.op.choices if n not in seeds]
        setting = (*scalars, *(x.dtype for x in run.case.arrays.values()))
        size = sum(int(x.telling.sum()) for x in draws)
        calls = _calls(run.case, size)
        worth = size, calls * size, calls * sum(x.rare for x in draws)
        best = self.best.get(setting, (0.0,) * len(worth))
        is_new = best[0] < LONG_ENOUGH and any(np.greater(worth, GROWTH * np.array(best)))
        if not (is_new or run.sought):
            return own, None
        own = replace(own, best={**self.best, setting: tuple(np.maximum(worth, best))})
        return own._on_many_seeds(run, draws, seeds, calls)

    def _on_many_seeds(
        self, run: RightRun, draws: list[Draws], seeds: list[str], calls: int
    ) -> tuple[Self, Problem | None]:
        outcomes: dict[Draws, list[np.ndarray]] = {each: [] for each in draws}
        cases = list(_reseeded(run, seeds, calls))
        if len(cases) < 2:
            return replace(self, obstacle=f"the range of {seeds[0]} has too few seeds"), None
        for number, case in enumerate(cases[: len(cases) // 2 * 2], 1):
            outcome = run.run(case, generator_seed=MOST_CALLS * self.tests + number)
            if (problem := outcome.obstacle) and problem.kind in NOT_FAILURES:
                return replace(self, obstacle=problem.message.splitlines()[0]), None
            if problem:
                return self, replace(problem, message=f"under another seed, {problem.message}")
            result = {name: sample.period for name, sample in outcome.results[0].items()}
            for each in draws:
                if isinstance(read := each.read(result), WrongOutput):
                    message = f"under another seed, {read}"
                    return self, Problem(Kind.DISTRIBUTION, message, read.output)
                outcomes[each].append(read)

        total = number * sum(int(x.telling.sum()) for x in draws)
        own = replace(self, tests=self.tests + 1, most_draws=max(self.most_draws, total))
        slack = HALF_SLACK if run.expected.graph.half else SLACK
        findings = list(findings_in(outcomes, slack))
        # These shares of the chance add up to all of it, however many tests there come to be.
        limit = math.log(FALSE_ALARM / (own.tests * (own.tests + 1)) / len(findings))
        if not (found := next((x for x in findings if x.log_chance < limit), None)):
            return own, None
        varied = " and ".join([*seeds, "the global generators"])
        message = f"{found.text}\n  in {number} calls, with other seeds in {varied}"
        return own, Problem(Kind.DISTRIBUTION, message, draws[0].output)

    def held(self) -> Iterator[str]:
        if self.tests:
            yield (
                f"its draws had the reference's frequencies, and were independent, in {self.tests} "
                f"tests of up to {self.most_draws:,} draws"
            )

    def unchecked(self) -> Iterator[str]:
        if self.is_random and not self.tests:
            yield f"the frequencies and independence of its draws: {self.obstacle}"


def _seeds(run: RightRun) -> list[str]:
    names = [name for name, x in run.case.arrays.items() if x.dtype.kind in "iu"]
    names += [name for name, x in run.case.scalars.items() if type(x) is int]
    return [name for name in names if is_seed(run.expected.graph, name)]


def _calls(case: Case, draws: int) -> int:
    """How many calls a test takes. A case with few draws gets few, since larger ones will come."""
    elements = sum(x.size for x in case.arrays.values())
    most = min(DRAWS // draws, MOST_WORK // max(elements, 1), max(draws, elements // 2), MOST_CALLS)
    return max(most, FEWEST_CALLS)


def _reseeded(run: RightRun, seeds: list[str], calls: int) -> Iterator[Case]:
    """The case under seeds that count up, as a training loop's do. No two elements share one."""
    case, ranges = run.case, {}
    for name in filter(case.arrays.__contains__, seeds):
        spec, x = run.check.op.inputs[name], case.arrays[name]
        declared = isinstance(spec, Array) and spec.at({**case.dims, **case.scalars}).range
        low, high = map(int, declared or (0, min(np.iinfo(x.dtype).max, 2**31 - 1)))
        ranges[name], calls = (low, high - low + 1), min(calls, (high - low + 1) // max(x.size, 1))
    for call in range(calls):
        arrays, scalars = dict(case.arrays), dict(case.scalars)
        for name, (low, count) in ranges.items():
            x = arrays[name]
            start = int(x.flat[0]) % count if x.size else 0
            numbers = start + call + calls * np.arange(x.size).reshape(x.shape)
            arrays[name] = (low + numbers % count).astype(x.dtype)
        scalars |= {name: scalars[name] + call for name in seeds if name in scalars}
        yield replace(case, arrays=arrays, scalars=scalars)
