"""From a failed attempt to the failure that is reported."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from oracle.declare.inputs import Scalar
from oracle.generate.case import Recipe
from oracle.judge.failure import Failure
from oracle.run.messages import Problem
from oracle.trial import Attempt, Trial

from . import errors, inputs, precision, sizes, survey
from .declaration import declaration_hints
from .lab import Hint, Lab
from .steps import first_wrong, require_resumable, starts_right, wrong_call

# Kinds of failure that a guard's own experiment has explained already.
_CAUSES = {
    "unwritten": "never_written",
    "nondeterministic": "varies",
    "race": "varies",
    "input_modified": "wrote_to_input",
}
_NARROWING = (
    "if the kernel is not meant to take this case, narrow its domain in subject(...): "
    'dims={"name": oracle.Dim(max=..., multiple_of=...)}, dtypes=[...] or supports=lambda ...'
)
_REQUIRING = 'if the module is optional, declare it in subject(...): requires=["name"]'
_RESUMING = (
    "it passes in one call: look for state that it does not return, or holds in a wider type, "
    "and for anything that counts from the start of a call"
)
_REGROUPING = (
    "its values are right in this batch: look for a tile size, a split or a shift that is chosen "
    "from the whole batch, and for a path that depends on where a row starts"
)
# No narrower domain would mend these.
_SLIPS = re.compile(r"Shader '.*' parsing error|NameError|AttributeError: module")
_STALE = "it is right when called first, and wrong after the same buffers have held other values"


def explain(
    trial: Trial,
    found: Attempt,
    shrunk: Attempt,
    recipe: Recipe | None,
    shrink_seconds: float | None,
    pictures: bool = False,
) -> Failure:
    """`recipe` is that of `shrunk`. A case from a file has none, and is its own shrunk case."""
    problem = shrunk.problem
    assert problem is not None
    if shrunk.cuts:
        require_resumable(trial, shrunk)
    is_stale = problem.kind == "value" and _is_stale(trial, shrunk)
    lab = Lab(trial.hurried(4 * shrunk.steps), shrunk, recipe)
    if is_stale:
        problem, hints = replace(problem, kind="stale"), [Hint(_STALE, "stale")]
    else:
        with np.errstate(all="ignore"):
            hints = list(_hints(lab, found, problem))
    causes = [_CAUSES.get(problem.kind), *(hint.cause for hint in hints)]
    if problem.kind == "unwritten" and shrunk.case.layouts.keys() & shrunk.case.arrays.keys():
        del causes[0]  # the poison may have been copied from between an input's elements
    return replace(
        as_seen(trial, shrunk),
        maps=survey.maps(lab.afresh(), found) if pictures else [],
        survey=survey.survey(lab.afresh()) if pictures else None,
        kind=problem.kind,
        hints=[hint.text for hint in hints],
        causes=list(dict.fromkeys(filter(None, causes))),
        shrink_seconds=shrink_seconds,
        first_wrong=None if problem.kind == "stale" else first_wrong(trial, shrunk),
    )


def as_seen(trial: Trial, attempt: Attempt) -> Failure:
    """With no hints, which take more runs."""
    problem, case = attempt.problem, attempt.case
    assert problem is not None
    shapes = trial.check.op.shapes({**case.full_dims, **case.scalars})
    params = trial.check.subject.params[case.tuning.params]
    return Failure(
        kind=problem.kind,
        message=problem.message,
        output=problem.output,
        dims=case.full_dims,
        arrays={n: f"{x.dtype}{list(shapes.get(n, x.shape))}" for n, x in case.arrays.items()},
        scalars=dict(case.scalars),
        layouts=dict(case.layouts),
        hints=[],
        shrink_seconds=None,
        params={name: x if isinstance(x, Scalar) else repr(x) for name, x in params.items()},
        configs={tuned.kernel: tuned.config for tuned in attempt.tuned},
        values={name: str(x[()]) for name, x in case.arrays.items() if not x.ndim},
        cuts=list(attempt.cuts),
    )


def _hints(lab: Lab, found: Attempt, problem: Problem) -> Iterator[Hint]:
    if problem.kind == "value" and _is_untouched(lab):
        text = f"the input {problem.output} is unchanged: it must be written in place"
        yield Hint(text, "never_written")
        return
    # A hang is too slow to repeat, and chance too fickle. But an offset that wraps finds garbage.
    is_far = "far" in lab.shrunk.case.layouts.values()
    repeats = problem.kind != "hang" and (problem.kind != "nondeterministic" or is_far)
    if problem.kind == "cut_dependent":  # other sizes are cut elsewhere, so they tell nothing
        yield Hint(_resuming_hint(lab))
    elif repeats:
        yield from next(filter(None, map(list, _experiments(lab, found, problem))), ())
    if problem.kind in ("exception", "dtype"):
        yield from inputs.some_dtypes(lab)
    if problem.kind == "batch_dependent":
        yield Hint(_REGROUPING)
    if repeats:
        yield from inputs.some_tunings(lab)
    yield from map(Hint, declaration_hints(lab.trial, lab.shrunk))
    if problem.kind == "exception" and not _SLIPS.search(problem.message):
        yield Hint(_REQUIRING if "ModuleNotFoundError" in problem.message else _NARROWING)


def _experiments(lab: Lab, found: Attempt, problem: Problem) -> Iterator[Iterator[Hint]]:
    """From the most telling. The first that finds anything ends the search."""
    yield inputs.one_layout(lab)
    yield sizes.past_2_to_the_31(lab)
    if problem.where is not None and problem.kind != "race":
        yield sizes.last_tile(lab)
    if problem.kind == "value":
        given, lab = lab.shrunk, lab.widest()
        others = list(lab.on_other_values())
        ordinary = [x for x in (lab.roomy(values={}), *others[:1]) if x and x.result]
        witnesses = [x for x in (lab.shrunk, given, found, *ordinary, *others) if x and x.result]
        witnesses = list(dict.fromkeys(witnesses))
        yield inputs.varies(lab)
        yield errors.constant_factor(witnesses, problem.output)
        yield errors.truncated_output(witnesses, problem.output)
        yield precision.other_casts(witnesses)
        if _may_be_coarse(lab, ordinary, witnesses):
            yield precision.coarser(lab.trial.check, witnesses)
    yield inputs.some_values(lab)
    if not problem.is_fatal and problem.kind not in ("race", "batch_dependent"):
        yield sizes.some_sizes(lab)  # each fatal one would cost a new worker


def _may_be_coarse(lab: Lab, ordinary: list[Attempt], witnesses: list[Attempt]) -> bool:
    """A kernel that is merely coarser is so on ordinary values too, and from the first step.

    One that fails only on hard values has an unsteady formula, which no entry should excuse.
    """
    largest = [*ordinary, *witnesses][0]  # in a tiny case, ordinary values may be hard by chance
    output = largest.problem.output if largest.problem else None
    if not output or lab.is_late or all(starts_right(lab.trial, x) for x in witnesses):
        return False
    return not errors.is_smooth(lab, largest, output)


def _resuming_hint(lab: Lab) -> str:
    if length := wrong_call(lab.trial, lab.shrunk):
        return (
            f"a single call with steps={length} is wrong too: look for what depends on the count, "
            "such as which of two buffers holds the last step"
        )
    return _RESUMING


def _is_stale(trial: Trial, attempt: Attempt) -> bool:
    for decoy in False, True:
        trial.start_afresh()
        if trial.attempt(attempt.case, decoy).failed != decoy:
            return False
    return True


def _is_untouched(lab: Lab) -> bool:
    attempt = lab.shrunk
    name = attempt.problem.output if attempt.problem else None
    if name is None or name not in lab.trial.check.subject.writes:
        return False
    return attempt.result[name].period.tobytes() == attempt.case.arrays[name].tobytes()
