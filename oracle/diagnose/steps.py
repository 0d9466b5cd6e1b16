"""Experiments that run a stepper on the same inputs for fewer steps."""

import time
from dataclasses import replace
from itertools import pairwise

from oracle import deadline
from oracle.envelope.compare import first_miss
from oracle.envelope.evaluate import exact_values
from oracle.envelope.reference import graph_of
from oracle.errors import DeclarationError
from oracle.gate.attempt import Attempt
from oracle.gate.properties.base import differences
from oracle.gate.runner import Runner
from oracle.gate.stepping import (
    Results,
    admits_steps,
    check_results,
    describe_cuts,
    in_calls,
    judged_part,
    run_in_calls,
    steps_of,
    window,
)
from oracle.model.case import Case, Sample
from oracle.model.problem import Kind, Problem, WrongOutput
from oracle.model.result import FirstWrong

SEARCH_SECONDS = 30.0
ONE_BY_ONE = 8  # a fault may fade again, so the first few counts are all tried
SHORT = 32  # steps, which are cheap to unroll

_KINDS = (Kind.VALUE, Kind.CUT_DEPENDENT, Kind.UNWRITTEN, Kind.STRAY_READ)


def first_wrong(runner: Runner, attempt: Attempt) -> FirstWrong | None:
    """Search for the first step after which a stepper is wrong."""
    op, case, problem = runner.check.op, attempt.case, attempt.failure
    steps, output = steps_of(op, case), problem.output or ""
    if not steps or problem.kind not in _KINDS or output.startswith("grad:"):
        return None
    counts = [n for n in range(1, steps) if _can_stop_at(runner, attempt, n)] + [steps]
    right, bad = -1, len(counts) - 1  # places in `counts`
    fields = at_the_end = [output]
    with deadline.until(time.monotonic() + SEARCH_SECONDS):
        fields = at_the_end = _wrong_after(runner, attempt, steps) or fields
        while bad - right > 1:
            # Short runs are cheap, so the counts double before they are bisected.
            place = right + 1 if right < ONE_BY_ONE else min(2 * right, (right + bad) // 2)
            if (found := _wrong_after(runner, attempt, counts[place])) is None:
                break
            right, bad, fields = (right, place, found) if found else (place, bad, fields)
    later = [name for name in at_the_end if name not in fields]
    return FirstWrong(counts[bad], steps, counts[right] if right >= 0 else 0, fields, later)


def wrong_call(runner: Runner, attempt: Attempt) -> int | None:
    """The length of a call that is wrong even when run alone, as if buffers swap each step."""
    edges = [0, *attempt.cuts, steps_of(runner.check.op, attempt.case)]
    lengths = sorted({stop - start for start, stop in pairwise(edges)})
    return next((n for n in lengths if _wrong_after(runner, _uncut(attempt), n)), None)


def starts_right(runner: Runner, attempt: Attempt) -> bool:
    """Whether a run is right after one step, as a kernel that is merely coarser would not be."""
    if steps_of(runner.check.op, attempt.case) < 2 or not admits_steps(
        runner.domain, attempt.case, 1
    ):
        return False
    if attempt.problem and (attempt.problem.output or "").startswith("grad:"):
        return False
    return _wrong_after(runner, _uncut(attempt), 1) == []


def require_resumable(runner: Runner, attempt: Attempt) -> None:
    """Raise if cutting the run changes the reference's own results: no kernel is to blame."""
    op, case, cuts = runner.check.op, attempt.case, attempt.cuts
    if steps_of(op, case) > SHORT:
        pairs = (n for n in range(SHORT // 2, 0, -1) if admits_steps(runner.domain, case, 2 * n))
        if not (half := next((n for n in pairs if admits_steps(runner.domain, case, n)), 0)):
            return
        case, cuts = window(op, case, 0, 2 * half), (half,)

    def reference(part: Case) -> Results:
        check_results(op, part, graph := graph_of(op, (), part))
        return {name: Sample(x) for name, x in exact_values(graph, part.arrays).items()}

    whole, joined = (in_calls(op, case, own, reference) for own in ((), cuts))
    assert not isinstance(whole, Problem) and not isinstance(joined, Problem)
    expected = runner.expect(case)
    for name, _ in differences(judged_part(expected, joined), whole, "one call"):
        if first_miss(expected, judged_part(expected, {**whole, name: joined[name]})):
            raise DeclarationError(
                f"{op.name}: the reference's own {name} changes {describe_cuts(op, case, cuts)}. "
                "All that one step hands to the next, the time too, must be an input and a "
                "result of one name; an input with one entry a step belongs in per_step=[...]."
            )


def _uncut(attempt: Attempt) -> Attempt:
    return replace(attempt, problem=Problem(Kind.VALUE, ""))


def _can_stop_at(runner: Runner, attempt: Attempt, steps: int) -> bool:
    start = max((cut for cut in attempt.cuts if cut < steps), default=0)
    return all(admits_steps(runner.domain, attempt.case, n) for n in {steps, steps - start})


def _wrong_after(runner: Runner, attempt: Attempt, steps: int) -> list[str] | None:
    """The fields that are wrong in the way that the attempt's are. None if that cannot be told."""
    case, cuts = window(runner.check.op, attempt.case, 0, steps), attempt.cuts
    cuts = tuple(cut for cut in cuts if cut < steps)
    if attempt.cuts and not cuts:
        return _wrong_after(runner, _uncut(attempt), steps)
    is_same_run = steps == steps_of(runner.check.op, attempt.case)
    if is_same_run and attempt.failure.kind == Kind.VALUE:
        result: Results | Problem = attempt.result
    else:
        result = run_in_calls(runner.check, runner.worker, runner.timeout, attempt.case, case, cuts)
    if isinstance(result, Problem):
        return [result.output] if result.kind in _KINDS and result.output else None
    if attempt.failure.kind == Kind.CUT_DEPENDENT and runner.check.subject.deterministic:
        whole = run_in_calls(runner.check, runner.worker, runner.timeout, attempt.case, case, ())
        if isinstance(whole, Problem):
            return None
        return [name for name, _ in differences(result, whole, "one call")]
    expected = (attempt.expected if is_same_run else runner.expect(case)).following(result)
    if isinstance(expected, WrongOutput):
        return [expected.output]
    fields = [name for name in judged_part(expected, result) if not name.startswith("grad:")]
    return [name for name in fields if first_miss(expected, {name: result[name]})]
