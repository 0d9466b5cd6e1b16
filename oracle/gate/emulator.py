"""The Triton emulator beside a GPU, so that a run there has every check that a CPU's has."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from oracle.declare.subject import Subject
from oracle.declare.targets import Check
from oracle.model.problem import Problem
from oracle.worker.client import EMULATED, Worker
from oracle.worker.messages import CaseRequest, Outcome

from .requests import load_request

MOST_STEPS = 48_000  # in one call under the emulator: some 2^21 elements of a simple kernel


@dataclass(frozen=True)
class Emulator:
    """Runs a subject in a worker that sees no GPU. That is started only once it is needed."""

    check: Check
    worker_for: Callable[[Subject], Worker]

    def run(self, request: CaseRequest, timeout: float) -> Outcome:
        if isinstance(self._loaded, Problem):
            return Outcome(problem=self._loaded)
        self._loaded.submit(replace(request, budget=MOST_STEPS))
        return self._loaded.outcome(timeout)

    @cached_property
    def _loaded(self) -> Worker | Problem:
        worker = self.worker_for(replace(self.check.subject, device=EMULATED))
        answer = worker.open(load_request(self.check))
        return answer if isinstance(answer, Problem) else worker
