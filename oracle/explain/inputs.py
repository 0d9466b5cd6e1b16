"""Experiments that run the kernel in other layouts, dtypes and tunings, and on other values."""

from collections.abc import Iterator
from dataclasses import replace

from oracle.generate.case import Tuning
from oracle.generate.values import HUGE

from .lab import Hint, Lab

OTHER_TUNINGS = 3


def one_layout(lab: Lab) -> Iterator[Hint]:
    layouts = lab.shrunk.case.layouts
    if layouts and lab.fails(layouts={}) is False:
        names = ", ".join(layouts)
        yield Hint(f"passes with {names} contiguous: look at strides and alignment", "one_layout")


def varies(lab: Lab) -> Iterator[Hint]:
    """In a small case of a coarse type, two runs may agree by chance."""
    if any(x.problem and x.problem.kind == "nondeterministic" for x in lab.attempts):
        yield Hint("on a case near this one, its result varies from run to run", "varies")


def some_values(lab: Lab) -> Iterator[Hint]:
    if lab.recipe and lab.recipe.values and lab.fails(values={}) is False:
        roomy = lab.roomy(values={})
        if not (roomy and roomy.failed):
            families = ", ".join(f"{name}: {own}" for name, own in lab.recipe.values.items())
            text = f"passes on unit normal values, and fails on these ({families})"
            if huge := [name for name, own in lab.recipe.values.items() if own in HUGE]:
                text += (
                    f"\nif it never meets such values, give {huge[0]} a range in Array(...)"
                )
            yield Hint(text, "some_values")


def some_dtypes(lab: Lab) -> Iterator[Hint]:
    for name, dtypes in lab.trial.check.subject.dtypes.items() if lab.recipe else ():
        assert lab.recipe is not None
        fails = {own: lab.fails(dtypes={**lab.recipe.dtypes, name: own}) for own in dtypes}
        if fine := [own for own in dtypes if fails[own] is False]:
            yield Hint(f"passes with {name} as {' or '.join(fine)}", "some_dtypes")


def some_tunings(lab: Lab) -> Iterator[Hint]:
    case, sets = lab.shrunk.case, lab.trial.check.subject.params
    configs = max((tuned.choices for tuned in lab.shrunk.tuned), default=1)
    others = [Tuning(params, case.tuning.config) for params in range(len(sets))]
    others += [Tuning(case.tuning.params, config) for config in range(configs)]
    for tuning in [other for other in others if other != case.tuning][:OTHER_TUNINGS]:
        if lab.is_late:
            return
        other = lab.trial.attempt(replace(case, tuning=tuning))
        if other.problem is None:
            words = [f"{name}={value}" for name, value in sets[tuning.params].items()]
            words += [tuned.config for tuned in other.tuned]
            yield Hint(f"passes with {', '.join(words)}", "some_tunings")
            return
