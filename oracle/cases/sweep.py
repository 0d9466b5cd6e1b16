"""The gate's recipes: the same on every run with the same seed, and small ones first."""

import math
import random
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, cycle, product, zip_longest
from typing import Any

from oracle.declare.inputs import BuiltArray
from oracle.errors import DeclarationError, short_path
from oracle.model.case import Longest, Recipe, Tuning
from oracle.model.dtypes import dtype_name
from oracle.model.memory import COTANGENT_LAYOUTS, is_unusual

from . import SWEEP_LIMIT, Domain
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
LEAST_TILE = 16
# Hard values that still show an element read from the wrong place.
DISTINCT = "normal", "large", "integers", "small", "spike", "wide", "ties", "zero_runs"


def gate_recipes(domain: Domain, seed: int, count: int | None = None) -> list[Recipe]:
    return Sweep(domain, seed).recipes(count)


class Sweep:
    def __init__(self, domain: Domain, seed: int) -> None:
        self._plan = plan = _Plan(domain, random.Random(f"{seed} {domain.op.name}"))
        parts = plan.values(), plan.layouts(), plan.corners(), plan.edges(), plan.long_layouts()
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
        """All of it, or `count` recipes: a short run, or it and then random ones."""
        plan, sweep = self._plan, list(self._sweep)
        count = len(sweep) + RANDOM_CASES if count is None else count
        if count < len(sweep) or not sweep:
            return self._short_run(count) if sweep else []
        while len(sweep) < count:
            sweep.append(plan.anything() or replace(plan.rng.choice(sweep), seed=plan.seed()))
        return sweep

    def tile_edges(
        self,
        tiles: Mapping[Tuning, Collection[int]],
        yet_to_meet: Callable[[str, int, list[Tuning]], list[Tuning]],
    ) -> list[tuple[Recipe, list[Tuning]]]:
        """Recipes at the edges of these tiles along each dimension, each with its tunings.

        `yet_to_meet` keeps those tunings that still need a case with a size along a dimension.
        """
        plan, found = self._plan, defaultdict[tuple[int, str], list[Tuning]](list)
        for (tuning, own), name in product(tiles.items(), plan.domain.op.dims):
            for size in plan.sizes_around(name, own):
                found[size, name].append(tuning)
        edges = []
        for size, name in sorted(found):
            tunings = yet_to_meet(name, size, found[size, name])
            if tunings and (recipe := plan.long_along(name, size)):
                edges.append((recipe, tunings))
        return edges

    def _short_run(self, count: int) -> list[Recipe]:
        """Each layout, dtype and scalar and a large size, and then a spread of the sweep."""
        plan, sweep = self._plan, self._sweep
        chosen = plan.one_of_each() or sweep[:1]
        for recipe in sweep:  # `where` may have kept a scalar out
            if _choices_in(recipe) - {choice for own in chosen for choice in _choices_in(own)}:
                chosen.append(recipe)
        if count >= ROOM_FOR_LARGE:
            # First all dimensions together, or no case might have several tiles along every axis.
            large = [*self._large[:1], *map(plan.longest, plan.long_dims())]
            longest = [Longest(**vars(recipe)) for recipe in large if recipe]
            chosen = chosen[: count - 1] + longest[: max(1, (count - len(chosen)) // 3)]
        rest, left = [recipe for recipe in sweep if not recipe.layouts], max(count - len(chosen), 0)
        rest = rest if len(rest) >= left else sweep
        return chosen[:count] + [rest[(2 * n + 1) * len(rest) // (2 * left)] for n in range(left)]


def halved(domain: Domain, recipe: Recipe, name: str) -> Recipe | None:
    """With one dimension just over half as long, if the domain admits a size there."""
    size = recipe.dims.get(name, 0)
    sizes = domain.sizes(name, recipe.scalars, size) if size > 2 * LEAST_TILE else ()
    start = bisect_left(sizes, size // 2 + 1)
    for shorter in chain(sizes[start : start + 1], sizes[:start][::-1][:256]):
        dims = {**recipe.dims, name: shorter}
        if LEAST_TILE < shorter < size and domain.admits(dims, recipe.scalars):
            return replace(recipe, dims=dims)
    return None


def _choices_in(recipe: Recipe) -> set[tuple[str, str]]:
    return {(name, repr(x)) for name, x in {**recipe.scalars, **recipe.dtypes}.items()}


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
        self._first = {name: own[0] for name, own in domain.op.choices.items()}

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
        for layouts in self._unusual_layouts():
            alone = [{name: layout} for name, layout in layouts.items()]
            for own, base in zip([*alone, layouts], bases, strict=False):
                yield replace(base, layouts=own, seed=self.seed())

    def long_layouts(self) -> Iterator[Recipe]:
        """Each layout with each dimension long, since a stride also moves from tile to tile."""
        for name, layouts in product(self.long_dims(), self._unusual_layouts()):
            if recipe := self.longest(name):
                yield replace(Longest(**vars(recipe)), layouts=layouts)

    def one_of_each(self) -> list[Recipe]:
        """As few small recipes as take every layout, dtype and scalar between them."""
        layouts = [{}, *self._unusual_layouts()]
        self.decks.clear()
        recipes = (
            self._recipe(self._steps(STRIDED), layouts=own, values=self._all(family))
            for _, own, family in zip(
                range(max(map(len, [layouts, *self.choices.values()]))),
                cycle(layouts),
                cycle(DISTINCT),
            )
        )
        return [recipe for recipe in recipes if recipe]

    def long_dims(self) -> list[str]:
        """Those that may span several tiles."""
        sizes = {name: self.domain.sizes(name, self._first) for name in self.domain.op.dims}
        return [name for name, own in sizes.items() if own and own[-1] > LEAST_TILE]

    def longest(self, name: str) -> Recipe | None:
        """With one dimension as long as the sweep goes, and no whole number of tiles if it can."""
        sizes = self.domain.sizes(name, self._first)
        sizes = sizes[: max(bisect_left(sizes, SWEEP_LIMIT + 2), 1)]
        is_whole = isinstance(sizes, range) and len(sizes) > 2 and not sizes[-1] // sizes.step % 2
        for size in sizes[-2 if is_whole else -1], *self.domain.edges(name, self._first)[::-1]:
            if size <= sizes[-1] and (recipe := self.long_along(name, size)):
                return recipe
        return None

    def long_along(self, name: str, size: int) -> Recipe | None:
        """With a few indices along the others, and values that show one lost or misplaced term."""
        values = self._all("integers" if size > LONG_SUM else "normal")
        return self._recipe(self._steps(STRIDED[:1]), {name: size}, values=values)

    def sizes_around(self, name: str, tiles: Collection[int]) -> set[int]:
        """For each tile: half of one, one with both its neighbours, and two with one more."""
        sizes = self.domain.sizes(name, self._first, 2 * max(tiles, default=0))
        places = {
            bisect_left(sizes, edge) + step
            for tile in tiles
            for edge, step in [
                (tile // 2, 0),
                (tile, -1),
                (tile, 0),
                (tile + 1, 0),
                (2 * tile, 0),
                (2 * tile + 1, 0),
            ]
        }
        return {sizes[place] for place in places if 0 <= place < len(sizes)}

    def corners(self) -> Iterator[Recipe | None]:
        """The short dimensions long together, with the others tiny: a window's taps multiply."""
        sizes = {name: self.domain.sizes(name, self._first) for name in self.domain.op.dims}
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

    def _all(self, family: str) -> dict[str, str]:
        """The family, for each input that has it."""
        return {name: family for name, own in self.families.items() if family in own}

    def _unusual_layouts(self) -> list[dict[str, str]]:
        """Each layout, for all the arrays that take it."""
        arrays = self.space.layouts.items()
        found = (
            {
                name: layout
                for name, own in arrays
                if layout in own and self._can_differ(name, layout)
            }
            for layout in COTANGENT_LAYOUTS[1:]
        )
        return [layouts for layouts in found if layouts]

    def _can_differ(self, name: str, layout: str) -> bool:
        """A built case may hold dozens of arrays whose rank leaves a layout nothing to change."""
        spec = self.domain.op.arrays.get(name)
        return not isinstance(spec, BuiltArray) or is_unusual(layout, (4,) * spec.ndim)

    def _is_row(self, dim: str) -> bool:
        """Whether it may be the last axis of an array that has specials, or a softmax's axis."""
        filled = self.domain.op.filled.items()
        rows = (
            spec.shape.axes[-1:] if spec.specials else spec.shape.axes
            for name, spec in filled
            if spec.specials or "-inf" in self.families[name]
        )
        return any(not axes or any(dim in axis.names for axis in axes) for axes in rows)

    def _edges_of(self, name: str) -> Iterator[Recipe | None]:
        choices = self.domain.op.choices.items()
        settings = [{key: value} for key, own in choices for value in own] or [{}]
        sizes = {n for extra in settings for n in self.domain.edges(name, self._first | extra)}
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
                yield self._recipe(self._steps(TINY), {name: size}, values=self._all(family))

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
