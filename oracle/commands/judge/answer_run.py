"""Taking one answer to its verdict, in a worker that has met no other."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from oracle import machine
from oracle.diagnose.advice import advice_for
from oracle.diagnose.explain import unexplained_failure
from oracle.envelope.compare import first_miss
from oracle.envelope.expected import Expected
from oracle.errors import DeclarationError, TooLarge
from oracle.gate.attempt import Attempt
from oracle.gate.sweeper import Sweeper
from oracle.gate.tally import Tally, record_conditions
from oracle.model.case import Case
from oracle.model.problem import NOT_FAILURES, Kind, Problem
from oracle.model.result import Failure, OtherSizes, Result
from oracle.worker.guards.across_calls import MOST_BYTES
from oracle.worker.messages import Ready

from .cases import Plan
from .hollow import after_many_calls, without_its_kernels
from .precisions import PRECISIONS
from .runners import AnswerRunner, Runners

COPIES = 3  # of a case's arrays, that a worker with no GPU may come to hold
# These do not depend on the sizes, so they count wherever they show.
_ACROSS_CALLS = Kind.OTHER_STREAM, Kind.OVERWRITTEN, Kind.AUTOTUNE_RERUN
_STALE = "it is right when called first in a new process: look for a kept result, a count or a race"
_TO_DECLARE = re.compile(r"(; if (it may|callers expect)|\. Declare a dimension)[^\n]*")


@dataclass
class _Round:
    """An answer's cases at the problem's own shapes, under one precision."""

    precision: str | None
    sweeper: Sweeper
    tally: Tally
    passed: list[Case] = field(default_factory=list)
    failed: Attempt | None = None
    hint: str | None = None
    obstacle: Problem | None = None  # why a case could not be judged


class AnswerRun:
    def __init__(self, runners: Runners, precision: str | None) -> None:
        self._runners, self._precision, self._cases = runners, precision, runners.cases
        self._unchecked: list[str] = []
        self._doubt: str | None = None  # why it is inconclusive, unless it fails
        self._other_sizes: OtherSizes | None = None

    def to_verdict(self) -> Result:
        ready = self._runners.load()
        if isinstance(ready, Problem):
            return unloaded(self._cases.op.name, self._runners.subject.answer.name, ready)
        own = self._round(self._precision, ready)
        failure = self._failure_in(own, ready)
        result = own.tally.result.with_failures([failure] if failure else [])
        result.tried = own.sweeper.tunings.tried
        result.other_sizes = None if failure else self._other_sizes
        record_conditions(result, own.sweeper.runner, ready)
        result.unchecked = [*dict.fromkeys([*result.unchecked, *self._unchecked])]
        for name in self._cases.op.selections:
            result.unchecked.append(
                f"which of several tied values {name} picks, since any is right"
            )
        if steering := ", ".join(sorted(self._cases.steering)):
            result.unchecked.append(f"ties in {steering}, which steer the reference's Python")
        if kept := ", ".join(sorted(self._runners.subject.kept_weights)):
            result.unchecked.append(f"other values of {kept}, which it holds in a form of its own")
        result = replace(own.tally, result=result).concluded(())
        if self._doubt and not failure:
            return replace(result, verdict="inconclusive", reason=_TO_DECLARE.sub("", self._doubt))
        return result

    def _round(self, precision: str | None, ready: Ready) -> _Round:
        """Run the cases at the problem's own shapes, up to the first that does not pass."""
        plans, runner = self._cases.own, self._runners.loaded(precision)
        sweeper = Sweeper(runner, [], self._cases.seed, len(plans))
        result = Result(self._cases.op.name, self._runners.subject.answer.name)
        own = _Round(precision, sweeper, Tally(result))
        for index, plan in enumerate(plans):
            with own.tally.timed(runner.worker):
                try:
                    case = self._case(plan)
                except TooLarge as error:
                    return replace(own, obstacle=Problem(Kind.TOO_LARGE, str(error)))
                if not ready.accelerated and COPIES * runner.bytes_of(case) > machine.memory() / 2:
                    why = "with no GPU, they do not fit in this machine's memory"
                    return replace(own, obstacle=Problem(Kind.TOO_LARGE, why))
                attempt = sweeper.run(plan.recipe, case, index, in_full=not index)
                if attempt.problem and not attempt.failed:
                    return replace(own, obstacle=attempt.problem)
                own.tally.add(attempt, is_plain=not index)
            if attempt.failed:
                return replace(own, failed=attempt, hint=plan.hint)
            own.passed.append(case)
        return own

    def _case(self, plan: Plan) -> Case:
        return self._cases.case(plan, self._runners.subject.kept_weights)

    def _failure_in(self, own: _Round, ready: Ready) -> Failure | None:
        """Its failure, if it has one. Too low a precision is named only if it has no other."""
        last = own
        for lower in self._lower_precisions():
            if last.failed and last.failed.kind == Kind.VALUE and self._fits(last.failed, lower):
                last = self._round(lower, ready)
        if last.failed:
            return self._explained(last)
        if own.failed and (last.obstacle or last.tally.evidence.unproven):
            return self._explained(own)
        if own.obstacle and own.obstacle.kind == Kind.UNSUPPORTED:
            own.tally.result.reason = own.obstacle.message
            return None
        if own.obstacle:
            self._doubt = f"it was not judged at the problem's own shapes: {own.obstacle.message}"
        if further := next(filter(None, self._further_failures(last)), None):
            return further
        if not own.failed:
            return None
        hint, cause = f"it passes with --precision {last.precision}", f"needs_{last.precision}"
        return replace(self._worded(own.failed), kind=Kind.PRECISION, hints=[hint], causes=[cause])

    def _further_failures(self, own: _Round) -> Iterator[Failure | None]:
        """The shadows come last, since they may leave the answer's own state spoilt."""
        loaded = self._runners.loaded
        if not own.obstacle:
            yield self._failure_of(after_many_calls(loaded(own.precision), own.passed))
        self._other_sizes = self._at_other_sizes(loaded(own.precision), own)
        if (failure := self._other_sizes.failure) and failure.kind in _ACROSS_CALLS:
            yield failure
        if not own.obstacle:
            yield self._failure_of(without_its_kernels(loaded(own.precision, True), own.passed))

    def _failure_of(self, attempt: Attempt) -> Failure | None:
        self._unchecked += sorted(attempt.history.unchecked)
        if attempt.problem and not attempt.failed:
            self._doubt = attempt.problem.message
        return self._worded(attempt) if attempt.failed else None

    def _lower_precisions(self) -> Sequence[str | None]:
        names = list(PRECISIONS)
        return names[names.index(self._precision) + 1 :]

    def _fits(self, attempt: Attempt, precision: str | None) -> bool:
        """Whether a wrong result would be right under another precision."""
        expected = self._runners.unloaded(precision).expect(attempt.case).following(attempt.result)
        return isinstance(expected, Expected) and not first_miss(expected, attempt.result)

    def _explained(self, own: _Round) -> Failure:
        assert own.failed is not None
        failure = replace(self._worded(own.failed), case=own.tally.result.cases)
        if failure.kind in (Kind.VALUE, Kind.UNWRITTEN):
            self._runners.worker.stop()
            afresh = replace(self._runners.loaded(own.precision), budget=None)
            if not afresh.attempt(own.failed.case, warm_up=False).problem:
                return replace(failure, kind=Kind.STALE, hints=[_STALE], causes=["stale"])
        return replace(failure, hints=[*failure.hints, *filter(None, [own.hint])])

    def _worded(self, attempt: Attempt) -> Failure:
        """A failure without the gate's advice on what to declare: an answer declares nothing."""
        failure = unexplained_failure(self._runners.unloaded(None), attempt)
        advice = advice_for(attempt.failure) if failure.kind in _ACROSS_CALLS else ()
        hints = [_TO_DECLARE.sub("", hint.text) for hint in advice]
        return replace(failure, message=_TO_DECLARE.sub("", failure.message), hints=hints)

    def _at_other_sizes(self, runner: AnswerRunner, own: _Round) -> OtherSizes:
        """Until a case has been small enough for the checks across calls, each is given them."""
        sweeper, tally = Sweeper(runner, [], self._cases.seed, 1), Tally.of(runner.check)
        went_across = bool(own.passed) and runner.bytes_of(own.passed[0]) <= MOST_BYTES
        failure = None
        for index, (plan, case) in enumerate(self._other_cases()):
            attempt = sweeper.run(plan.recipe, case, index, in_full=not went_across)
            if attempt.failed:
                failure = self._worded(attempt)
                break
            tally.add(attempt)
            went_across |= not attempt.problem and runner.bytes_of(case) <= MOST_BYTES
        if not went_across and own.passed:
            self._unchecked.append("faults across calls, such as work left on another stream")
        return OtherSizes(tally.result.cases, tally.result.reach, failure)

    def _other_cases(self) -> Iterator[tuple[Plan, Case]]:
        for plan in self._cases.others:
            try:
                yield plan, self._case(plan)
            except (TooLarge, DeclarationError):  # sizes that the reference does not take
                continue


def unloaded(problem_name: str, answer_name: str, problem: Problem) -> Result:
    """The result of an answer that never got as far as a case."""
    result = Result(problem_name, answer_name, reason=problem.message)
    if problem.kind in NOT_FAILURES:
        return result if problem.kind == Kind.MISSING else replace(result, verdict="inconclusive")
    failure = Failure(problem.kind, problem.message, None, {}, {}, {}, {}, [], None)
    return result.with_failures([replace(failure, error_type=problem.error_type)])
