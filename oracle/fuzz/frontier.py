"""The sizes at which Triton's interpreter gave up. Each try past them wastes a whole budget."""

from collections.abc import Mapping

from oracle.generate.case import Recipe
from oracle.run.messages import Problem

Dims = Mapping[str, int]


class Frontier:
    """A recipe is in it if it is no smaller, in any dimension, than one that cost too much."""

    def __init__(self) -> None:
        self._costly: list[Dims] = []

    def __contains__(self, recipe: Recipe) -> bool:
        return any(_covers(recipe.dims, costly) for costly in self._costly)

    def learn(self, recipe: Recipe, problem: Problem | None) -> None:
        if problem is None:
            self._costly = [dims for dims in self._costly if not _covers(recipe.dims, dims)]
        elif problem.kind in ("over_budget", "long_loop") and recipe not in self:
            self._costly = [dims for dims in self._costly if not _covers(dims, recipe.dims)]
            self._costly.append(recipe.dims)


def _covers(large: Dims, small: Dims) -> bool:
    return all(large[name] >= size for name, size in small.items())
