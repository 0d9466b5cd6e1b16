"""A problem's cases, at its own shapes and at others. Each is bounded once for all answers."""

import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle

import numpy as np

from oracle import machine
from oracle.cases import Domain
from oracle.cases.repeat import make_case
from oracle.cases.space import RecipeSpace
from oracle.cases.sweep import gate_recipes
from oracle.declare.inputs import size_names
from oracle.envelope.cost import LARGEST_ARRAY
from oracle.envelope.expected import Expected
from oracle.envelope.reference import graph_of
from oracle.errors import OracleError, TooLarge, Undecided
from oracle.model.case import Case, FoldedRecipe, Recipe
from oracle.model.folding import FOLDED_FROM, held_values

from .problem import Declaration, Workload

# Families of values, the most telling first. A problem of any size gets all of these.
FAMILIES = "normal", "positive", "large", "integers", "negative", "large_mean"
MOST_ELEMENTS = 2**24  # in all, over the cases of further families, and over those at other sizes
OTHER_CASES, LEAST_OTHER_CASES = 24, 3
LARGEST_OTHER = 2**20  # elements in the inputs of such a case, without the weights
MOST_TRIES = 4  # for a case that settles the reference's Python
BOUND_BYTES = 96  # for each element of an output, under two precisions
NEW_WEIGHTS = (
    "it is right with the weights that it was built with: look for one that it leaves out, or "
    "whose value is written into it"
)
Bounds = dict[str | None, Expected]


@dataclass(frozen=True)
class Plan:
    """One case. It has the problem's initial weights, unless its recipe has a family for them."""

    recipe: Recipe
    workload: Workload | None = None  # None at other sizes
    hint: str | None = None  # for a failure that shows first here


class ProblemCases:
    """Keeps cases and their bounds in up to `room` bytes. Others are made again each time."""

    def __init__(self, declaration: Declaration, seed: int, room: int) -> None:
        self.op, self.seed, self._declaration = declaration.op, seed, declaration
        self._domain = Domain(self.op, self.op.subjects[0])
        self._weights, self._room = declaration.initial_weights, room
        self.steering: set[str] = set()  # inputs whose hard values could not all be used
        self._made: dict[tuple[int, frozenset[str]], Case | str] = {}  # or why it is too large
        self._bounds: dict[int, Bounds] = {}  # by the identity of a kept case's arrays
        self._last: tuple[object, Bounds] = None, {}  # the arrays of another case, and theirs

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
        if sum(self._fixed) > LARGEST_ARRAY:  # of which a longer case may read more, as of experts
            return sorted(plans, key=lambda plan: self._elements([plan]))[:LEAST_OTHER_CASES]
        count = MOST_ELEMENTS // max(sum(self._fixed), self._elements(plans))
        count = max(count, LEAST_OTHER_CASES)
        return plans[:: math.ceil(len(plans) / count) or 1]

    def require_traced(self) -> None:
        """Raise if the oracle cannot follow the reference, so that no answer is blamed."""
        with suppress(TooLarge):
            self.case(self.own[0], frozenset())

    def case(self, plan: Plan, kept_weights: frozenset[str]) -> Case:
        """A plan's case, in which `kept_weights` have their initial values. It may be too large."""
        if plan.recipe.values.keys().isdisjoint(kept_weights):
            kept_weights = frozenset()
        if (made := self._made.get(key := (id(plan), kept_weights))) is None:
            try:
                made = self._make(plan, kept_weights)
            except TooLarge as error:
                made = self._made[key] = str(error)
            else:
                if (size := self._bytes_to_keep(made)) <= self._room:
                    self._made[key], self._bounds[id(made.arrays)] = made, {}
                    self._room -= size
        if isinstance(made, str):
            raise TooLarge(made)
        return made

    def bounds_of(self, case: Case) -> Bounds:
        """Where a case's bounds are kept, by precision."""
        if id(case.arrays) in self._bounds:
            return self._bounds[id(case.arrays)]
        if self._last[0] is not case.arrays:
            self._last = case.arrays, {}
        return self._last[1]

    def weights_in(self, case: Case) -> dict[str, np.ndarray]:
        return {name: case.arrays[name] for name in self._weights}

    def weights_key(self, case: Case) -> int:
        """A number that cases share if they share their weights."""
        new = (x for name, x in self.weights_in(case).items() if x is not self._weights[name])
        return hash(tuple(zlib.crc32(held_values(x).tobytes()) for x in new))

    def _bytes_to_keep(self, case: Case) -> int:
        elements = sum(math.prod(x.shape) for x in graph_of(self.op, (), case).outputs.values())
        own = (x for name, x in case.arrays.items() if x is not self._weights.get(name))
        return sum(held_values(x).nbytes for x in own) + BOUND_BYTES * elements

    def _make(self, plan: Plan, kept_weights: frozenset[str]) -> Case:
        recipe, workload = plan.recipe, plan.workload or self._declaration.workloads[0]
        largest = LARGEST_ARRAY if plan.workload else self._largest_at_other_sizes
        case, steering = settled_case(self._domain, FoldedRecipe(**vars(recipe)), largest)
        self.steering |= steering
        given = workload.given(recipe.seed)
        weights = self._weights.items()
        arrays = {n: x for n, x in weights if n in kept_weights or n not in recipe.values}
        arrays |= {n: x for n, x in given.items() if plan.workload or self._fits_any_size(n)}
        case = replace(case, arrays={**case.arrays, **arrays})
        if 2 * self._bytes_to_keep(case) > machine.memory():
            raise TooLarge("the bounds of its outputs would not fit in this machine's memory")
        return case

    def _fits_any_size(self, name: str) -> bool:
        spec = self.op.filled.get(name)
        return spec is not None and not (size_names(spec) or spec.index_of)

    def _plan(self, workload: Workload, family: str, number: int, of_weights: bool = False) -> Plan:
        values = {
            name: family if family in own else "normal"
            for name, own in self._families.items()
            if of_weights or name not in self._weights
        }
        dtypes = {name: own[0] for name, own in self._domain.subject.dtypes.items()}
        seed = 1000 * self.seed + number
        recipe = FoldedRecipe(workload.dims, workload.scalars, dtypes, {}, values, seed)
        return Plan(recipe, workload)

    def _at_other_sizes(self) -> Iterator[Plan]:
        own = [workload.dims for workload in self._declaration.workloads]
        with suppress(OracleError):  # the reference may take few sizes, or no others
            for recipe in gate_recipes(self._domain, self.seed, OTHER_CASES):
                values = {n: x for n, x in recipe.values.items() if n not in self._weights}
                if max(self._fixed, default=0) >= FOLDED_FROM:  # which get only these families
                    values = {n: x for n, x in values.items() if x in FAMILIES}
                plan = Plan(Recipe(**{**vars(recipe), "values": values}))
                is_small = max(self._elements([plan]), self._gathered(recipe) // 4) <= LARGEST_OTHER
                if is_small and recipe.dims not in own:
                    yield plan

    def _gathered(self, recipe: Recipe) -> int:
        """The elements that its indices may gather, a row each. Even to trace it may build them."""
        shapes, filled = self.op.shapes({**recipe.dims, **recipe.scalars}), self.op.filled.items()
        indices = sum(math.prod(shapes[name]) for name, x in filled if x.index_of)
        return indices * max(math.prod(shape[1:]) for shape in shapes.values())

    @cached_property
    def _largest_at_other_sizes(self) -> int:
        """The elements of any value in the reference, whose gathers may dwarf its inputs."""
        return min(max([8 * LARGEST_OTHER, *self._fixed]), LARGEST_ARRAY)

    @cached_property
    def _fixed(self) -> list[int]:
        """The elements of each input that no size changes, such as a weight."""
        return [math.prod(x.shape({})) for x in self.op.filled.values() if not size_names(x)]

    def _affordable(self, workload: Workload) -> int:
        """How many further cases a workload may have."""
        return MOST_ELEMENTS // max(self._domain.elements(workload.dims, workload.scalars), 1)

    def _elements(self, plans: Sequence[Plan]) -> int:
        """The most that vary with the sizes, in the inputs of any of these."""
        varying = [n for n, x in self.op.arrays.items() if size_names(x)]
        shapes = (self.op.shapes({**x.recipe.dims, **x.recipe.scalars}) for x in plans)
        return max((sum(math.prod(own[n]) for n in varying) for own in shapes), default=0) or 1

    @cached_property
    def _families(self) -> dict[str, list[str]]:
        return RecipeSpace(self._domain).families


def settled_case(
    domain: Domain, recipe: Recipe, largest: int = LARGEST_ARRAY, tries: int = MOST_TRIES
) -> tuple[Case, set[str]]:
    """A case at which no tie or rounding decides what the reference's Python does.

    Where one would, the inputs behind it, such as a router's logits, get values that lie apart.
    Their names come with the case.
    """
    try:
        return make_case(domain, recipe, largest), set()
    except Undecided as error:
        if not (tries and (steering := domain.op.filled.keys() & error.inputs)):
            raise
    values = {**recipe.values, **dict.fromkeys(steering, "spaced")}
    again = replace(recipe, values=values, seed=recipe.seed + 10**6)
    case, others = settled_case(domain, again, largest, tries - 1)
    return case, steering | others
