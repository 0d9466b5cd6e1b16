"""From a failed attempt to the failure that is reported."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from oracle.declare.inputs import Scalar
from oracle.envelope.compare import beside_true
from oracle.gate.attempt import Attempt
from oracle.gate.runner import Runner
from oracle.model.case import Recipe
from oracle.model.problem import Kind, Problem
from oracle.model.result import Failure

from . import errors, inputs, precision, sizes, survey
from .advice import advice_for, declaration_hints
from .experiments import Experiments, Hint
from .precision import measure_error
from .steps import first_wrong, require_resumable, starts_right, wrong_call

# Kinds of failure that a guard's own experiment has explained already.
_CAUSES = {
    Kind.UNWRITTEN: "never_written",
    Kind.NONDETERMINISTIC: "varies",
    Kind.RACE: "varies",
    Kind.INPUT_MODIFIED: "wrote_to_input",
}
_RESUMING = (
    "it passes in one call: look for state that it does not return, or holds in a wider type, "
    "and for anything that counts from the start of a call"
)
# Faults that show in any case, so that other sizes, values and layouts tell nothing of them.
_ACROSS_CALLS = Kind.AUTOTUNE_RERUN, Kind.SECOND_BACKWARD, Kind.OVERWRITTEN, Kind.OTHER_STREAM
_ONCE = (
    "it does not recur when this case is run alone in a new process: look for chance, or for "
    "damage or state that earlier cases left. A busy machine can look like a hang. The saved case "
    "may pass."
)
_TO_ACCEPT = (
    "it is still inside the envelope. To accept the loss, delete this device's lines under "
    "accuracy.{op}.{subject} in tolerances.yaml, and run `oracle tighten`"
)
_STALE = "it is right when called first, and wrong after the same buffers have held other values"


def explain(
    runner: Runner,
    found: Attempt,
    shrunk: Attempt,
    recipe: Recipe | None,
    shrink_seconds: float | None,
    pictures: bool = False,
) -> Failure:
    """Run the experiments on a shrunk case, and return the failure with its hints.

    `found` is the case that first failed, and `recipe` is that of `shrunk`. A stored case has no
    recipe, and is both.
    """
    problem = shrunk.failure
    if shrunk.case.dry:
        failure, texts = unexplained_failure(runner, shrunk), [x.text for x in advice_for(problem)]
        named = ["past_2_31"] if problem.kind == Kind.OVERFLOW else []
        return replace(failure, hints=texts, causes=named, shrink_seconds=shrink_seconds)
    if problem.kind == Kind.LESS_ACCURATE:
        hint = _TO_ACCEPT.format(op=runner.check.op.name, subject=runner.check.subject.name)
        return replace(unexplained_failure(runner, shrunk), hints=[hint])
    if shrunk.cuts:
        require_resumable(runner, shrunk)
    hints: list[Hint] = []
    if problem.kind == Kind.VALUE and _is_stale(runner, shrunk):
        problem, hints = replace(problem, kind=Kind.STALE), [Hint(_STALE, "stale")]
    elif _may_be_chance(problem, shrunk is found) and not _fails_afresh(
        runner, shrunk, warm_up=True
    ):
        hints = [Hint(_ONCE, "does_not_recur")]
    # Experiments get room for cases somewhat larger than this one, and run no long loop to its end.
    roomier = replace(runner, budget=runner.budget and max(runner.budget, 4 * shrunk.steps))
    experiments = Experiments(roomier.with_history(long_loops_left=0), shrunk, recipe)
    if not hints:
        with np.errstate(all="ignore"), experiments.in_time():
            hints.extend(_hints(experiments, found, problem))
        hints += [*map(Hint, declaration_hints(experiments.runner, shrunk)), *advice_for(problem)]
    causes = [_CAUSES.get(problem.kind), *(hint.cause for hint in hints)]
    if problem.kind == Kind.UNWRITTEN and shrunk.case.layouts.keys() & shrunk.case.arrays.keys():
        del causes[0]  # the poison may have been copied from between an input's elements
    return replace(
        unexplained_failure(runner, shrunk),
        maps=survey.maps(experiments.with_new_time(), found) if pictures else [],
        survey=survey.survey(experiments.with_new_time()) if pictures else None,
        kind=problem.kind,
        hints=[hint.text for hint in hints],
        causes=list(dict.fromkeys(filter(None, causes))),
        shrink_seconds=shrink_seconds,
        first_wrong=None if problem.kind == Kind.STALE else first_wrong(runner, shrunk),
    )


def unexplained_failure(runner: Runner, attempt: Attempt) -> Failure:
    """A failed attempt as a `Failure` with no hints, which would take more runs."""
    problem, case = attempt.failure, attempt.case
    shapes = runner.check.op.shapes({**case.full_dims, **case.scalars})
    params = runner.check.subject.params[case.tuning.params]
    unused = runner.check.op.lists.unused(case.scalars)
    arrays = {name: x for name, x in case.arrays.items() if name not in unused}
    also_wrong = [other.output for other in attempt.also_wrong if other.output]
    places = [problem.output, *also_wrong, problem.input, *case.layouts, problem.line]
    message = problem.message
    if problem.output and problem.at is not None:
        message += beside_true(attempt.expected, problem.output, problem.at)
    return Failure(
        kind=problem.kind,
        message=message,
        output=problem.output,
        dims=case.full_dims,
        arrays={n: f"{x.dtype}{list(shapes.get(n, x.shape))}" for n, x in arrays.items()},
        scalars={name: x for name, x in case.scalars.items() if name not in unused},
        layouts=dict(case.layouts),
        hints=[],
        shrink_seconds=None,
        params={name: x if isinstance(x, Scalar) else repr(x) for name, x in params.items()},
        configs={tuned.kernel: tuned.config for tuned in attempt.tuned},
        values={name: str(x[()]) for name, x in case.arrays.items() if not x.ndim},
        cuts=list(attempt.cuts),
        also_wrong=also_wrong,
        error_type=problem.error_type,
        places=list(dict.fromkeys(filter(None, places))),
    )


def _hints(experiments: Experiments, found: Attempt, problem: Problem) -> Iterator[Hint]:
    if problem.kind == Kind.VALUE and _is_untouched(experiments):
        text = f"the input {problem.output} is unchanged: it must be written in place"
        yield Hint(text, "never_written")
        return
    if problem.kind in _ACROSS_CALLS:
        return
    # A hang is too slow to repeat, and chance misleads. But an offset that wraps finds garbage.
    is_far = "far" in experiments.shrunk.case.layouts.values()
    repeats = problem.kind != Kind.HANG and (problem.kind != Kind.NONDETERMINISTIC or is_far)
    if problem.kind == Kind.CUT_DEPENDENT:  # other sizes are cut elsewhere, so they tell nothing
        yield Hint(_resuming_hint(experiments))
    elif repeats:
        yield from next(filter(None, map(list, _experiments(experiments, found, problem))), ())
    if problem.kind in (Kind.EXCEPTION, Kind.DTYPE):
        yield from inputs.some_dtypes(experiments)
    if repeats:
        yield from inputs.some_tunings(experiments)


def _experiments(
    experiments: Experiments, found: Attempt, problem: Problem
) -> Iterator[Iterator[Hint]]:
    """The explanations to try, from the most telling. The first that fits ends the search."""
    yield sizes.rows_far_apart(experiments)
    yield inputs.one_layout(experiments)
    yield sizes.vast_array(experiments)
    if problem.where is not None and problem.kind != Kind.RACE:
        yield sizes.last_tile(experiments)
    if problem.kind == Kind.VALUE:
        given, experiments = experiments.shrunk, experiments.in_widest_dtypes()
        others = list(experiments.on_other_values())
        ordinary = _with_output(problem, [experiments.run_larger(values={}), *others[:1]])
        attempts = _with_output(problem, [experiments.shrunk, given, found, *ordinary, *others])
        yield inputs.varies(experiments)
        yield errors.constant_factor(attempts, problem.output)
        yield errors.truncated_output(attempts, problem.output)
        yield precision.other_casts(attempts)
        yield _lower_precision(experiments, ordinary, attempts)
    yield inputs.some_values(experiments)
    if not problem.is_fatal and problem.kind not in (Kind.RACE, Kind.BATCH_DEPENDENT):
        yield sizes.some_sizes(experiments)  # each fatal one would cost a new worker


def _with_output(problem: Problem, attempts: list[Attempt | None]) -> list[Attempt]:
    return list(dict.fromkeys(x for x in attempts if x and problem.output in x.result))


def _lower_precision(
    experiments: Experiments, ordinary: list[Attempt], attempts: list[Attempt]
) -> Iterator[Hint]:
    """Suggest a tolerance entry, if the kernel is imprecise on ordinary values from the start.

    One that fails only on hard values has an unsteady formula, which no entry should excuse.
    """
    largest = [*ordinary, *attempts][0]  # in a tiny case, ordinary values may be hard by chance
    output = largest.problem.output if largest.problem else None
    if (
        not output
        or experiments.is_late
        or all(starts_right(experiments.runner, x) for x in attempts)
    ):
        return
    if error := measure_error(experiments, largest, output):
        yield from precision.suggest_tolerance(
            experiments.runner.check, [largest, *attempts], error
        )


def _resuming_hint(experiments: Experiments) -> str:
    if length := wrong_call(experiments.runner, experiments.shrunk):
        return (
            f"a single call with steps={length} is wrong too: look for what depends on the count, "
            "such as which of two buffers holds the last step"
        )
    return _RESUMING


def _is_stale(runner: Runner, attempt: Attempt) -> bool:
    return all(_fails_afresh(runner, attempt, warm_up) == warm_up for warm_up in (False, True))


def _may_be_chance(problem: Problem, was_seen_once: bool) -> bool:
    if problem.kind == Kind.HANG:  # which takes long to see again
        return was_seen_once
    kinds = Kind.CRASH, Kind.EXCEPTION, Kind.OUT_OF_BOUNDS
    return problem.kind in kinds and not problem.prevented


def _fails_afresh(runner: Runner, attempt: Attempt, warm_up: bool) -> bool:
    """Whether a case fails in a new process, with or without a first run on other values."""
    runner.restart_worker()
    expected = attempt.expected.before_choice or attempt.expected
    return runner.attempt(attempt.case, warm_up, expected=expected).failed


def _is_untouched(experiments: Experiments) -> bool:
    attempt = experiments.shrunk
    name = attempt.problem.output if attempt.problem else None
    if name is None or name not in experiments.runner.check.subject.writes:
        return False
    return attempt.result[name].period.tobytes() == attempt.case.arrays[name].tobytes()
