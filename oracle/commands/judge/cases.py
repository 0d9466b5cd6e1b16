"""A problem's cases, at its own shapes and at others. Each is made and bounded only once."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import cycle

from oracle import machine
from oracle.cases import Domain
from oracle.cases.repeat import make_case
from oracle.cases.space import RecipeSpace
from oracle.cases.sweep import gate_recipes
from oracle.envelope.expected import Expected
from oracle.envelope.reference import graph_of
from oracle.errors import OracleError, TooLarge
from oracle.gate.runner import Runner
from oracle.model.case import Case, CostlyRecipe, Recipe

from .problem import Declaration, Workload

# Families of values, the most telling first. A problem of any size gets all of these.
FAMILIES = "normal", "positive", "large", "integers", "negative", "large_mean"
MOST_ELEMENTS = 2**24  # in all, over the cases of further families, and over those at other sizes
OTHER_CASES, LEAST_OTHER_CASES = 24, 3
LARGEST_OTHER = 2**20  # elements in the inputs of such a case, without the weights
BOUND_BYTES = 48  # that are kept for each element of an output
NEW_WEIGHTS = (
    "it is right with the weights that it was built with: look for one that it leaves out, or "
    "copies in __init__"
)


@dataclass(frozen=True)
class Plan:
    """One case. It has the problem's initial weights, unless its recipe has a family for them."""

    recipe: Recipe
    workload: Workload | None = None  # None at other sizes
    hint: str | None = None  # for a failure that shows first here


@dataclass(frozen=True)
class SharingRunner(Runner):
    """Keeps each case's bounds in `bounds`, where other answers' runners find them."""

    bounds: dict[int, Expected] = field(default_factory=dict)

    def expect(self, case: Case) -> Expected:
        if (key := id(case.arrays)) not in self.bounds:  # the bounds keep those arrays alive
            self.bounds[key] = super().expect(case)
        return self.bounds[key]


class ProblemCases:
    def __init__(self, declaration: Declaration, seed: int) -> None:
        op = declaration.op
        self._declaration, self._seed = declaration, seed
        self._domain, self._weights = Domain(op, op.subjects[0]), declaration.initial_weights
        self._made: dict[tuple[int, frozenset[str]], Case | TooLarge] = {}

    @cached_property
    def own(self) -> Sequence[Plan]:
        """The smallest workload with each family, and then each other workload with one.

        The first two share their weights, so a result that is remembered shows in the second.
        """
        first, *others = self._declaration.workloads
        families = dict.fromkeys(x for own in self._families.values() for x in own)
        further = [x for x in families if x not in FAMILIES][: self._affordable(first)]
        plans = [self._plan(first, family, n) for n, family in enumerate(FAMILIES[:2])]
        if self._weights:
            plans.append(replace(self._plan(first, FAMILIES[0], 0, True), hint=NEW_WEIGHTS))
        shapes = [(first, family) for family in (*FAMILIES[2:], *further)]
        shapes += zip(others, cycle(("normal", "integers")))
        return plans + [self._plan(*own, n, True) for n, own in enumerate(shapes, 2)]

    @cached_property
    def others(self) -> Sequence[Plan]:
        """A spread of the gate's cases. Large weights leave room for only a few."""
        plans = [*self._at_other_sizes()]
        weights = sum(x.size for x in self._weights.values())
        count = max(MOST_ELEMENTS // max(weights, self._elements(plans)), LEAST_OTHER_CASES)
        return plans[:: math.ceil(len(plans) / count) or 1]

    def require_traced(self) -> None:
        """Raise if the oracle cannot follow the reference, so that no answer is blamed."""
        with suppress(TooLarge):
            self.case(self.own[0], frozenset())

    def case(self, plan: Plan, kept_weights: frozenset[str]) -> Case:
        """A plan's case, in which `kept_weights` have their initial values. It may be too large."""
        if plan.recipe.values.keys().isdisjoint(kept_weights):
            kept_weights = frozenset()
        if (key := (id(plan), kept_weights)) not in self._made:
            try:
                self._made[key] = self._make(plan, kept_weights)
            except TooLarge as error:
                self._made[key] = error.with_traceback(None)
        if isinstance(made := self._made[key], TooLarge):
            raise made
        return made

    def _make(self, plan: Plan, kept_weights: frozenset[str]) -> Case:
        recipe, workload = plan.recipe, plan.workload or self._declaration.workloads[0]
        case, given = make_case(self._domain, recipe), workload.given(recipe.seed)
        weights = self._weights.items()
        arrays = {n: x for n, x in weights if n in kept_weights or n not in recipe.values}
        if plan.workload or all(x.shape == case.arrays[n].shape for n, x in given.items()):
            arrays |= given
        case = replace(case, arrays={**case.arrays, **arrays})
        outputs = graph_of(self._domain.op, (), case).outputs.values()
        kept = BOUND_BYTES * len(FAMILIES) * sum(math.prod(x.shape) for x in outputs)
        if kept > machine.memory() // 2:
            raise TooLarge("the bounds of its outputs would not fit in this machine's memory")
        return case

    def _plan(self, workload: Workload, family: str, number: int, of_weights: bool = False) -> Plan:
        values = {
            name: family if family in own else "normal"
            for name, own in self._families.items()
            if of_weights or name not in self._weights
        }
        dtypes = {name: own[0] for name, own in self._domain.subject.dtypes.items()}
        seed = 1000 * self._seed + number
        recipe = CostlyRecipe(workload.dims, workload.scalars, dtypes, {}, values, seed)
        return Plan(recipe, workload)

    def _at_other_sizes(self) -> Iterator[Plan]:
        own = [workload.dims for workload in self._declaration.workloads]
        with suppress(OracleError):  # the reference may take few sizes, or no others
            for recipe in gate_recipes(self._domain, self._seed, OTHER_CASES):
                values = {n: x for n, x in recipe.values.items() if n not in self._weights}
                plan = Plan(Recipe(**{**vars(recipe), "values": values}))
                if recipe.dims not in own and self._elements([plan]) <= LARGEST_OTHER:
                    yield plan

    def _affordable(self, workload: Workload) -> int:
        """How many further cases a workload may have."""
        return MOST_ELEMENTS // max(self._domain.elements(workload.dims, workload.scalars), 1)

    def _elements(self, plans: Sequence[Plan]) -> int:
        """The most that vary with the sizes, in the inputs of any of these."""
        op = self._domain.op
        varying = [name for name, x in op.arrays.items() if getattr(x, "shape").names]  # noqa: B009
        shapes = (op.shapes({**x.recipe.dims, **x.recipe.scalars}) for x in plans)
        return max((sum(math.prod(own[n]) for n in varying) for own in shapes), default=0) or 1

    @cached_property
    def _families(self) -> dict[str, list[str]]:
        return RecipeSpace(self._domain).families
