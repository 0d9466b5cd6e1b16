"""Loading one answer in its worker, and runners for it that share the problem's bounds."""

import math
from dataclasses import dataclass, replace

from oracle.declare.targets import Check
from oracle.declare.tolerances import policy_from
from oracle.envelope.expected import Expected
from oracle.errors import OracleError
from oracle.gate.emulator import MOST_STEPS
from oracle.gate.requests import request_for
from oracle.gate.runner import Runner
from oracle.model.case import Case
from oracle.model.dtypes import DTYPES
from oracle.model.problem import Kind, Problem
from oracle.worker.answers import AnswerSubject
from oracle.worker.answers.interfaces import WEIGHTS_KEY
from oracle.worker.client import Worker
from oracle.worker.messages import CaseRequest, Ready
from oracle.worker.pickling import pickled

from .cases import ProblemCases
from .precisions import PRECISIONS, with_ends_in

EMULATOR_STEPS = 2 * MOST_STEPS  # at other sizes. The sweeper gives a problem's own 32 times that.


@dataclass(frozen=True, kw_only=True)
class AnswerRunner(Runner):
    cases: ProblemCases
    precision: str | None
    repeats: int = 0  # calls before those that are judged

    def expect(self, case: Case) -> Expected:
        bounds = self.cases.bounds_of(case)
        if self.precision not in bounds:
            expected = super().expect(case)
            if half := PRECISIONS[self.precision].get("compute"):
                expected = replace(expected, graph=with_ends_in(DTYPES[half], expected.graph))
            bounds[self.precision] = expected
        return bounds[self.precision]

    def bytes_of(self, case: Case) -> int:
        """The memory that its inputs and outputs take in a worker."""
        request = request_for(self.check, case, warm_up=False, budget=None)
        specs = [*request.inputs.values(), *request.outputs.values()]
        return sum(math.prod(x.shape) * x.dtype.itemsize for x in specs)

    def _request(self, case: Case, warm_up: bool) -> CaseRequest:
        """A warm-up has the case's own weights, so that both meet the same module."""
        request, weights = super()._request(case, warm_up), self.cases.weights_in(case)
        return replace(
            request,
            warm_up_values=request.warm_up_values and {**request.warm_up_values, **weights},
            scalars={**request.scalars, WEIGHTS_KEY: self.cases.weights_key(case)},
            repeats=self.repeats,
            repeat_seconds=self.timeout / 4,
        )


@dataclass
class Runners:
    """Makes the runners of one answer. They take turns in one worker."""

    cases: ProblemCases
    subject: AnswerSubject
    worker: Worker

    def load(self) -> Ready | Problem:
        """Load it. Any weight that it holds in a form of its own joins the `kept_weights`."""
        may_retry = True
        while True:
            _, answer = self.unloaded(None).load()
            if not isinstance(answer, Problem):
                return answer
            if answer.kind == Kind.DECLINED and answer.input:
                kept = self.subject.kept_weights | {answer.input}
                self.subject = replace(self.subject, kept_weights=kept)
            elif answer.may_come_of_overload and may_retry:
                self.worker.stop()
                may_retry = False
            else:
                return answer

    def loaded(self, precision: str | None, is_torch_alone: bool = False) -> AnswerRunner:
        runner, answer = self.unloaded(precision, is_torch_alone).load()
        if isinstance(answer, Problem):
            raise OracleError(f"it cannot be loaded a second time: {answer.message}")
        return runner

    def unloaded(self, precision: str | None, is_torch_alone: bool = False) -> AnswerRunner:
        op, subject = self.cases.op, replace(self.subject, is_torch_alone=is_torch_alone)
        check = Check("judge", op, op.subjects[0], pickled(subject, "", None))
        return AnswerRunner.of(
            check, policy_from(PRECISIONS[precision]), self.worker, subject.timeout,
            budget=EMULATOR_STEPS, compiles=True, cases=self.cases, precision=precision,
        )  # fmt: skip
