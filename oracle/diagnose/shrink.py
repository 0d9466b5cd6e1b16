"""Making a failing recipe as small and plain as it can be, while it fails in the same way."""

import time
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from oracle import deadline
from oracle.gate.attempt import Attempt
from oracle.gate.runner import Runner
from oracle.model.case import Recipe
from oracle.model.problem import Kind

SHRINK_SECONDS = 30.0
SMALL = 16  # every size below this is tried
NEAR_LEAST, REBUILDS = 4, 12  # a built case is tried so many sizes up, with so many new seeds


def shrink(
    runner: Runner,
    recipe: Recipe,
    attempt: Attempt,
    keeps: Callable[[Recipe], bool] = lambda _: True,
) -> tuple[Recipe, Attempt]:
    """Return the smallest recipe found that fails as this one does, and its attempt.

    Small candidates go first, since a failure may cost a new worker and a pass costs little.
    A candidate is taken only if `keeps` holds of it too.
    """
    seconds = max(SHRINK_SECONDS, 2 * runner.timeout if attempt.kind == Kind.HANG else 0)
    state = _Shrinker(runner, recipe, attempt, keeps, {repr(recipe)})
    with deadline.until(time.monotonic() + seconds):
        state.shrink_all()
    return state.recipe, state.attempt


@dataclass
class _Shrinker:
    runner: Runner
    recipe: Recipe
    attempt: Attempt
    keeps: Callable[[Recipe], bool]
    tried: set[str]

    def shrink_all(self) -> None:
        op, before = self.runner.check.op, None
        while self.recipe != before:
            before = self.recipe
            self.drop("layouts")
            for name in sorted(before.dims, key=lambda name: -self.recipe.dims[name]):
                self.lower(name)
            self.drop("values")
            for name, choices in op.choices.items():
                self.move_to(
                    replace(self.recipe, scalars={**self.recipe.scalars, name: choices[0]})
                )
            if self.recipe == before and op.builder:
                self.rebuild()

    def move_to(self, candidate: Recipe) -> bool:
        """Move to the candidate if it fails in the same way, and say whether it did."""
        deadline.check()
        if repr(candidate) in self.tried:
            return False
        self.tried.add(repr(candidate))
        self.runner, attempt = self.runner.try_recipe(candidate)
        if attempt and attempt.failed_as(self.attempt) and self.keeps(candidate):
            self.recipe, self.attempt = candidate, attempt
        return self.recipe is candidate

    def drop(self, field: str) -> None:
        """Return all inputs to contiguous layouts or normal values, or else each that can be."""

        def without(*names: str) -> Recipe:
            kept: Any = {n: x for n, x in getattr(self.recipe, field).items() if n not in names}
            return replace(self.recipe, **{field: kept})

        names = list(getattr(self.recipe, field))
        if not self.move_to(without(*names)):
            for name in names:
                self.move_to(without(name))

    def rebuild(self) -> None:
        """Try small sizes under other seeds: what `build` makes of this one may not shrink."""
        domain, recipe = self.runner.domain, self.recipe
        for name in sorted(recipe.dims, key=lambda name: -recipe.dims[name]):
            size = domain.sizes(name, recipe.scalars)[: NEAR_LEAST + 1][-1]
            if size >= recipe.dims[name]:
                continue
            for seed in range(REBUILDS):
                if self.move_to(replace(recipe, dims={**recipe.dims, name: size}, seed=seed)):
                    return

    def lower(self, name: str) -> None:
        """Bring one dimension down to the least size at which the case still fails."""

        def with_size(size: int) -> Recipe:
            return replace(self.recipe, dims={**self.recipe.dims, name: size})

        domain, scalars, start = self.runner.domain, self.recipe.scalars, self.recipe.dims[name]
        passed = -1
        # A fault in the last tile stays when whole tiles are taken off.
        tails = [start % 2**k + more for k in range(3, start.bit_length()) for more in (0, 2**k)]
        likely = {*domain.edges(name, scalars, start), *range(SMALL), *tails}
        for size in sorted(size for size in likely if size < start):
            if self.move_to(with_size(size)):
                break
            passed = size
        # The fault may begin anywhere between the last edge that passed and this size.
        sizes = domain.sizes(name, scalars, start)
        low, high = bisect_left(sizes, passed + 1), bisect_left(sizes, self.recipe.dims[name])
        while low < high:
            middle = (low + high) // 2
            low, high = (
                (low, middle) if self.move_to(with_size(sizes[middle])) else (middle + 1, high)
            )
