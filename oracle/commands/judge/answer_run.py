"""Taking one answer to its verdict, in a worker that has met no other."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from oracle import machine
from oracle.declare.targets import Check
from oracle.declare.tolerances import policy_from
from oracle.diagnose.advice import advice_for
from oracle.diagnose.explain import unexplained_failure
from oracle.envelope.compare import first_miss
from oracle.envelope.expected import Expected
from oracle.errors import DeclarationError, TooLarge
from oracle.gate.attempt import Attempt
from oracle.gate.emulator import MOST_STEPS
from oracle.gate.runner import Runner
from oracle.gate.sweeper import Sweeper
from oracle.gate.tally import Tally, record_conditions
from oracle.model.case import Case
from oracle.model.problem import NOT_FAILURES, WRONG_RESULTS, Kind, Problem
from oracle.model.result import Failure, OtherSizes, Result
from oracle.worker.answers import AnswerSubject
from oracle.worker.client import Worker
from oracle.worker.guards.across_calls import MOST_BYTES
from oracle.worker.messages import Ready
from oracle.worker.pickling import pickled

from .cases import Plan, ProblemCases, SharingRunner
from .problem import Declaration

# What each precision allows, as an entry of tolerances.yaml. Each allows all that earlier ones do.
PRECISIONS: dict[str | None, Mapping[str, Any]] = {
    None: {},
    "tf32": {"matmul": {"operands": "tf32"}},
    "float16": {"matmul": {"operands": "tf32"}, "compute": "float16"},
    "bfloat16": {"compute": "bfloat16"},
}
EMULATOR_STEPS = 2 * MOST_STEPS  # at other sizes. The sweeper gives a problem's own 32 times that.
REPEATS = 64  # twice over, which is more calls than the benchmarks make to time an answer
COPIES = 6  # of a case's inputs, that a worker with no GPU may come to hold
# These do not depend on the sizes, so they count wherever they show.
_ACROSS_CALLS = Kind.OTHER_STREAM, Kind.OVERWRITTEN, Kind.AUTOTUNE_RERUN
_STALE = "it is right when called first in a new process: it keeps a result, or counts its calls"
_NO_KERNEL = "its result is right with torch's ops alone: it launches no kernel, or drops its work"


@dataclass
class Shared:
    """What all the answers to one problem have in common."""

    declaration: Declaration
    cases: ProblemCases
    precision: str | None
    seed: int
    bounds: dict[str | None, dict[int, Expected]] = field(default_factory=dict)  # by precision


@dataclass
class _Round:
    """An answer's cases at the problem's own shapes, under one precision."""

    sweeper: Sweeper
    tally: Tally
    passed: list[Case] = field(default_factory=list)
    failed: Attempt | None = None
    hint: str | None = None
    obstacle: Problem | None = None  # why a case could not be judged


class AnswerRun:
    def __init__(self, shared: Shared, subject: AnswerSubject, worker: Worker) -> None:
        self._shared, self._subject, self._worker = shared, subject, worker
        self._op, self._cases = shared.declaration.op, shared.cases
        self._unchecked = list(shared.declaration.unchecked)

    def to_verdict(self) -> Result:
        ready = self._load()
        if isinstance(ready, Problem):
            return self._unloaded(ready)
        own = self._round(self._shared.precision, ready)
        failure, other_sizes = self._failure_in(own, ready), None
        if not (failure or own.tally.result.reason):
            other_sizes = self._at_other_sizes(own)
            if other_sizes.failure and other_sizes.failure.kind in _ACROSS_CALLS:
                failure, other_sizes = other_sizes.failure, None
        result = own.tally.result.with_failures([failure] if failure else [])
        result.tried, result.other_sizes = own.sweeper.tunings.tried, other_sizes
        record_conditions(result, own.sweeper.runner, ready)
        result.unchecked += self._unchecked
        result = replace(own.tally, result=result).concluded(())
        if own.obstacle and not (failure or own.obstacle.kind == Kind.UNSUPPORTED):
            reason = f"it was not judged at the problem's own shapes: {own.obstacle.message}"
            return replace(result, verdict="inconclusive", reason=reason)
        return result

    def _load(self) -> Ready | Problem:
        """A weight that the answer holds in a form of its own keeps its initial values."""
        while True:
            _, answer = self._runner(None).load()
            if not (isinstance(answer, Problem) and answer.kind == Kind.DECLINED and answer.input):
                return answer
            kept = self._subject.kept_weights | {answer.input}
            self._subject = replace(self._subject, kept_weights=kept)
            self._unchecked.append(f"other values of {answer.input}: {answer.message}")

    def _unloaded(self, problem: Problem) -> Result:
        result = Result(self._op.name, self._subject.answer.name)
        if problem.kind in NOT_FAILURES:
            return replace(result, reason=problem.message)
        failure = Failure(problem.kind, problem.message, None, {}, {}, {}, {}, [], None)
        return result.with_failures([replace(failure, error_type=problem.error_type)])

    def _runner(self, precision: str | None, **way: Any) -> Runner:
        """A runner for the answer, as it is called in this `way`. It has yet to be loaded."""
        sent = pickled(replace(self._subject, **way), "", None)
        check = Check("judge", self._op, self._op.subjects[0], sent)
        return SharingRunner.of(
            check, policy_from(PRECISIONS[precision]), self._worker, self._subject.timeout,
            budget=EMULATOR_STEPS, compiles=True,
            bounds=self._shared.bounds.setdefault(precision, {}),
        )  # fmt: skip

    def _loaded(self, precision: str | None, **way: Any) -> Runner:
        runner, answer = self._runner(precision, **way).load()
        if isinstance(answer, Problem):
            raise DeclarationError(f"it cannot be loaded a second time: {answer.message}")
        return runner

    def _round(self, precision: str | None, ready: Ready) -> _Round:
        """Run the cases at the problem's own shapes, up to the first that does not pass."""
        plans, runner = self._cases.own, self._loaded(precision)
        sweeper = Sweeper(runner, [], self._shared.seed, len(plans))
        own = _Round(sweeper, Tally(Result(self._op.name, self._subject.answer.name)))
        for index, plan in enumerate(plans):
            try:
                with own.tally.timed(self._worker):
                    case = self._case(plan, ready)
                    attempt = sweeper.run(plan.recipe, case, index, in_full=not index)
                    own.tally.add(attempt, is_plain=not index)
            except TooLarge as error:
                return replace(own, obstacle=Problem(Kind.TOO_LARGE, str(error)))
            if attempt.failed:
                return replace(own, failed=attempt, hint=plan.hint)
            if attempt.problem:
                own.tally.result.left_out.clear()
                if attempt.kind == Kind.UNSUPPORTED:
                    own.tally.result.reason = attempt.problem.message
                return replace(own, obstacle=attempt.problem)
            own.passed.append(case)
        return own

    def _case(self, plan: Plan, ready: Ready) -> Case:
        case = self._cases.case(plan, self._subject.kept_weights)
        if not ready.accelerated and COPIES * self._bytes(case) > machine.memory():
            raise TooLarge("with no GPU, they do not fit in this machine's memory")
        return case

    def _bytes(self, case: Case) -> int:
        shapes = self._op.shapes({**case.full_dims, **case.scalars})
        return sum(math.prod(shapes[name]) * x.itemsize for name, x in case.arrays.items())

    def _failure_in(self, own: _Round, ready: Ready) -> Failure | None:
        """Its failure at the problem's own shapes. Too low a precision is the last to be named."""
        needed, last = self._shared.precision, own
        for lower in self._lower_precisions():
            if last.failed and last.failed.kind == Kind.VALUE and self._fits(last.failed, lower):
                needed, last = lower, self._round(lower, ready)
        if last.failed:
            return self._explained(last, needed)
        if last.obstacle or last.tally.evidence.unproven:
            return self._explained(own, self._shared.precision) if own.failed else None
        if hollow := self._hollow(last, needed):
            return hollow
        if not own.failed:
            return None
        failure = unexplained_failure(own.sweeper.runner, own.failed)
        hint = f"it passes with --precision {needed}"
        return replace(failure, kind=Kind.PRECISION, hints=[hint], causes=[f"needs_{needed}"])

    def _lower_precisions(self) -> Sequence[str | None]:
        names = list(PRECISIONS)
        return names[names.index(self._shared.precision) + 1 :]

    def _fits(self, attempt: Attempt, precision: str | None) -> bool:
        """Whether a wrong result would be right under another precision."""
        expected = self._runner(precision).expect(attempt.case).following(attempt.result)
        return isinstance(expected, Expected) and not first_miss(expected, attempt.result)

    def _explained(self, own: _Round, precision: str | None) -> Failure:
        assert own.failed is not None
        failure = unexplained_failure(own.sweeper.runner, own.failed)
        hints = [hint.text for hint in advice_for(own.failed.failure)]
        if failure.kind in WRONG_RESULTS and self._passes_afresh(own.failed.case, precision):
            return replace(failure, kind=Kind.STALE, hints=[_STALE], causes=["stale"])
        return replace(failure, hints=[*hints, *filter(None, [own.hint])])

    def _passes_afresh(self, case: Case, precision: str | None) -> bool:
        """Whether a case is right in a new process, and wrong there once others have run."""
        self._worker.stop()
        runner = replace(self._loaded(precision), budget=None)
        return not runner.attempt(case, warm_up=False).problem

    def _hollow(self, own: _Round, precision: str | None) -> Failure | None:
        """The failure of an answer that has passed without doing the work, if it has."""
        runner = replace(self._loaded(precision, is_torch_alone=True), budget=None)
        for case in own.passed:
            if (attempt := runner.attempt(case, warm_up=False)).problem:
                break
        else:
            hollow = replace(attempt, problem=Problem(Kind.NO_KERNEL, _NO_KERNEL))
            return unexplained_failure(runner, hollow)
        if attempt.problem and attempt.kind not in (*WRONG_RESULTS, Kind.DECLINED):
            why = attempt.problem.message.partition("\n")[0]
            self._unchecked.append(f"that its result needs a kernel of its own: {why}")
        return self._after_many_calls(own.passed, precision)

    def _after_many_calls(self, passed: Sequence[Case], precision: str | None) -> Failure | None:
        """Call it many times on one case, and then judge it on another with the same weights."""
        runner = replace(self._loaded(precision, repeats=REPEATS), budget=None)
        runner = runner.after(runner.attempt(passed[0], warm_up=False))
        self._unchecked += sorted(runner.history.unchecked - {*self._unchecked})[:1]
        runner = replace(self._loaded(precision), budget=None)
        attempt = runner.attempt(passed[1], warm_up=False)
        if not attempt.failed:
            return None
        hint = "this case was right before, and is wrong after many calls"
        failure = unexplained_failure(runner, attempt)
        kind = Kind.STALE if failure.kind in WRONG_RESULTS else failure.kind
        return replace(failure, kind=kind, hints=[hint])

    def _at_other_sizes(self, own: _Round) -> OtherSizes:
        runner = self._loaded(self._shared.precision)
        sweeper, tally = Sweeper(runner, [], self._shared.seed, 1), Tally.of(runner.check)
        failure = None
        for index, (plan, case) in enumerate(self._other_cases()):
            attempt = sweeper.run(plan.recipe, case, index, in_full=not index)
            if attempt.failed:
                failure = unexplained_failure(runner, attempt)
                break
            tally.add(attempt)
        if not tally.result.cases and own.passed and self._bytes(own.passed[0]) > MOST_BYTES / 2:
            self._unchecked.append("faults across calls, such as work left on another stream")
        return OtherSizes(tally.result.cases, tally.result.reach, failure)

    def _other_cases(self) -> Iterator[tuple[Plan, Case]]:
        for plan in self._cases.others:
            try:
                yield plan, self._cases.case(plan, self._subject.kept_weights)
            except (TooLarge, DeclarationError):  # sizes that the reference does not take
                continue
