"""Telling one fault from another: by how a case fails, and by what it needs in order to fail."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from oracle.declare.inputs import SPECIALS
from oracle.errors import TooLarge
from oracle.generate.case import Recipe, Tuning
from oracle.generate.values import MOSTLY
from oracle.run.messages import WRONG_RESULTS, Problem
from oracle.shrink import shrink
from oracle.trial import Attempt, Trial

_SPECIALS = {*SPECIALS, *MOSTLY}

SEEDS = 4  # that tell whether it fails on ordinary values
NEIGHBOURS = 4  # larger sizes that must fail too, for a fault to begin at a size


@dataclass(frozen=True)
class Fault:
    """`needs` is None until its case is shrunk, and for good where the symptom says it all."""

    symptom: str
    needs: frozenset[str] | None = None

    @property
    def is_open(self) -> bool:
        return self.needs is None and self.symptom.startswith("wrong")

    def is_like(self, other: "Fault") -> bool:
        if self.symptom != other.symptom or self.needs is None or other.needs is None:
            return self.symptom == other.symptom
        return self.needs <= other.needs or other.needs <= self.needs


def first_sight(problem: Problem) -> Fault:
    if problem.kind in WRONG_RESULTS:
        return Fault(f"wrong {problem.output}")
    return Fault(f"{problem.kind} {problem.origin}")


def identify(
    trial: Trial, recipe: Recipe, found: Attempt, known: Collection[Fault]
) -> tuple[Fault, Recipe, Attempt]:
    """The fault that a case shows, with its shrunk recipe and that one's attempt."""

    def shrunk_to(keeps: Callable[[Recipe], bool]) -> tuple[Fault, Recipe, Attempt]:
        small, attempt = shrink(trial, recipe, found, keeps)
        assert attempt.problem is not None
        fault = first_sight(attempt.problem)
        if fault.is_open:
            fault = replace(fault, needs=frozenset(_Experiments(trial, small).needs()))
        return fault, small, attempt

    fault, small, attempt = shrunk_to(lambda _: True)
    if not any(map(fault.is_like, known)):
        return fault, small, attempt
    # On its way down, the case may have met a known fault and left its own behind.
    traits = _Experiments(trial, recipe).traits()

    def keeps(candidate: Recipe) -> bool:
        return all(trait(_Experiments(trial, candidate)) for trait in traits)

    return (fault, small, attempt) if keeps(small) else shrunk_to(keeps)


@dataclass
class _Experiments:
    trial: Trial
    recipe: Recipe

    def traits(self) -> list[Callable[["_Experiments"], bool]]:
        """Those that this case has: it needs its layouts, its values, or only enough of a size."""
        traits = [_Experiments._needs_layouts, _Experiments._needs_values]
        traits += [partial(_Experiments._goes_on, name=name, count=2) for name in self.recipe.dims]
        return [trait for trait in traits if trait(self)]

    def needs(self) -> Iterator[str]:
        recipe, check = self.recipe, self.trial.check
        if self._needs_layouts():
            yield "a layout"
            return
        # A small error may be lost in one dtype's rounding, and plain in another's.
        choices = check.subject.dtypes.items()
        rivals = [{**recipe.dtypes, name: dtype} for name, own in choices for dtype in own] or [{}]
        ordinary, dtypes = max(
            ((sum(self._outcomes(SEEDS, values={}, dtypes=own)), own) for own in rivals),
            key=lambda pair: pair[0],
        )
        if 2 * ordinary <= SEEDS:
            # Such a case shrinks to wherever luck takes it, so its other parts tell nothing.
            is_special = not ordinary and _SPECIALS & set(recipe.values.values())
            yield "special values" if is_special else "certain values"
            return
        self.recipe = replace(recipe, values={}, dtypes=dtypes)
        yield from self._choices_needed("scalars", check.op.choices)
        yield from self._choices_needed("dtypes", check.subject.dtypes)
        yield from filter(None, map(self._sizes_needed, recipe.dims))
        if recipe.tuning != Tuning() and not self._fails(tuning=Tuning()):
            yield "a tuning"

    def _choices_needed(self, part: str, choices: Mapping[str, Sequence[Any]]) -> Iterator[str]:
        chosen = getattr(self.recipe, part)
        for name, own in choices.items():
            others = ({**chosen, name: value} for value in own if value != chosen[name])
            if not all(self._fails(**{part: other}) for other in others):
                yield f"certain {part} of {name}"

    def _needs_layouts(self) -> bool:
        return bool(self.recipe.layouts) and not self._fails(layouts={})

    def _needs_values(self) -> bool:
        return bool(self.recipe.values) and not self._fails(values={})

    def _goes_on(self, name: str, count: int) -> bool:
        """Whether it fails at the next few sizes too."""
        domain, dims, scalars = self.trial.domain, self.recipe.dims, self.recipe.scalars
        sizes = domain.sizes(name, scalars, 2 * dims[name])
        after = sizes[bisect_right(sizes, dims[name]) :][:256]
        larger = (n for n in after if domain.admits({**dims, name: n}, scalars))
        return all(self._fails(dims={**dims, name: n}) for n in islice(larger, count))

    def _sizes_needed(self, name: str) -> str | None:
        dims, goes_on = self.recipe.dims, self._goes_on(name, NEIGHBOURS)
        sizes = self.trial.domain.sizes(name, self.recipe.scalars)
        least = next((size for size in sizes if size), 0) if dims[name] else 0
        if dims[name] == least or self._fails(dims={**dims, name: least}):
            return None if goes_on else f"the least {name}"
        return f"enough {name}" if goes_on else f"certain {name}"

    def _fails(self, **changes: Any) -> bool:
        """A change that the domain rules out shows no need."""
        recipe = replace(self.recipe, **changes)
        return not self.trial.domain.admits(recipe.dims, recipe.scalars) or any(
            self._outcomes(3, **changes)
        )

    def _outcomes(self, seeds: int, **changes: Any) -> Iterator[bool]:
        for step in range(seeds):
            try:
                recipe = replace(self.recipe, seed=self.recipe.seed + step, **changes)
                yield self.trial.follow(recipe).failed
            except TooLarge:
                yield True
