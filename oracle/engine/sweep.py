"""Keeping the sweep cheap. Both limits stretch for an op whose smallest case is large."""

from collections.abc import Sequence

from oracle.generate.case import Recipe
from oracle.run.messages import Problem
from oracle.trial import Attempt, Trial

MOST_ELEMENTS = 2**21  # in a case's inputs
MOST_PROGRAMS = 130  # in one call under Triton's interpreter, where each costs about a millisecond

_TOO_LARGE = Problem("skipped", "too large for the sweep; declare such sizes in `examples`")


class Sweep:
    def __init__(self, trial: Trial, recipes: Sequence[Recipe]) -> None:
        self._trial = trial
        self._most_elements = max(MOST_ELEMENTS, 4 * min(map(self._elements, recipes), default=0))
        self._over_budget: list[tuple[Recipe, Problem]] = []

    def follow(self, recipe: Recipe) -> Attempt | Problem:
        """The attempt, or why it was not worth making."""
        if self._elements(recipe) > self._most_elements:
            return _TOO_LARGE
        for costly, problem in self._over_budget:
            longest = max(costly.dims, key=costly.dims.__getitem__)
            longer = recipe.dims[longest] >= costly.dims[longest]
            if longer and self._elements(recipe) >= self._elements(costly):
                return problem
        attempt = self._trial.follow(recipe)
        if self._trial.budget is None:
            self._trial.budget = max(MOST_PROGRAMS, 2 * self._trial.programs)
        if attempt.problem and attempt.problem.kind == "over_budget" and recipe.dims:
            self._over_budget.append((recipe, attempt.problem))
        return attempt

    def _elements(self, recipe: Recipe) -> int:
        return self._trial.domain.elements(recipe.dims, recipe.scalars)
