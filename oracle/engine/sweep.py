"""Keeping the sweep cheap. The limits stretch for an op whose smallest case is costly."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial

from oracle.errors import TooLarge
from oracle.generate.case import Case, Recipe
from oracle.generate.repeat import make_case
from oracle.run.messages import Problem
from oracle.trial import Attempt, Trial

from .tunings import Tunings

MOST_ELEMENTS = 2**21  # in a case's inputs; one array in its reference may hold four times as many
MOST_STEPS = 1500  # in one call under Triton's interpreter: some 130 simple programs
SECOND_CHANCES = 4  # at four times that, so that a costly choice of scalars is still tried
CHEAP_ELEMENTS = 2**15  # a case this small is worth a try, however its like have fared
DECOY_EVERY = 8  # cases, under the interpreter: runs cost much there, and any case shows a cache

_TOO_LARGE = Problem("too_large", "too large for the sweep; declare such sizes in `examples`")


def sweep(
    trial: Trial, tunings: Tunings, recipes: Sequence[Recipe]
) -> Iterator[tuple[Recipe, Attempt | Problem]]:
    """Each recipe with its attempt, or with the reason why it was not worth making."""

    def elements(recipe: Recipe) -> int:
        return trial.domain.elements(recipe.dims, recipe.scalars)

    most_elements = max(MOST_ELEMENTS, 4 * min(map(elements, recipes), default=0))
    second_chances = SECOND_CHANCES
    over_budget: list[tuple[Recipe, Problem]] = []

    @lru_cache(maxsize=2)
    def make(index: int) -> Case | Problem | None:
        if index == len(recipes):
            return None
        recipe = recipes[index]
        if elements(recipe) > most_elements:
            return _TOO_LARGE
        for costly, problem in over_budget if elements(recipe) > CHEAP_ELEMENTS else ():
            if _dwarfs(recipe, costly):
                return problem
        try:
            return make_case(trial.domain, recipe, 4 * most_elements)
        except TooLarge:
            return _TOO_LARGE

    for index, recipe in enumerate(recipes):
        case = make(index)
        if isinstance(case, Problem):
            yield recipe, case
        elif case:
            decoy = not trial.steps or index % DECOY_EVERY == 0
            attempt = tunings.attempt(case, decoy, meanwhile=partial(make, index + 1))
            trial.budget = budget = trial.budget or max(MOST_STEPS, 4 * trial.steps)
            if attempt.problem and attempt.problem.kind == "over_budget" and second_chances:
                trial.budget, second_chances = 4 * budget, second_chances - 1
                attempt = tunings.attempt(case, decoy)
                if not attempt.failed:  # else shrinking needs the same room
                    trial.budget = budget
            if attempt.problem and attempt.problem.kind in ("over_budget", "long_loop"):
                over_budget.append((recipe, attempt.problem))
            yield recipe, attempt


def _dwarfs(recipe: Recipe, other: Recipe) -> bool:
    """Whether it is well past the other along the dimension that is longest in both."""
    longest = {max(r.dims, key=r.dims.__getitem__, default="") for r in (recipe, other)}
    return len(longest) == 1 and all(
        recipe.dims.get(n, 0) > 3 * other.dims.get(n, 0) for n in longest
    )
