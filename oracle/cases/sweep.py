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
from oracle.envelope.evidence import Evidence
from oracle.errors import DeclarationError, short_path
from oracle.model.case import Recipe, ShortenableRecipe, Tuning
from oracle.model.dtypes import dtype_name
from oracle.model.memory import COTANGENT_LAYOUTS, is_unusual

from . import SWEEP_LIMIT, Domain
from .space import TINY, RecipeSpace
from .values import MOSTLY

RANDOM_CASES = 16  # after the sweep
RANDOM_ELEMENTS = 2**15  # the most in a random case's inputs
LEAST_TILE = 16
_LARGE_FROM = 6  # a short run of this many cases includes a large one
_LARGE_ELEMENTS = (2**16, 2**18, 2**20)
# In steps of the dimension. A row of 12 bfloat16 elements is not a multiple of 16 bytes.
_SMALL = (1, 2, 3, 3, 4, 5, 7, 8, 12, 17, 33)
_SMALL_VOLUME = 48  # the most that a small case's steps may multiply to
_STRIDED = (3, 4, 5)  # enough rows for the last to lie far away
_SHAPE_SETS = 4  # families share sets of small shapes, as each new shape is traced and compiled
_LONG_SUM = 512  # terms
_FEW_SIZES = 8  # a dimension with no more, such as a window's extent, is a short one
# Hard values that still show an element read from the wrong place.
_DISTINCT = "normal", "large", "integers", "small", "spike", "wide", "ties", "zero_runs"


def gate_recipes(domain: Domain, seed: int, count: int | None = None) -> list[Recipe]:
    return Sweep(domain, seed).recipes(count)


class Sweep:
    """The systematic recipes for one domain, in the order that docs/cases.md lists."""

    def __init__(self, domain: Domain, seed: int) -> None:
        self._maker = maker = _RecipeMaker(domain, random.Random(f"{seed} {domain.op.name}"))
        parts = maker.values, maker.layouts, maker.corners, maker.edges, maker.long_layouts
        self._sweep = [recipe for part in parts for recipe in part() if recipe]
        self._large = [recipe for recipe in maker.large() if recipe]
        self._sweep += self._large
        if not self._sweep and not (domain.subject.dims or domain.subject.supports):
            raise DeclarationError(
                f"{short_path(domain.op.file)}: {domain.op.name}: found no sizes that satisfy its "
                "dims and where; widen one of them"
            )

    def __len__(self) -> int:
        return len(self._sweep)

    def recipes(self, count: int | None) -> list[Recipe]:
        """The sweep and then random recipes, `count` in all. A lower count gets a short run."""
        maker, sweep = self._maker, list(self._sweep)
        count = len(sweep) + RANDOM_CASES if count is None else count
        if count < len(sweep) or not sweep:
            return self._short_run(count) if sweep else []
        while len(sweep) < count:
            recipe = maker.random_mixture()
            sweep.append(recipe or replace(maker.rng.choice(sweep), seed=maker.seed()))
        return sweep

    def tile_edges(
        self,
        tiles: Mapping[Tuning, Collection[int]],
        yet_to_meet: Callable[[str, int, list[Tuning]], list[Tuning]],
    ) -> list[tuple[Recipe, list[Tuning]]]:
        """Recipes at the edges of these tiles along each dimension, each with its tunings.

        `yet_to_meet` keeps those tunings that still need a case with a size along a dimension.
        """
        maker, found = self._maker, defaultdict[tuple[int, str], list[Tuning]](list)
        for (tuning, own), name in product(tiles.items(), maker.domain.op.dims):
            for size in maker.sizes_around(name, own):
                found[size, name].append(tuning)
        edges = []
        for size, name in sorted(found):
            tunings = yet_to_meet(name, size, found[size, name])
            if tunings and (recipe := maker.long_along(name, size)):
                edges.append((recipe, tunings))
        return edges

    def _short_run(self, count: int) -> list[Recipe]:
        """Each layout, dtype and scalar and a large size, and then a spread of the sweep."""
        maker, sweep = self._maker, self._sweep
        chosen = maker.one_of_each() or sweep[:1]
        for recipe in sweep:  # `where` may have kept a scalar out
            if _choices_in(recipe) - {choice for own in chosen for choice in _choices_in(own)}:
                chosen.append(recipe)
        if count >= _LARGE_FROM:
            # First all dimensions together, or no case might have several tiles along every axis.
            large = [*self._large[:1], *map(maker.longest, maker.long_dims())]
            longest = [ShortenableRecipe(**vars(recipe)) for recipe in large if recipe]
            chosen = chosen[: count - 1] + longest[: max(1, (count - len(chosen)) // 3)]
        rest, left = [recipe for recipe in sweep if not recipe.layouts], max(count - len(chosen), 0)
        rest = rest if len(rest) >= left else sweep
        return chosen[:count] + [rest[(2 * n + 1) * len(rest) // (2 * left)] for n in range(left)]


def halved(domain: Domain, recipe: Recipe, name: str) -> Recipe | None:
    """The recipe with one dimension just over half as long, if the domain admits such a size."""
    size = recipe.dims.get(name, 0)
    if size <= 2 * LEAST_TILE:
        return None
    sizes = domain.sizes(name, recipe.scalars, size)
    start = bisect_left(sizes, size // 2 + 1)
    for shorter in chain(sizes[start : start + 1], sizes[:start][::-1][:256]):
        dims = {**recipe.dims, name: shorter}
        if LEAST_TILE < shorter < size and domain.admits(dims, recipe.scalars):
            return replace(recipe, dims=dims)
    return None


def thinned(domain: Domain, recipe: Recipe) -> Recipe | None:
    """A recipe that is long in one dimension only, with the others as short as they can be."""
    short = [name for name, size in recipe.dims.items() if size <= LEAST_TILE]
    dims = {
        **recipe.dims,
        **{name: next(filter(None, domain.sizes(name, recipe.scalars)), 0) for name in short},
    }
    is_thinner = len(short) == len(dims) - 1 and dims != recipe.dims
    return (
        replace(recipe, dims=dims) if is_thinner and domain.admits(dims, recipe.scalars) else None
    )


def second_looks(
    domain: Domain, passed: Sequence[Recipe], evidence: Evidence, is_sample: bool = False
) -> Iterator[list[Recipe]]:
    """The longest case along each dimension again, where it may have been judged loosely.

    First it gets normal values. If some region is then still unjudged, it gets more rows too.
    """
    names = domain.op.dims if passed else ()
    by_dim = (max(passed, key=lambda x: (x.dims[name], x.is_plain)) for name in names)
    longest = list({recipe.seed: recipe for recipe in by_dim}.values())
    has_noise = any("noise" in own.judges for own in evidence.outputs.values())
    if evidence.unproven or (has_noise and not is_sample):
        yield [replace(recipe, values={}) for recipe in longest if not recipe.is_plain]
    if evidence.unproven:
        thick = (_thickened(domain, replace(recipe, values={})) for recipe in longest)
        yield [recipe for recipe in thick if recipe]


def _thickened(domain: Domain, recipe: Recipe) -> Recipe | None:
    """A recipe with each of its short dimensions past two tiles, where the domain goes so far."""
    dims = dict(recipe.dims)
    for name, size in recipe.dims.items():
        longer = (own for own in domain.sizes(name, recipe.scalars) if own > 2 * LEAST_TILE)
        dims[name] = max(size, next(longer, size))
    is_thicker = dims != recipe.dims and domain.admits(dims, recipe.scalars)
    return replace(recipe, dims=dims) if is_thicker else None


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


def _choices_in(recipe: Recipe) -> set[tuple[str, str]]:
    return {(name, repr(x)) for name, x in {**recipe.scalars, **recipe.dtypes}.items()}


class _RecipeMaker:
    """Makes each part of a sweep. All share one random stream, so the order of calls matters."""

    def __init__(self, domain: Domain, rng: random.Random) -> None:
        self.domain, self.rng, self.space = domain, rng, RecipeSpace(domain)
        families = self.space.families.items()  # "one_hot" is kept for long sums
        self.families = {name: [f for f in own if f != "one_hot"] for name, own in families}
        self.choices: dict[str, Sequence[Any]] = {**domain.op.choices, **domain.subject.dtypes}
        self._decks: dict[str, list[Any]] = {}
        self._defaults = {name: own[0] for name, own in domain.op.choices.items()}
        self._sizes = {name: domain.sizes(name, self._defaults) for name in domain.op.dims}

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
        shape_set = self._covering_set(lambda: self._steps(_STRIDED))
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
            self._recipe(self._steps(_STRIDED), layouts=own, values=self._in_all(family))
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
        for size in sizes[-2 if is_whole else -1], *self.domain.edges(name, self._defaults)[::-1]:
            if size <= sizes[-1] and (recipe := self.long_along(name, size)):
                return recipe
        return None

    def long_along(self, name: str, size: int) -> Recipe | None:
        """A recipe long in one dimension only, with values that show a lost or misplaced term."""
        values = self._in_all("integers" if size > _LONG_SUM else "normal")
        return self._recipe(self._steps(_STRIDED[:1]), {name: size}, values=values)

    def sizes_around(self, name: str, tiles: Collection[int]) -> set[int]:
        """The allowed sizes nearest to t/2, t-1, t, t+1, 2t and 2t+1, for each tile size t."""
        sizes = self.domain.sizes(name, self._defaults, 2 * max(tiles, default=0))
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
            yield self._recipe(self._steps(TINY), {name: own[-back] for name, own in short.items()})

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
                recipe = self._recipe(dict.fromkeys(self.domain.op.dims, int(1.3**power)))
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
            recipe = self._recipe(steps, values=values, layouts=layouts)
            if recipe and self.domain.elements(recipe.dims, recipe.scalars) <= RANDOM_ELEMENTS:
                return recipe
            steps = {name: step // 2 + 1 for name, step in steps.items()}
        return None

    def seed(self) -> int:
        return self.rng.getrandbits(32)

    def _in_all(self, family: str) -> dict[str, str]:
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
        sizes = {n for extra in settings for n in self.domain.edges(name, self._defaults | extra)}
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
                recipe = self._recipe(self._steps(TINY), {name: size}, values=self._in_all(family))
                yield recipe
                # In a long mean one term is less than a rounding, unless most others are zero.
                if recipe and family == "integers" and size > _LONG_SUM // 2:
                    yield replace(recipe, values=dict.fromkeys(recipe.values, "one_hot"))

    def _covering_set(self, steps: Callable[[], Mapping[str, int]]) -> list[Recipe]:
        """A few recipes that between them take every dtype and scalar."""
        self._decks.clear()
        recipes = (self._recipe(steps()) for _ in range(max([3, *map(len, self.choices.values())])))
        return [recipe for recipe in recipes if recipe]

    def _steps(self, choices: Sequence[int]) -> dict[str, int]:
        return {name: self.rng.choice(choices) for name in self.domain.op.dims}

    def _small_steps(self) -> dict[str, int]:
        steps = self._steps(_SMALL)
        while math.prod(steps.values()) > _SMALL_VOLUME:
            name = self.rng.choice(list(steps))
            steps[name] = min(steps[name], self.rng.choice(TINY))
        return steps

    def _next_choice(self, name: str, choices: Sequence[Any]) -> Any:
        """Draw from a shuffled deck, so that every choice comes up before any comes twice."""
        if not self._decks.get(name):
            self._decks[name] = self.rng.sample(list(choices), len(choices))
        return self._decks[name].pop()

    def _recipe(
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
