"""The gate's recipes: the same on every run with the same seed, and small ones first."""

import random
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from oracle.envelope.evidence import Evidence
from oracle.errors import DeclarationError, short_path
from oracle.model.case import CostlyRecipe, Recipe, ShortenableRecipe, Tuning
from oracle.model.dtypes import dtype_name

from . import Domain, long
from .recipes import RecipeMaker
from .resize import thickened

RANDOM_CASES = 16  # after the sweep
MOST_LOOKS = 8  # at cases that have left a region unjudged
_LARGE_FROM = 6  # a short run of this many cases includes a large one


def gate_recipes(domain: Domain, seed: int, count: int | None = None) -> list[Recipe]:
    return Sweep(domain, seed).recipes(count)


class Sweep:
    """The systematic recipes for one domain, in the order that docs/cases.md lists."""

    def __init__(self, domain: Domain, seed: int) -> None:
        self.maker = maker = RecipeMaker(domain, random.Random(f"{seed} {domain.op.name}"))
        parts = maker.values, maker.layouts, maker.corners, maker.edges, maker.long_layouts
        self._sweep = [recipe for part in parts for recipe in part() if recipe]
        self._large = [recipe for recipe in maker.large() if recipe]
        self._sweep += self._large
        further = (long.aligned, long.pairs, long.very_long) if self._sweep else ()
        self._longest = [recipe for part in further for recipe in part(maker)]
        if not self._sweep and not (domain.subject.dims or domain.subject.supports):
            raise DeclarationError(
                f"{short_path(domain.op.file)}: {domain.op.name}: found no sizes that satisfy its "
                "dims and where; widen one of them"
            )

    def __len__(self) -> int:
        return len(self._sweep) + len(self._longest)

    def recipes(self, count: int | None) -> list[Recipe]:
        """The sweep and then random recipes, `count` in all. A lower count gets a short run."""
        maker, sweep = self.maker, self._sweep + self._longest
        count = len(sweep) + RANDOM_CASES if count is None else count
        if count < len(sweep) or not sweep:
            return self._short_run(count) if self._sweep else []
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
        maker, found = self.maker, defaultdict[tuple[int, str], list[Tuning]](list)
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
        maker, sweep = self.maker, self._sweep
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
        rest = next(own for own in (rest, sweep, sweep + self._longest) if len(own) >= left)
        return chosen[:count] + [rest[(2 * n + 1) * len(rest) // (2 * left)] for n in range(left)]


def second_looks(
    domain: Domain,
    passed: Sequence[Recipe],
    evidence: Evidence,
    is_sample: bool = False,
    unjudged: Sequence[Recipe] = (),
) -> Iterator[list[Recipe]]:
    """The longest case along each dimension again, where it may have been judged loosely.

    First it gets normal values. While some region is still unjudged, so do the last cases that
    have left one so, and then the longest get more rows too.
    """
    names = domain.op.dims if passed else ()
    by_dim = (max(passed, key=lambda x: (x.dims[name], x.is_plain)) for name in names)
    longest = list({recipe.seed: recipe for recipe in by_dim}.values())
    has_noise = any("noise" in own.judges for own in evidence.outputs.values())
    if evidence.unproven or (has_noise and not is_sample):
        yield [_plain(recipe) for recipe in longest if not recipe.is_plain]
    for recipe in unjudged[::-1][:MOST_LOOKS]:
        if evidence.unproven and not recipe.is_plain and recipe not in longest:
            yield [_plain(recipe)]
    if evidence.unproven:
        thick = (thickened(domain, replace(recipe, values={})) for recipe in longest)
        yield [recipe for recipe in thick if recipe]


def _plain(recipe: Recipe) -> Recipe:
    return CostlyRecipe(**vars(replace(recipe, values={})))


def example_recipes(
    domain: Domain, seed: int, sizes: Sequence[Mapping[str, Any]] = ()
) -> list[Recipe]:
    """These sizes, or else the op's examples. What one leaves open takes its first choice."""
    recipes = []
    for index, example in enumerate(sizes or domain.op.examples):
        dims = {name: example[name] for name in domain.op.dims}
        scalars = {name: example.get(name, own[0]) for name, own in domain.op.choices.items()}
        choices = domain.subject.dtypes
        dtypes = {name: dtype_name(example.get(name, own[0])) for name, own in choices.items()}
        if domain.admits(dims, scalars) and all(dtypes[name] in choices[name] for name in choices):
            recipes.append(Recipe(dims, scalars, dtypes, seed=seed + index))
    return recipes


def _choices_in(recipe: Recipe) -> set[tuple[str, str]]:
    return {(name, repr(x)) for name, x in {**recipe.scalars, **recipe.dtypes}.items()}
