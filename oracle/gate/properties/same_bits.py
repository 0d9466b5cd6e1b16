"""`same_bits_as`: a subject must give the bits of another, which runs in a worker of its own."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from oracle.cases import Domain
from oracle.cases.fill import adapt
from oracle.declare.targets import Check
from oracle.declare.tolerances import Policy
from oracle.errors import require_known
from oracle.model.case import Tuning
from oracle.model.problem import Kind, Problem
from oracle.worker.client import Worker
from oracle.worker.messages import Ready

from ..requests import load_request, request_for
from .base import Property, RightRun, SecondWorker, differences


@dataclass(frozen=True)
class SameBits(Property):
    rank = 10

    other: Check
    worker: Worker
    is_loaded: bool = False
    has_compared: bool = False
    obstacle: str = "no case is in its domain"  # why the last case could not be compared

    @classmethod
    def of(cls, check: Check, second_worker: SecondWorker | None) -> list[Self]:
        if (name := check.subject.same_bits_as) is None or second_worker is None:
            return []
        others = {other.name: other for other in check.op.subjects if other is not check.subject}
        require_known("subject in same_bits_as:", [name], others)
        return [cls(replace(check, subject=others[name]), second_worker(others[name]))]

    def loaded(self, ready: Ready, policy: Policy) -> Self:
        answer = self.worker.open(load_request(self.other))
        if isinstance(answer, Problem):
            return replace(self, is_loaded=False, obstacle=answer.message)
        return replace(self, is_loaded=True)

    def test(self, run: RightRun) -> tuple[Self, Problem | None]:
        """A case that the other subject cannot run is passed over: its own check reports that."""
        op, other = self.other.op, self.other.subject
        shared = {n: x for n, x in run.case.layouts.items() if x in other.layouts_of(n)}
        case = adapt(op, other, replace(run.case, layouts=shared, tuning=Tuning()))
        if not self.is_loaded or not Domain(op, other).holds(case):
            return self, None
        self.worker.submit(request_for(self.other, case, warm_up=False, budget=run.budget))
        outcome = self.worker.outcome(run.timeout)
        if outcome.obstacle:
            return replace(self, obstacle=outcome.obstacle.message), None
        different = differences(run.outcome.results[-1], outcome.results[0], other.name)
        problems = (Problem(Kind.DIFFERENT_BITS, message, name) for name, message in different)
        return replace(self, has_compared=True), next(problems, None)

    def unchecked(self) -> Iterator[str]:
        if not self.has_compared:
            why = self.obstacle.splitlines()[0]
            yield f"the same bits as {self.other.subject.name}, which did not run: {why}"
