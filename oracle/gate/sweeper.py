"""Keeping the sweep cheap. The limits stretch for an op whose smallest case is costly."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import inf

from oracle.cases.fill import LARGEST_ARRAY
from oracle.cases.repeat import make_case
from oracle.cases.sweep import LEAST_TILE, halved
from oracle.errors import TooLarge
from oracle.model.case import Case, Longest, Recipe, Tuning
from oracle.model.problem import Kind, Problem

from .runner import Attempt, Runner
from .tunings import Tunings

MOST_ELEMENTS = 2**21  # in a case's inputs; one array in its reference may hold four times as many
MOST_STEPS = 1500  # in one call under Triton's interpreter: some 130 simple programs
SECOND_CHANCES = 4  # at four times that, so that a costly choice of scalars is still tried
CHEAP_ELEMENTS = 2**15  # a case this small is worth a try, however its like have fared
# Under the interpreter, runs cost much, and any case shows a fault across calls. The number is
# prime, so that it does not fall in step with the sweep's dtypes and scalars.
WARM_UP_EVERY = 7

_TOO_LARGE = Problem(Kind.TOO_LARGE, "too large for the sweep; declare such sizes in `examples`")
_TOO_COSTLY = (
    Kind.TOO_LARGE,
    Kind.OVER_BUDGET,
    Kind.LONG_LOOP,
    Kind.DRIVER_LIMIT,
    Kind.OUT_OF_MEMORY,
)

Swept = Iterator[tuple[Recipe, Attempt | Problem]]


def sweep(runner: Runner, tunings: Tunings, recipes: Sequence[Recipe]) -> Swept:
    """Each recipe with its attempt, or with the reason why it was not worth making."""
    return Limits(runner, tunings, recipes).sweep(recipes)


class Limits:
    """The smallest of `samples` sets the limit on elements, and the first case that on steps."""

    def __init__(
        self,
        runner: Runner,
        tunings: Tunings,
        samples: Sequence[Recipe],
        reason_to_skip: Callable[[Recipe], Problem | None] = lambda recipe: None,
    ) -> None:
        self._runner, self._tunings, self._reason_to_skip = runner, tunings, reason_to_skip
        self._most_elements = max(MOST_ELEMENTS, 4 * min(map(self._elements, samples), default=0))
        self._second_chances = SECOND_CHANCES
        self._over_budget: deque[tuple[Recipe, Problem]] = deque(maxlen=64)
        self._refused: set[tuple[str, str]] = set()  # arrays, each in a layout
        self._longest: dict[str, int] = {}  # sizes to which long cases had to be cut

    def sweep(
        self, recipes: Sequence[Recipe], own_tunings: Sequence[Sequence[Tuning]] = ()
    ) -> Swept:
        """With `own_tunings`, each recipe runs under its own, and no others."""

        @lru_cache(maxsize=2)
        def make(index: int) -> Case | Problem | None:
            is_ready = index < len(recipes) and not isinstance(recipes[index], Longest)
            return self.make(recipes[index]) if is_ready else None

        for index, recipe in enumerate(recipes):
            case = self._reason_to_skip(recipe) or make(index)
            if case is None:
                yield from self._as_long_as_it_runs(recipe, index)
            elif isinstance(case, Problem):
                yield recipe, case
            else:
                meanwhile = partial(make, index + 1)
                only = own_tunings[index] if own_tunings else ()
                yield recipe, self.attempt(recipe, case, index, meanwhile, only=only)

    def make(self, recipe: Recipe) -> Case | Problem:
        if self._elements(recipe) > self._most_elements:
            return _TOO_LARGE
        for costly, problem in self._over_budget if self._elements(recipe) > CHEAP_ELEMENTS else ():
            if _dwarfs(recipe, costly):
                return problem
        try:
            return make_case(
                self._runner.domain, recipe, min(4 * self._most_elements, LARGEST_ARRAY)
            )
        except TooLarge:
            return _TOO_LARGE

    def attempt(
        self,
        recipe: Recipe,
        case: Case,
        index: int,
        meanwhile: Callable[[], object] = lambda: None,
        in_full: bool = False,
        only: Sequence[Tuning] = (),
    ) -> Attempt:
        """Run one case. With `in_full`, try every tuning, and first run it on other values."""
        runner = self._runner
        warm_up = in_full or not runner.steps or index % WARM_UP_EVERY == 0
        run = partial(self._tunings.attempt, case, warm_up, every=in_full, only=only)
        attempt = run(meanwhile=meanwhile)
        runner.budget = budget = runner.budget or max(MOST_STEPS, 4 * runner.steps)
        has_chance = self._second_chances and not isinstance(recipe, Longest)
        if attempt.problem and attempt.problem.kind == Kind.OVER_BUDGET and has_chance:
            runner.budget, self._second_chances = 4 * budget, self._second_chances - 1
            attempt = run()
            if not attempt.failed:  # else shrinking needs the same room
                runner.budget = budget
        if attempt.problem and attempt.problem.kind in (Kind.OVER_BUDGET, Kind.LONG_LOOP):
            self._over_budget.append((recipe, attempt.problem))
        if attempt.problem and attempt.problem.kind == Kind.REFUSED and len(case.layouts) == 1:
            self._refused.update(case.layouts.items())
        return attempt

    def _as_long_as_it_runs(self, recipe: Recipe, index: int) -> Swept:
        """Halve its longest dimension until it can run. Layouts that were refused are left out."""
        layouts = dict(pair for pair in recipe.layouts.items() if pair not in self._refused)
        if recipe.layouts and not layouts:
            return
        recipe, domain = replace(recipe, layouts=layouts), self._runner.domain
        is_one_long = sum(size > LEAST_TILE for size in recipe.dims.values()) == 1
        while True:
            name = max(recipe.dims, key=recipe.dims.__getitem__, default="")
            shorter = halved(domain, recipe, name)
            if not (shorter and is_one_long and recipe.dims[name] > self._longest.get(name, inf)):
                case = self.make(recipe)
                found = case if isinstance(case, Problem) else self.attempt(recipe, case, index)
                problem = found if isinstance(found, Problem) else found.problem
                if not (shorter and problem and problem.kind in _TOO_COSTLY):
                    yield recipe, found
                    return
                if is_one_long and problem.kind != Kind.OUT_OF_MEMORY:
                    self._longest[name] = shorter.dims[name]
            recipe = shorter

    def _elements(self, recipe: Recipe) -> int:
        return self._runner.domain.elements(recipe.dims, recipe.scalars)


def _dwarfs(recipe: Recipe, other: Recipe) -> bool:
    """Whether it is well past the other along the dimension that is longest in both."""
    longest = {max(r.dims, key=r.dims.__getitem__, default="") for r in (recipe, other)}
    return len(longest) == 1 and all(
        recipe.dims.get(n, 0) > 3 * other.dims.get(n, 0) for n in longest
    )
