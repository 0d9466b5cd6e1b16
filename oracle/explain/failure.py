"""From a failed attempt to the failure that is reported."""

from dataclasses import replace

from oracle.generate.case import Recipe
from oracle.judge.verdict import Failure
from oracle.trial import Attempt, Trial

from .inputs import input_hints
from .precision import precision_hints

_NARROWING = (
    "if the kernel is not meant to take this case, narrow its domain in subject(...): "
    'dims={"name": oracle.Dim(max=..., multiple_of=...)}, dtypes=[...] or supports=lambda ...'
)
_STALE = "it is right when called first, and wrong after the same buffers have held other values"


def explain(
    trial: Trial,
    found: Attempt,
    shrunk: Attempt,
    recipe: Recipe | None,
    shrink_seconds: float | None,
) -> Failure:
    """`recipe` is that of `shrunk`. A case from a file has none, and is its own shrunk case."""
    problem, case = shrunk.problem, shrunk.case
    assert problem is not None
    if problem.kind == "value" and _is_stale(trial, shrunk):
        problem, hints = replace(problem, kind="stale"), [_STALE]
    else:
        hints = []
        if problem.kind == "value":
            hints += precision_hints(trial.check.op.name, _witnesses(trial, found, shrunk, recipe))
        if recipe and not hints:
            hints += input_hints(trial, recipe, shrunk)
        if problem.kind == "exception":
            hints.append(_NARROWING)

    sizes = {**case.full_dims, **case.scalars}
    shapes = {name: list(spec.shape(sizes)) for name, spec in trial.check.op.arrays.items()}
    return Failure(
        kind=problem.kind,
        message=problem.message,
        output=problem.output,
        dims=case.full_dims,
        arrays={name: f"{array.dtype}{shapes[name]}" for name, array in case.arrays.items()},
        scalars=dict(case.scalars),
        layouts=dict(case.layouts),
        hints=hints,
        shrink_seconds=shrink_seconds,
    )


def _is_stale(trial: Trial, attempt: Attempt) -> bool:
    trial.worker.stop()  # only a new process is sure to remember nothing
    return (
        trial.attempt(attempt.case, decoy=False).problem is None
        and trial.attempt(attempt.case).failed
    )


def _witnesses(
    trial: Trial, found: Attempt, shrunk: Attempt, recipe: Recipe | None
) -> list[Attempt]:
    """The failures, and the same kernel on other values, so that a coarse fault is not excused."""
    attempts = [shrunk] if found is shrunk else [shrunk, found]
    for family in "normal", "small", "large", "large_mean", "spike":
        if recipe:
            values = dict.fromkeys(shrunk.case.arrays, family)
            attempts.append(trial.follow(replace(recipe, values=values)))
    return [attempt for attempt in attempts if attempt.result]
