"""The gate's recipes: the same on every run with the same seed, and small ones first."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import cycle, zip_longest
from typing import Any

from oracle.declare.inputs import BuiltArray
from oracle.declare.subject import COTANGENT_LAYOUTS
from oracle.dtypes import dtype_name
from oracle.errors import DeclarationError, short_path

from .case import Recipe
from .domain import Domain
from .layouts import is_unusual
from .space import TINY, Space
from .values import MOSTLY

RANDOM_CASES = 16
ROOM_FOR_LARGE = 6  # cases
RANDOM_ELEMENTS = 2**15
LARGE_ELEMENTS = (2**16, 2**18, 2**20)

# In steps of the dimension. 12 elements of bfloat16 make a row that is not a multiple of 16 bytes.
SMALL = (1, 2, 3, 3, 4, 5, 7, 8, 12, 17, 33)
HANDS = 4  # sets of small shapes. Families share them: each new shape must be traced, and compiled.
SMALL_VOLUME = 48  # the most that a small case's steps may multiply to
LONG_SUM = 512
SHORT = 8  # sizes, of a dimension such as a window's extent
STRIDED = (3, 4, 5)  # enough rows for the last to lie far away


def gate_recipes(domain: Domain, seed: int, count: int | None = None) -> list[Recipe]:
    return Sweep(domain, seed).recipes(count)


class Sweep:
    def __init__(self, domain: Domain, seed: int) -> None:
        self._plan = plan = _Plan(domain, random.Random(f"{seed} {domain.op.name}"))
        parts = plan.values(), plan.layouts(), plan.corners(), plan.edges()
        self._sweep = [recipe for part in parts for recipe in part if recipe]
        self._large = [recipe for recipe in plan.large() if recipe]
        self._sweep += self._large
        if not self._sweep and not (domain.subject.dims or domain.subject.supports):
            raise DeclarationError(
                f"{short_path(domain.op.file)}: {domain.op.name}: found no sizes that satisfy its "
                "dims and where; widen one of them"
            )

    def __len__(self) -> int:
        return len(self._sweep)

    def recipes(self, count: int | None) -> list[Recipe]:
        """All of it, or `count` recipes: spread over it, or it and then random ones."""
        plan, sweep, large = self._plan, list(self._sweep), self._large
        count = len(sweep) + RANDOM_CASES if count is None else count
        if count < len(sweep) or not sweep:
            few = [sweep[index * len(sweep) // count] for index in range(min(count, len(sweep)))]
            if count >= ROOM_FOR_LARGE and large and few[-1] not in large:
                few[-1] = large[0]  # or no case might have several tiles along every axis
            return few
        while len(sweep) < count:
            sweep.append(plan.anything() or replace(plan.rng.choice(sweep), seed=plan.seed()))
        return sweep


def example_recipes(domain: Domain, seed: int) -> list[Recipe]:
    """The op's production sizes. What an example leaves open takes its first declared choice."""
    recipes = []
    for index, example in enumerate(domain.op.examples):
        dims = {name: example[name] for name in domain.op.dims}
        scalars = {name: example.get(name, own[0]) for name, own in domain.op.choices.items()}
        choices = domain.subject.dtypes
        dtypes = {name: dtype_name(example.get(name, own[0])) for name, own in choices.items()}
        if domain.admits(dims, scalars) and all(dtypes[name] in choices[name] for name in choices):
            recipes.append(Recipe(dims, scalars, dtypes, seed=seed + index))
    return recipes


class _Plan:
    def __init__(self, domain: Domain, rng: random.Random) -> None:
        self.domain, self.rng = domain, rng
        self.space = Space(domain)
        self.families = self.space.families
        self.choices: dict[str, Sequence[Any]] = {**domain.op.choices, **domain.subject.dtypes}
        self.decks: dict[str, list[Any]] = {}

    def values(self) -> Iterator[Recipe]:
        """Each family with each dtype and scalar, in all inputs at once and in each alone."""
        hands = cycle([self._hand(self._small_steps) for _ in range(HANDS)])
        families = dict.fromkeys(family for own in self.families.values() for family in own)
        for family, hand in zip(families or ["normal"] * HANDS, hands, strict=False):
            takers = [name for name, own in self.families.items() if family in own]
            alone = [([name], base) for name, base in zip(takers, cycle(hand)) if len(takers) > 1]
            for names, base in [(takers, base) for base in hand] + alone:
                yield replace(base, values=dict.fromkeys(names, family), seed=self.seed())

    def layouts(self) -> Iterator[Recipe]:
        """Each layout in each array alone, then in all that take it."""
        hand = self._hand(lambda: self._steps(STRIDED))
        for recipe in hand[:1]:
            self.space.add_cotangents(recipe)
        bases = cycle(hand)
        for layout in COTANGENT_LAYOUTS[1:]:
            takers = [name for name, own in self.space.layouts.items() if layout in own]
            takers = [name for name in takers if self._can_differ(name, layout)]
            for names, base in zip(
                [[name] for name in takers] + [takers] * bool(takers), bases, strict=False
            ):
                yield replace(base, layouts=dict.fromkeys(names, layout), seed=self.seed())

    def corners(self) -> Iterator[Recipe | None]:
        """The short dimensions long together, with the others tiny: a window's taps multiply."""
        scalars = {name: own[0] for name, own in self.domain.op.choices.items()}
        sizes = {name: self.domain.sizes(name, scalars) for name in self.domain.op.dims}
        short = {name: own for name, own in sizes.items() if 3 < len(own) <= SHORT}
        for back in 2 * [3, 2, 1] if len(short) > 1 else ():
            yield self._recipe(self._steps(TINY), {name: own[-back] for name, own in short.items()})

    def edges(self) -> Iterator[Recipe | None]:
        """Each dimension's edges with the others tiny, in order of size."""
        sweeps = [self._edges_of(name) for name in self.domain.op.dims]
        return (recipe for recipes in zip_longest(*sweeps) for recipe in recipes)

    def large(self) -> Iterator[Recipe | None]:
        """All dimensions long together, for a kernel that handles only so many tiles."""
        last = None
        for elements in LARGE_ELEMENTS:
            fitting = None
            for power in range(8, 56):
                recipe = self._recipe(dict.fromkeys(self.domain.op.dims, int(1.3**power)))
                if recipe and self.domain.elements(recipe.dims, recipe.scalars) > elements:
                    break
                fitting = recipe or fitting
            if not (self.domain.op.builder and fitting and fitting.dims == last):
                yield fitting
            last = fitting.dims if fitting else None

    def anything(self) -> Recipe | None:
        values = {name: self.rng.choice(own) for name, own in self.families.items()}
        allowed = self.space.layouts.items()
        layouts = {n: self.rng.choice(own) for n, own in allowed if self.rng.random() < 0.3}
        steps = {name: int(2 ** self.rng.uniform(0, 10)) for name in self.domain.op.dims}
        for _ in range(8):
            recipe = self._recipe(steps, values=values, layouts=layouts)
            if recipe and self.domain.elements(recipe.dims, recipe.scalars) <= RANDOM_ELEMENTS:
                return recipe
            steps = {name: step // 2 + 1 for name, step in steps.items()}
        return None

    def seed(self) -> int:
        return self.rng.getrandbits(32)

    def _can_differ(self, name: str, layout: str) -> bool:
        """A built case may hold dozens of arrays whose rank leaves a layout nothing to change."""
        spec = self.domain.op.arrays.get(name)
        return not isinstance(spec, BuiltArray) or is_unusual(layout, (4,) * spec.ndim)

    def _is_row(self, dim: str) -> bool:
        """Whether it may be the last axis of an array that has specials."""
        shapes = (spec.shape.axes for spec in self.domain.op.filled.values() if spec.specials)
        return any(not axes or dim in axes[-1].names for axes in shapes)

    def _edges_of(self, name: str) -> Iterator[Recipe | None]:
        choices = self.domain.op.choices.items()
        settings = [{key: value} for key, own in choices for value in own] or [{}]
        first = {key: own[0] for key, own in choices}
        sizes = {size for extra in settings for size in self.domain.edges(name, first | extra)}
        longest = [size for size in sorted(sizes) if LONG_SUM <= size <= 8 * LONG_SUM + 1]
        longest = longest[::3] or sorted(sizes)[-1:]
        for size in sorted(sizes):
            common = [f for own in self.families.values() for f in own if f != "zero"] or ["normal"]
            families = [self._deal("family", list(dict.fromkeys(common)))]
            # One element in a tile of its own is where a term gets lost; small integers show it.
            past_a_tile = size > 32 and (size - 1).bit_count() == 1
            families += ["integers"] * past_a_tile
            # A running maximum is still -inf after a first tile that holds nothing else.
            families += [f for f in MOSTLY if f in common and past_a_tile and self._is_row(name)]
            # A narrow accumulator drifts where many small terms of one sign are added to it.
            # And a trend shows how the statistics of several tiles are merged.
            families += ["positive", "trend"] * (size in longest)
            # With no array to fill, more than one family would only repeat the size.
            for family in families if self.families else families[:1]:
                values = {n: family for n, own in self.families.items() if family in own}
                yield self._recipe(self._steps(TINY), {name: size}, values=values)

    def _hand(self, steps: Callable[[], Mapping[str, int]]) -> list[Recipe]:
        """A few recipes that between them take every dtype and scalar."""
        self.decks.clear()
        recipes = (self._recipe(steps()) for _ in range(max([3, *map(len, self.choices.values())])))
        return [recipe for recipe in recipes if recipe]

    def _steps(self, choices: Sequence[int]) -> dict[str, int]:
        return {name: self.rng.choice(choices) for name in self.domain.op.dims}

    def _small_steps(self) -> dict[str, int]:
        steps = self._steps(SMALL)
        while math.prod(steps.values()) > SMALL_VOLUME:
            name = self.rng.choice(list(steps))
            steps[name] = min(steps[name], self.rng.choice(TINY))
        return steps

    def _deal(self, name: str, choices: Sequence[Any]) -> Any:
        """From a shuffled deck, so that every choice comes up before any comes twice."""
        if not self.decks.get(name):
            self.decks[name] = self.rng.sample(list(choices), len(choices))
        return self.decks[name].pop()

    def _recipe(
        self, steps: Mapping[str, int], fixed: Mapping[str, int] = {}, **rest: Any
    ) -> Recipe | None:
        """One with the `fixed` sizes, and others about `steps` long, if the domain has one."""
        op = self.domain.op
        chosen = {name: self._deal(f"input {name}", own) for name, own in self.choices.items()}
        dtypes = {name: chosen[name] for name in self.domain.subject.dtypes}

        def wish(scalars: Mapping[str, Any]) -> dict[str, int]:
            return {n: self.space.size(n, scalars, steps[n]) for n in op.dims} | dict(fixed)

        found = self.space.near(self.rng, chosen, wish, fixed)
        return Recipe(*found, dtypes, seed=self.seed(), **rest) if found else None
