"""The parts of a sweep that try values, layouts, and each dimension's edges."""

import math
import random
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import cycle, product, zip_longest
from typing import Any

from oracle.declare.inputs import BuiltArray
from oracle.model.case import Recipe, ShortenableRecipe
from oracle.model.memory import COTANGENT_LAYOUTS, is_unusual

from . import SWEEP_LIMIT, Domain
from .resize import LEAST_TILE
from .space import TINY, RecipeSpace
from .values import MOSTLY

RANDOM_ELEMENTS = 2**15  # the most in a random case's inputs
_LARGE_ELEMENTS = (2**16, 2**18, 2**20)
# In steps of the dimension. A row of 12 bfloat16 elements is not a multiple of 16 bytes.
_SMALL = (1, 2, 3, 3, 4, 5, 7, 8, 12, 17, 33)
_SMALL_VOLUME = 48  # the most that a small case's steps may multiply to
_STRIDED = (3, 4, 5)  # enough rows for the last to lie far away
_SHAPE_SETS = 4  # families share sets of small shapes, as each new shape is traced and compiled
_FOR_LONG = "one_hot", "last"  # families that are kept for long dimensions
_LONG_SUM = 512  # terms
_FEW_SIZES = 8  # a dimension with no more, such as a window's extent, is a short one
# Hard values that still show an element read from the wrong place.
_DISTINCT = "normal", "large", "integers", "small", "spike", "wide", "ties", "zero_runs"


class RecipeMaker:
    """Makes each part of a sweep. All share one random stream, so the order of calls matters."""

    def __init__(self, domain: Domain, rng: random.Random) -> None:
        self.domain, self.rng, self.space = domain, rng, RecipeSpace(domain)
        families = self.space.families.items()
        self.families = {name: [f for f in own if f not in _FOR_LONG] for name, own in families}
        self.choices: dict[str, Sequence[Any]] = {**domain.op.choices, **domain.subject.dtypes}
        self._decks: dict[str, list[Any]] = {}
        self.defaults = {name: own[0] for name, own in domain.op.choices.items()}
        self._sizes = {name: domain.sizes(name, self.defaults) for name in domain.op.dims}

    def values(self) -> Iterator[Recipe]:
        """Each family with each dtype and scalar, in all inputs at once and in each alone."""
        shape_sets = cycle([self._covering_set(self._small_steps) for _ in range(_SHAPE_SETS)])
        families = dict.fromkeys(family for own in self.families.values() for family in own)
        for family, bases in zip(families or ["normal"] * _SHAPE_SETS, shape_sets, strict=False):
            takers = [name for name, own in self.families.items() if family in own]
            alone = [([name], base) for name, base in zip(takers, cycle(bases)) if len(takers) > 1]
            for names, base in [(takers, base) for base in bases] + alone:
                yield replace(base, values=dict.fromkeys(names, family), seed=self.seed())

    def layouts(self) -> Iterator[Recipe]:
        """Each layout in each array alone, then in all that take it."""
        shape_set = self._covering_set(lambda: self.steps(_STRIDED))
        for recipe in shape_set[:1]:
            self.space.add_cotangents(recipe)
        bases = cycle(shape_set)
        for layouts in self._unusual_layouts():
            alone = [{name: layout} for name, layout in layouts.items()]
            for own, base in zip([*alone, layouts], bases, strict=False):
                yield replace(base, layouts=own, seed=self.seed())

    def long_layouts(self) -> Iterator[Recipe]:
        """Each layout with each dimension long, since a stride also moves from tile to tile."""
        for name, layouts in product(self.long_dims(), self._unusual_layouts()):
            if recipe := self.longest(name):
                yield replace(ShortenableRecipe(**vars(recipe)), layouts=layouts)

    def one_of_each(self) -> list[Recipe]:
        """As few small recipes as take every layout, dtype and scalar between them."""
        layouts = [{}, *self._unusual_layouts()]
        self._decks.clear()
        count = max(map(len, [layouts, *self.choices.values()]))
        recipes = (
            self.recipe(self.steps(_STRIDED), layouts=own, values=self.in_all(family))
            for _, own, family in zip(range(count), cycle(layouts), cycle(_DISTINCT))
        )
        return [recipe for recipe in recipes if recipe]

    def long_dims(self) -> list[str]:
        """The dimensions that may span several tiles."""
        return [name for name, own in self._sizes.items() if own and own[-1] > LEAST_TILE]

    def longest(self, name: str) -> Recipe | None:
        """A recipe with one dimension as long as the sweep goes, ending in mid-tile if it can."""
        sizes = self._sizes[name]
        sizes = sizes[: max(bisect_left(sizes, SWEEP_LIMIT + 2), 1)]
        is_whole = isinstance(sizes, range) and len(sizes) > 2 and not sizes[-1] // sizes.step % 2
        for size in sizes[-2 if is_whole else -1], *self.domain.edges(name, self.defaults)[::-1]:
            if size <= sizes[-1] and (recipe := self.long_along(name, size)):
                return recipe
        return None

    def long_along(self, name: str, size: int) -> Recipe | None:
        """A recipe long in one dimension only, with values that show a lost or misplaced term."""
        values = self.in_all("integers" if size > _LONG_SUM else "normal")
        return self.recipe(self.steps(_STRIDED[:1]), {name: size}, values=values)

    def sizes_around(self, name: str, tiles: Collection[int]) -> set[int]:
        """The allowed sizes nearest to t/2, t-1, t, t+1, 2t and 2t+1, for each tile size t."""
        sizes = self.domain.sizes(name, self.defaults, 2 * max(tiles, default=0))
        edges = [n for t in tiles for n in (t // 2, t, t + 1, 2 * t, 2 * t + 1)]
        places = {bisect_left(sizes, edge) for edge in edges}
        places |= {bisect_left(sizes, tile) - 1 for tile in tiles}
        return {sizes[place] for place in places if 0 <= place < len(sizes)}

    def corners(self) -> Iterator[Recipe | None]:
        """The short dimensions long together, with the others tiny: a window's taps multiply."""
        short = {name: own for name, own in self._sizes.items() if 3 < len(own) <= _FEW_SIZES}
        if len(short) < 2:
            return
        for back in 2 * [3, 2, 1]:
            yield self.recipe(self.steps(TINY), {name: own[-back] for name, own in short.items()})

    def edges(self) -> Iterator[Recipe | None]:
        """Each dimension's edges with the others tiny, in order of size."""
        sweeps = [self._edges_of(name) for name in self.domain.op.dims]
        return (recipe for recipes in zip_longest(*sweeps) for recipe in recipes)

    def large(self) -> Iterator[Recipe | None]:
        """All dimensions long together, for a kernel that handles only so many tiles."""
        last = None
        for elements in _LARGE_ELEMENTS:
            fitting = None
            for power in range(8, 56):
                recipe = self.recipe(dict.fromkeys(self.domain.op.dims, int(1.3**power)))
                if recipe and self.domain.elements(recipe.dims, recipe.scalars) > elements:
                    break
                fitting = recipe or fitting
            if not (self.domain.op.builder and fitting and fitting.dims == last):
                yield fitting
            last = fitting.dims if fitting else None

    def random_mixture(self) -> Recipe | None:
        values = {name: self.rng.choice(own) for name, own in self.families.items()}
        allowed = self.space.layouts.items()
        layouts = {n: self.rng.choice(own) for n, own in allowed if self.rng.random() < 0.3}
        steps = {name: int(2 ** self.rng.uniform(0, 10)) for name in self.domain.op.dims}
        for _ in range(8):
            recipe = self.recipe(steps, values=values, layouts=layouts)
            if recipe and self.domain.elements(recipe.dims, recipe.scalars) <= RANDOM_ELEMENTS:
                return recipe
            steps = {name: step // 2 + 1 for name, step in steps.items()}
        return None

    def seed(self) -> int:
        return self.rng.getrandbits(32)

    def in_all(self, family: str) -> dict[str, str]:
        """A recipe's `values`, with this family in each input that has it."""
        return {name: family for name, own in self.families.items() if family in own}

    def _unusual_layouts(self) -> list[dict[str, str]]:
        """Each layout, for all the arrays that take it."""
        found = (
            {name: layout for name in self.space.layouts if self._takes(name, layout)}
            for layout in COTANGENT_LAYOUTS[1:]
        )
        return [layouts for layouts in found if layouts]

    def _takes(self, name: str, layout: str) -> bool:
        """Whether to try a layout. `build` may give dozens of arrays that it cannot change."""
        spec = self.domain.op.arrays.get(name)
        can_differ = not isinstance(spec, BuiltArray) or is_unusual(layout, (4,) * spec.ndim)
        return can_differ and layout in self.space.layouts[name]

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
        sizes = {n for extra in settings for n in self.domain.edges(name, self.defaults | extra)}
        longest = [size for size in sorted(sizes) if _LONG_SUM <= size <= 8 * _LONG_SUM + 1]
        longest = longest[::3] or sorted(sizes)[-1:]
        for size in sorted(sizes):
            common = [f for own in self.families.values() for f in own if f != "zero"] or ["normal"]
            families = [self._next_choice("family", list(dict.fromkeys(common)))]
            # One element in a tile of its own is where a term gets lost; small integers show it.
            if size > 32 and (size - 1).bit_count() == 1:
                families.append("integers")
                # A running maximum is still -inf after a first tile that holds nothing else.
                families += [f for f in MOSTLY if f in common and self._is_row(name)]
            # A narrow accumulator drifts where many small terms of one sign are added to it.
            # And a trend shows how the statistics of several tiles are merged.
            if size in longest:
                families += ["positive", "trend"]
            # With no array to fill, more than one family would only repeat the size.
            for family in families if self.families else families[:1]:
                recipe = self.recipe(self.steps(TINY), {name: size}, values=self.in_all(family))
                yield recipe
                # In a long mean one term is less than a rounding, unless most others are zero.
                if recipe and family == "integers" and size > _LONG_SUM // 2:
                    yield replace(recipe, values=dict.fromkeys(recipe.values, "one_hot"))

    def _covering_set(self, steps: Callable[[], Mapping[str, int]]) -> list[Recipe]:
        """A few recipes that between them take every dtype and scalar."""
        self._decks.clear()
        recipes = (self.recipe(steps()) for _ in range(max([3, *map(len, self.choices.values())])))
        return [recipe for recipe in recipes if recipe]

    def steps(self, choices: Sequence[int]) -> dict[str, int]:
        return {name: self.rng.choice(choices) for name in self.domain.op.dims}

    def _small_steps(self) -> dict[str, int]:
        steps = self.steps(_SMALL)
        while math.prod(steps.values()) > _SMALL_VOLUME:
            name = self.rng.choice(list(steps))
            steps[name] = min(steps[name], self.rng.choice(TINY))
        return steps

    def _next_choice(self, name: str, choices: Sequence[Any]) -> Any:
        """Draw from a shuffled deck, so that every choice comes up before any comes twice."""
        if not self._decks.get(name):
            self._decks[name] = self.rng.sample(list(choices), len(choices))
        return self._decks[name].pop()

    def recipe(
        self, steps: Mapping[str, int], fixed: Mapping[str, int] = {}, **rest: Any
    ) -> Recipe | None:
        """A recipe with the `fixed` sizes, and others about `steps` long, if the domain has one."""
        op = self.domain.op
        chosen = {n: self._next_choice(f"input {n}", own) for n, own in self.choices.items()}
        dtypes = {name: chosen[name] for name in self.domain.subject.dtypes}

        def wanted_dims(scalars: Mapping[str, Any]) -> dict[str, int]:
            return {n: self.space.size(n, scalars, steps[n]) for n in op.dims} | dict(fixed)

        found = self.space.near(self.rng, chosen, wanted_dims, fixed)
        return Recipe(*found, dtypes, seed=self.seed(), **rest) if found else None
