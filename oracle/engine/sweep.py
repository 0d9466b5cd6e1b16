"""Keeping the sweep cheap. The limits stretch for an op whose smallest case is costly."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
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
    limits = Limits(trial, tunings, recipes)

    @lru_cache(maxsize=2)
    def make(index: int) -> Case | Problem | None:
        return limits.make(recipes[index]) if index < len(recipes) else None

    for index, recipe in enumerate(recipes):
        case = make(index)
        if isinstance(case, Problem):
            yield recipe, case
        elif case:
            yield recipe, limits.attempt(recipe, case, index, meanwhile=partial(make, index + 1))


class Limits:
    """The smallest of `samples` sets the limit on elements, and the first case that on steps."""

    def __init__(self, trial: Trial, tunings: Tunings, samples: Sequence[Recipe]) -> None:
        self._trial, self._tunings = trial, tunings
        self._most_elements = max(MOST_ELEMENTS, 4 * min(map(self._elements, samples), default=0))
        self._second_chances = SECOND_CHANCES
        self._over_budget: deque[tuple[Recipe, Problem]] = deque(maxlen=64)

    def make(self, recipe: Recipe) -> Case | Problem:
        if self._elements(recipe) > self._most_elements:
            return _TOO_LARGE
        for costly, problem in self._over_budget if self._elements(recipe) > CHEAP_ELEMENTS else ():
            if _dwarfs(recipe, costly):
                return problem
        try:
            return make_case(self._trial.domain, recipe, 4 * self._most_elements)
        except TooLarge:
            return _TOO_LARGE

    def attempt(
        self,
        recipe: Recipe,
        case: Case,
        index: int,
        meanwhile: Callable[[], object] = lambda: None,
        in_full: bool = False,
    ) -> Attempt:
        """`in_full` is under every tuning, and with a decoy."""
        trial = self._trial
        decoy = in_full or not trial.steps or index % DECOY_EVERY == 0
        attempt = self._tunings.attempt(case, decoy, meanwhile, every=in_full)
        trial.budget = budget = trial.budget or max(MOST_STEPS, 4 * trial.steps)
        if attempt.problem and attempt.problem.kind == "over_budget" and self._second_chances:
            trial.budget, self._second_chances = 4 * budget, self._second_chances - 1
            attempt = self._tunings.attempt(case, decoy, every=in_full)
            if not attempt.failed:  # else shrinking needs the same room
                trial.budget = budget
        if attempt.problem and attempt.problem.kind in ("over_budget", "long_loop"):
            self._over_budget.append((recipe, attempt.problem))
        return attempt

    def _elements(self, recipe: Recipe) -> int:
        return self._trial.domain.elements(recipe.dims, recipe.scalars)


def _dwarfs(recipe: Recipe, other: Recipe) -> bool:
    """Whether it is well past the other along the dimension that is longest in both."""
    longest = {max(r.dims, key=r.dims.__getitem__, default="") for r in (recipe, other)}
    return len(longest) == 1 and all(
        recipe.dims.get(n, 0) > 3 * other.dims.get(n, 0) for n in longest
    )
