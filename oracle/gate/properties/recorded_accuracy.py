"""A subject is as accurate as `oracle tighten` has recorded, on the cases that it measures."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

from oracle.cases import Domain
from oracle.cases.accuracy import accuracy_recipes
from oracle.cases.fill import fill_inputs
from oracle.declare.targets import Check
from oracle.declare.tolerances import Policy
from oracle.envelope.accuracy import error_sizes
from oracle.envelope.expected import leading_dtype
from oracle.model.case import Case, Recipe
from oracle.model.error_size import MEASURES, Limits, Measured
from oracle.model.problem import Kind, Problem
from oracle.worker.messages import Ready

from .base import Property, RightRun, SecondWorker


@dataclass(frozen=True)
class RecordedAccuracy(Property):
    """It knows those cases by their values, so that a saved one fails again."""

    rank = 200

    check: Check
    device: str = ""
    records: Mapping[str, Limits] = field(default_factory=dict)  # of the whole op, by subject
    met: frozenset[Measured] = frozenset()

    @classmethod
    def of(cls, check: Check, second_worker: SecondWorker | None) -> list[Self]:
        return [] if check.is_trusted else [cls(check)]

    def loaded(self, ready: Ready, policy: Policy) -> Self:
        return replace(self, device=ready.kind, records=policy.accuracy)

    @property
    def limits(self) -> Limits:
        own = self.records.get(self.check.subject.name, {})
        return {place: limit for place, limit in own.items() if place.device == self.device}

    def test(self, run: RightRun) -> tuple[Self, Problem | None]:
        limits = self.limits
        if not (limits and (family := _family_of(self.check, run.case))):
            return self, None
        dtype, met, problems = leading_dtype(run.case.arrays), set(self.met), []
        for output, found in error_sizes(run.expected, run.outcome.results[-1]).items():
            met.add(place := Measured(self.device, dtype, output, family))
            for words, figure, limit in zip(MEASURES, found, limits.get(place, ()), strict=False):
                if figure > limit:
                    kind = run.expected.graph.outputs[output].dtype
                    message = (
                        f"on the {family} cases, {output}'s {words} is {figure:.3g} steps of "
                        f"{kind}, and its recorded limit is {limit:g}"
                    )
                    problems.append(Problem(Kind.LESS_ACCURATE, message, output))
        return replace(self, met=frozenset(met)), next(iter(problems), None)

    def held(self) -> Iterator[str]:
        if self.limits and self.met >= self.limits.keys():
            yield f"it is as accurate as recorded for {self.device}"

    def unchecked(self) -> Iterator[str]:
        limits = self.limits
        if self.records and not limits:
            yield f"its accuracy, which `oracle tighten` has not recorded for {self.device}"
        if unmet := limits.keys() - self.met:
            yield f"{len(unmet)} of its {len(limits)} limits on accuracy, whose cases did not run"
        if lacking := sorted({f"{x.output} in {x.dtype}" for x in self.met - limits.keys()}):
            yield f"the accuracy of {', '.join(lacking)}, which `oracle tighten` has not recorded"


def _family_of(check: Check, case: Case) -> str | None:
    """The family of the case for accuracy that this one is, if it is any."""
    for family, recipe in _recipes(Domain(check.op, check.subject)):
        if recipe.dims == case.full_dims and recipe.scalars.items() <= case.scalars.items():
            arrays = fill_inputs(check.op, recipe).arrays.items()
            if all(x.tobytes() == case.arrays[name].tobytes() for name, x in arrays):
                return family
    return None


@lru_cache(maxsize=8)
def _recipes(domain: Domain) -> list[tuple[str, Recipe]]:
    return [*accuracy_recipes(domain)]
