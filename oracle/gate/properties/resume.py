"""A stepper must give the same when its steps are run in several calls as when in one."""

import random
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

from oracle.cases import Domain
from oracle.declare.targets import Check
from oracle.envelope.compare import first_miss
from oracle.model.case import Case
from oracle.model.problem import Kind, Problem

from ..stepping import admits_steps, describe_cuts, judged_part, run_in_calls, steps_of
from .base import Property, RightRun, SecondWorker, differences


@dataclass(frozen=True)
class Resume(Property):
    rank = 30

    has_resumed: bool = False

    @classmethod
    def of(cls, check: Check, second_worker: SecondWorker | None) -> list[Self]:
        return [cls()] if check.op.stepping else []

    def test(self, run: RightRun) -> tuple[Self, Problem | None]:
        op, subject, case = run.check.op, run.check.subject, run.case
        if not (cuts := choose_cuts(Domain(op, subject), case)):
            return self, None
        joined = run_in_calls(run.check, run.worker, run.timeout, case, case, cuts)
        if isinstance(joined, Problem):
            return self, replace(joined, cuts=cuts)
        if subject.deterministic:
            wrong = next(differences(joined, run.outcome.results[0], "one call"), None)
        else:
            miss = first_miss(run.expected, judged_part(run.expected, joined))
            wrong = (miss.output, str(miss)) if miss else None
        problem = None
        if wrong:
            message = f"{describe_cuts(op, case, cuts)}, {wrong[1]}"
            problem = Problem(Kind.CUT_DEPENDENT, message, wrong[0], cuts=cuts)
        return replace(self, has_resumed=True), problem

    def unchecked(self) -> Iterator[str]:
        if not self.has_resumed:
            why = "no case splits into calls that its domain admits"
            yield f"that a run can be cut and resumed: {why}"


def choose_cuts(domain: Domain, case: Case) -> tuple[int, ...]:
    """One or two steps after which to stop and resume, if any will do. The inputs alone decide."""
    steps = steps_of(domain.op, case)
    if steps < 2:
        return ()
    seed = steps
    for name in sorted(case.arrays):
        seed = zlib.crc32(case.arrays[name].tobytes(), seed)
    rng, cuts = random.Random(seed), [0]
    for _ in range(rng.choice([1, 2])):
        if (left := steps - cuts[-1]) < 2:
            break
        power = 2 ** rng.randrange((left - 1).bit_length())
        wish = rng.choice([1, left - 1, power, rng.randrange(1, left), rng.randrange(1, left)])
        for length in chain(range(wish, left), range(wish - 1, 0, -1)):
            if admits_steps(domain, case, length) and admits_steps(domain, case, left - length):
                cuts.append(cuts[-1] + length)
                break
    return tuple(cuts[1:])
