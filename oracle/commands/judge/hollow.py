"""Experiments on an answer whose values are right, which show whether it does the work.

Each gives an attempt: one that has passed, has failed, or says why it could not tell.
"""

from collections.abc import Sequence
from dataclasses import replace

from oracle.gate.attempt import Attempt
from oracle.model.case import Case
from oracle.model.problem import WRONG_RESULTS, Kind, Problem

from .runners import AnswerRunner

REPEATS = 128  # more calls than the benchmarks make to time an answer
_NO_KERNEL = "its result is right with torch's ops alone: it launches no kernel, or drops its work"


def after_many_calls(runner: AnswerRunner, passed: Sequence[Case]) -> Attempt:
    """Call it many times on the first case, and then on the second, which has the same weights."""
    runner = _for_values_alone(runner)
    attempt = replace(runner, repeats=REPEATS).attempt(passed[0], warm_up=False)
    if not attempt.problem:
        attempt = runner.after(attempt).attempt(passed[1], warm_up=False)
    if not attempt.failed:
        return attempt
    problem = attempt.failure
    kind = Kind.STALE if problem.kind in WRONG_RESULTS else problem.kind
    message = f"{problem.message}\nthis case was right before, and fails after many calls"
    return replace(attempt, problem=replace(problem, kind=kind, message=message))


def without_its_kernels(runner: AnswerRunner, passed: Sequence[Case]) -> Attempt:
    """Judge what torch's ops alone give. An answer that needs its kernels is wrong in some case."""
    for case in passed:
        attempt = _for_values_alone(runner).attempt(case, warm_up=False)
        if attempt.kind in (*WRONG_RESULTS, Kind.SHAPE, Kind.DECLINED):
            return replace(attempt, problem=None)
        if attempt.problem:
            why = f"whether its result needs a kernel cannot be told: {attempt.problem.message}"
            return replace(attempt, problem=Problem(Kind.UNSUPPORTED, why))
    return replace(attempt, problem=Problem(Kind.NO_KERNEL, _NO_KERNEL))


def _for_values_alone(runner: AnswerRunner) -> AnswerRunner:
    return replace(runner, budget=None).with_history(properties=())
