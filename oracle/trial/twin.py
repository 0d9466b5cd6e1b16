"""The subject whose bits another claims to give, run on the same cases in a worker of its own."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from oracle.declare.targets import Check
from oracle.generate.case import Case, Tuning
from oracle.generate.domain import Domain
from oracle.generate.fill import adapt
from oracle.run.client import Worker
from oracle.run.messages import Open, Problem, Sample

from .bits import differences
from .job import job_for


@dataclass
class Twin:
    check: Check
    worker: Worker
    compared: int = 0  # cases
    obstacle: str = "no case is in its domain"  # why the last case could not be compared
    _is_ready: bool = False

    def open(self) -> None:
        check = self.check
        answer = self.worker.open(Open(check.source, check.op.name, check.subject.name))
        self._is_ready = not isinstance(answer, Problem)
        self.obstacle = answer.message if isinstance(answer, Problem) else self.obstacle

    def difference(
        self, case: Case, result: Mapping[str, Sample], timeout: float, budget: int | None
    ) -> Problem | None:
        """A case that the twin cannot run is passed over: its own check reports on that."""
        op, twin = self.check.op, self.check.subject
        shared = {n: x for n, x in case.layouts.items() if x in twin.layouts_of(n)}
        case = adapt(op, twin, replace(case, layouts=shared, tuning=Tuning()))
        if not self._is_ready or not Domain(op, twin).holds(case):
            return None
        self.worker.submit(job_for(self.check, case, decoy=False, budget=budget))
        outcome = self.worker.outcome(timeout)
        if outcome.obstacle:
            self.obstacle = outcome.obstacle.message
            return None
        self.compared += 1
        for name, message in differences(result, outcome.results[0], twin.name):
            return Problem("different_bits", message, name)
        return None
