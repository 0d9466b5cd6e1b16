"""What a recipe may choose. The gate enumerates it, and Hypothesis draws from it."""

import random
from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import islice, product
from typing import Any

from oracle.declare.sizes import usual_sizes
from oracle.envelope.reference import graph_of
from oracle.errors import OracleError, TooLarge
from oracle.model.case import Recipe
from oracle.model.names import cotangent_key

from . import Domain, Scalars
from .fill import fill_inputs
from .logits import logits_of, may_be_logits
from .values import families_of, index_families

TINY = (1, 2, 2, 3)  # in steps of the dimension: see `RecipeSpace.size`
_MOST_SETTINGS = 16  # of an op's scalars, in which to look for softmaxes


class RecipeSpace:
    """A domain, with the layouts and families of values that its recipes may have."""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        strided = [*domain.op.arrays, *domain.subject.out]
        self.layouts = {name: domain.subject.layouts_of(name) for name in strided}
        self._sizes: dict[tuple[Any, ...], Sequence[int]] = {}  # a search asks for them often

    @cached_property
    def families(self) -> dict[str, list[str]]:
        """The families of values for each input that the oracle fills."""
        op, dtypes, logits = self.domain.op, self.domain.subject.dtypes, _logits(self.domain)
        return {
            name: index_families(spec)
            if spec.index_of
            else families_of(spec, dtypes[op.dtype_source(name)], name in logits)
            for name, spec in op.filled.items()
        }

    def add_cotangents(self, recipe: Recipe) -> None:
        """Add the cotangents to `layouts`. Only a trace of some recipe tells which there are."""
        op, subject = self.domain.op, self.domain.subject
        if subject.grad:
            with suppress(TooLarge):  # then every other case is too large as well
                names = graph_of(op, subject.grad, fill_inputs(op, recipe)).cotangents
                self.layouts |= {n: subject.layouts_of(n) for n in map(cotangent_key, names)}

    def holds(self, recipe: Recipe) -> bool:
        """Whether a stored recipe is in this space. The declaration may have changed since."""
        op, subject = self.domain.op, self.domain.subject

        def among(chosen: Mapping[str, Any], choices: Mapping[str, Sequence[Any]]) -> bool:
            return all(value in choices.get(name, ()) for name, value in chosen.items())

        return (
            (recipe.dims.keys(), recipe.scalars.keys(), recipe.dtypes.keys())
            == (op.dims.keys(), op.choices.keys(), subject.dtypes.keys())
            and among(recipe.scalars, op.choices)
            and among(recipe.dtypes, subject.dtypes)
            and among(recipe.layouts, self.layouts)
            and among(recipe.values, self.families)
            and self.domain.admits(recipe.dims, recipe.scalars)
        )

    def size(self, name: str, scalars: Scalars, steps: int) -> int:
        """A dimension's allowed size at place `steps`, from 1 and skipping 0. -1 if it has none."""
        key = name, *scalars.values()
        if key not in self._sizes:
            sizes = self.domain.sizes(name, scalars)
            sizes = sizes[bisect_left(sizes, 1) :] or sizes
            self._sizes[key] = usual_sizes(sizes) if isinstance(sizes, list) else sizes
        sizes = self._sizes[key]
        if isinstance(sizes, list) and sizes:  # listed values all take their turn
            return sizes[(steps - 1) % len(sizes)]
        return sizes[min(steps, len(sizes)) - 1] if sizes else -1

    def near(
        self,
        rng: random.Random,
        first_scalars: Scalars,
        wanted_dims: Callable[[Scalars], dict[str, int]],
        fixed: Collection[str] = (),
    ) -> tuple[dict[str, int], dict[str, Any]] | None:
        """Search for dimensions and scalars that the domain admits, close to the wanted ones."""
        op = self.domain.op
        for attempt in range(400):
            scalars = {
                name: first_scalars[name] if attempt < 20 else rng.choice(own)
                for name, own in op.choices.items()
            }
            wanted = wanted_dims(scalars)
            dims = dict(wanted)
            free = [name for name in op.dims if name not in fixed] if attempt else []
            for name in free:
                # A predicate may want sizes that are large, equal, or multiples of one another.
                longer = rng.choice(TINY) * 2 ** rng.randrange(attempt // 30 + 1)
                others = list(dims.values()) if attempt > 20 else []
                dims[name] = rng.choice([self.size(name, scalars, longer)] * 6 + others)
            if self.domain.admits(dims, scalars):
                # Undo the changes that were not needed. Twice over, since one may allow another.
                for name in 2 * [name for name in dims if dims[name] != wanted[name]]:
                    if self.domain.admits(dims | {name: wanted[name]}, scalars):
                        dims[name] = wanted[name]
                return dims, scalars
        return None


@lru_cache(maxsize=64)
def _logits(domain: Domain) -> set[str]:
    """The inputs that get -inf by default, under any of the op's scalars."""
    op, space, rng, found = domain.op, RecipeSpace(domain), random.Random(0), set[str]()
    if not any(may_be_logits(op, name) for name in op.filled):
        return found
    settings = list(islice(product(*op.choices.values()), _MOST_SETTINGS + 1))
    if len(settings) > _MOST_SETTINGS:  # each value in turn, and then mixtures
        count = max(map(len, op.choices.values()))
        settings = [tuple(own[n % len(own)] for own in op.choices.values()) for n in range(count)]
        for _ in range(_MOST_SETTINGS // 2):
            settings.append(tuple(map(rng.choice, op.choices.values())))
    for turn, setting in enumerate(settings * 2 if len(settings) == 1 else settings):
        dtypes = {name: own[turn % len(own)] for name, own in domain.subject.dtypes.items()}
        small = space.near(
            rng,
            dict(zip(op.choices, setting, strict=True)),
            lambda scalars: {name: space.size(name, scalars, TINY[-1]) for name in op.dims},
        )
        with suppress(OracleError):  # the gate meets it again, and reports it
            found |= logits_of(op, fill_inputs(op, Recipe(*small, dtypes))) if small else set()
    return found
