"""From a failed attempt to the failure that is reported."""

import re
from dataclasses import replace

from oracle.declare.inputs import Scalar
from oracle.generate.case import Recipe
from oracle.judge.verdict import Failure
from oracle.trial import Attempt, Trial

from .declaration import declaration_hints
from .inputs import input_hints, tuning_hints
from .precision import precision_hints
from .steps import first_wrong, require_resumable, starts_right, wrong_call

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
_UNPARSED = re.compile(r"Shader '.*' parsing error")  # which no narrower domain would mend
_STALE = "it is right when called first, and wrong after the same buffers have held other values"


def explain(
    trial: Trial,
    found: Attempt,
    shrunk: Attempt,
    recipe: Recipe | None,
    shrink_seconds: float | None,
) -> Failure:
    """`recipe` is that of `shrunk`. A case from a file has none, and is its own shrunk case."""
    problem = shrunk.problem
    assert problem is not None
    if shrunk.cuts:
        require_resumable(trial, shrunk)
    if problem.kind == "value" and _is_stale(trial, shrunk):
        problem, hints = replace(problem, kind="stale"), [_STALE]
    elif problem.kind == "cut_dependent":  # other sizes are cut elsewhere, so they tell nothing
        hints = [_resuming_hint(trial, shrunk), *tuning_hints(trial, shrunk)]
    elif problem.kind == "value" and _is_untouched(trial, shrunk):
        hints = [f"the input {problem.output} is unchanged: it must be written in place"]
    else:
        hints = []
        if problem.kind == "value":
            others = _on_other_values(trial, shrunk, recipe) if recipe else []
            witnesses = [attempt for attempt in (shrunk, found, *others) if attempt.result]
            always = all(a.failed for a in others[:1]) and not all(
                starts_right(trial, attempt) for attempt in witnesses
            )
            hints += precision_hints(trial.check.op.name, witnesses, always)
        if recipe and not hints:
            hints += input_hints(trial, recipe, shrunk)
        hints += [_REGROUPING] * (problem.kind == "batch_dependent")
        hints += tuning_hints(trial, shrunk)
        hints += declaration_hints(trial, shrunk)
        if problem.kind == "exception" and not _UNPARSED.search(problem.message):
            hints.append(_REQUIRING if "ModuleNotFoundError" in problem.message else _NARROWING)

    return replace(
        as_seen(trial, shrunk),
        kind=problem.kind,
        hints=hints,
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


def _resuming_hint(trial: Trial, attempt: Attempt) -> str:
    if length := wrong_call(trial, attempt):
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


def _is_untouched(trial: Trial, attempt: Attempt) -> bool:
    name = attempt.problem.output if attempt.problem else None
    if name is None or name not in trial.check.subject.writes:
        return False
    return attempt.result[name].period.tobytes() == attempt.case.arrays[name].tobytes()


def _on_other_values(trial: Trial, shrunk: Attempt, recipe: Recipe) -> list[Attempt]:
    """The kernel at the same shapes, on normal values first."""
    if not trial.check.op.filled:  # it has no families of values
        return []
    return [
        trial.follow(replace(recipe, values=dict.fromkeys(shrunk.case.arrays, family)))
        for family in ("normal", "small", "large", "large_mean", "spike")
    ]
