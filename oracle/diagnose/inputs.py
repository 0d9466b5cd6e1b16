"""Experiments that run the kernel in other layouts, dtypes and tunings, and on other values."""

from collections.abc import Iterator
from dataclasses import replace

from oracle.cases.values import HUGE
from oracle.model.case import Tuning
from oracle.model.problem import Kind

from .experiments import Experiments, Hint

OTHER_TUNINGS = 3


def one_layout(experiments: Experiments) -> Iterator[Hint]:
    layouts = experiments.shrunk.case.layouts
    if layouts and experiments.fails(layouts={}) is False:
        names = ", ".join(layouts)
        yield Hint(f"passes with {names} contiguous: look at strides and alignment", "one_layout")


def varies(experiments: Experiments) -> Iterator[Hint]:
    """Give a hint if a nearby case varied between runs. This one's may have agreed by chance."""
    if any(x.kind == Kind.NONDETERMINISTIC for x in experiments.attempts):
        yield Hint("on a case near this one, its result varies from run to run", "varies")


def some_values(experiments: Experiments) -> Iterator[Hint]:
    values = experiments.recipe.values if experiments.recipe else {}
    if values and experiments.fails(values={}) is False:
        larger = experiments.run_larger(values={})
        if not (larger and larger.failed):
            families = ", ".join(f"{name}: {own}" for name, own in values.items())
            text = f"passes on unit normal values, and fails on these ({families})"
            if huge := [name for name, own in values.items() if own in HUGE]:
                text += f"\nif it never meets such values, give {huge[0]} a range in Array(...)"
            yield Hint(text, "some_values")


def some_dtypes(experiments: Experiments) -> Iterator[Hint]:
    if (recipe := experiments.recipe) is None:
        return
    for name, dtypes in experiments.runner.check.subject.dtypes.items():
        fails = {own: experiments.fails(dtypes={**recipe.dtypes, name: own}) for own in dtypes}
        if fine := [own for own in dtypes if fails[own] is False]:
            yield Hint(f"passes with {name} as {' or '.join(fine)}", "some_dtypes")


def some_tunings(experiments: Experiments) -> Iterator[Hint]:
    case, sets = experiments.shrunk.case, experiments.runner.check.subject.params
    configs = max((tuned.choices for tuned in experiments.shrunk.tuned), default=1)
    others = [Tuning(params, case.tuning.config) for params in range(len(sets))]
    others += [Tuning(case.tuning.params, config) for config in range(configs)]
    for tuning in [other for other in others if other != case.tuning][:OTHER_TUNINGS]:
        if experiments.is_late:
            return
        other = experiments.runner.attempt(replace(case, tuning=tuning))
        if other.problem is None:
            words = [f"{name}={value}" for name, value in sets[tuning.params].items()]
            words += [tuned.config for tuned in other.tuned]
            yield Hint(f"passes with {', '.join(words)}", "some_tunings")
            return
