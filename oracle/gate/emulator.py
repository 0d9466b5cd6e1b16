"""The Triton emulator beside a GPU, so that a run there has every check that a CPU's has."""

from collections.abc import Callable
from dataclasses import dataclass, replace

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
        worker = self.worker_for(replace(self.check.subject, device=EMULATED))
        wanted = load_request(self.check)  # subjects may take turns in that worker
        if worker.opened != wanted and isinstance(answer := worker.open(wanted), Problem):
            return Outcome(problem=answer)
        worker.submit(replace(request, budget=MOST_STEPS))
        return worker.outcome(timeout)
