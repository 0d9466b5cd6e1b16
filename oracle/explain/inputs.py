"""Experiments that run the kernel again on inputs near those that failed."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace

from oracle.generate.case import Recipe, Tuning
from oracle.trial import Attempt, Trial

NEIGHBOURS = 9
OTHER_TUNINGS = 3


def input_hints(trial: Trial, recipe: Recipe, attempt: Attempt) -> Iterator[str]:
    def passes(candidate: Recipe) -> bool:
        return trial.follow(candidate).problem is None

    kind = attempt.problem.kind if attempt.problem else None
    layouts = attempt.case.layouts
    # These are too slow to repeat, and too fickle. But an offset that wraps finds stray memory.
    if kind == "hang" or (kind == "nondeterministic" and "far" not in layouts.values()):
        return
    if recipe.layouts and layouts and passes(replace(recipe, layouts={})):
        cause = "an offset held in int32" if "far" in layouts.values() else "strides and alignment"
        yield f"passes with {', '.join(layouts)} contiguous: look at {cause}"
    elif recipe.values and passes(replace(recipe, values={})):
        families = ", ".join(f"{name}: {family}" for name, family in recipe.values.items())
        yield f"passes on unit normal values, and fails on these ({families})"
    elif attempt.problem and not attempt.problem.is_fatal:  # each of those costs a new worker
        yield from filter(None, (_by_size(trial, recipe, name) for name in recipe.dims))

    for name, dtypes in (
        trial.check.subject.dtypes.items() if kind in ("exception", "dtype") else ()
    ):
        others = [dtype for dtype in dtypes if dtype != recipe.dtypes[name]]
        fine = [d for d in others if passes(replace(recipe, dtypes={**recipe.dtypes, name: d}))]
        if fine:
            yield f"passes with {name} as {' or '.join(fine)}"


def tuning_hints(trial: Trial, attempt: Attempt) -> Iterator[str]:
    if attempt.problem and attempt.problem.kind in ("hang", "nondeterministic"):
        return
    case, sets = attempt.case, trial.check.subject.params
    configs = max((tuned.choices for tuned in attempt.tuned), default=1)
    others = [Tuning(params, case.tuning.config) for params in range(len(sets))]
    others += [Tuning(case.tuning.params, config) for config in range(configs)]
    for tuning in [other for other in others if other != case.tuning][:OTHER_TUNINGS]:
        other = trial.attempt(replace(case, tuning=tuning))
        if other.problem is None:
            params = [f"{name}={value}" for name, value in sets[tuning.params].items()]
            yield f"passes with {', '.join(params + [tuned.config for tuned in other.tuned])}"
            return


def _by_size(trial: Trial, recipe: Recipe, name: str) -> str | None:
    size = recipe.dims[name]
    sizes = trial.domain.sizes(name, recipe.scalars, size)
    place = bisect_left(sizes, size)
    if place == bisect_left(sizes, 1) and size:  # it already fails at the least size
        return None
    start = 0 if place < NEIGHBOURS else place - 2
    fails, passes = [], []
    for other in sizes[start : start + (NEIGHBOURS if place < NEIGHBOURS else 5)]:
        dims = {**recipe.dims, name: other}
        if trial.domain.admits(dims, recipe.scalars):
            attempt = trial.follow(replace(recipe, dims=dims))
            fails += [other] * attempt.failed
            passes += [other] * (attempt.problem is None)
    if not fails or not passes:
        return None
    hint = (
        f"fails at {name} = {', '.join(map(str, fails))}; passes at {', '.join(map(str, passes))}"
    )
    only_powers = all(n.bit_count() <= 1 for n in passes) and all(n.bit_count() > 1 for n in fails)
    return (
        f"{hint}: look at how padding lanes are masked" if only_powers and len(fails) > 1 else hint
    )
