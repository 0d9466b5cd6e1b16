"""Running a subject's cases one after another, within limits on their size and their cost."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import inf

from oracle.cases.repeat import make_case
from oracle.cases.resize import LEAST_TILE, halved, thinned
from oracle.envelope.cost import LARGEST_ARRAY
from oracle.envelope.depth import depth_of
from oracle.errors import TooLarge, Undecided
from oracle.model.case import Case, CostlyRecipe, DryRecipe, Recipe, ShortenableRecipe, Tuning
from oracle.model.problem import Kind, Problem, Symptom
from oracle.worker.messages import Ready

from .attempt import Attempt
from .emulator import MOST_STEPS
from .runner import Runner
from .tunings import Tunings

MOST_ELEMENTS = 2**21  # in a case's inputs; one array in its reference may hold four times as many
MOST_DEEP_ELEMENTS = 5 * 2**20  # for a deep op, whose faults show only in long sequences
# A `CostlyRecipe` may have so many times the elements, largest array and steps:
COSTLY_ELEMENTS, COSTLY_ARRAY, COSTLY_STEPS = 8, 4, 32
SECOND_CHANCES = 4  # cases that get four times that, so that costly scalars are still tried
CHEAP_ELEMENTS = 2**15  # a case this small is tried even if similar ones were over budget
# Under the emulator only one case in so many is warmed up: runs cost much, and any case shows a
# fault across calls. It is prime, so as not to fall in step with the sweep's dtypes and scalars.
WARM_UP_EVERY = 7

_TOO_LARGE = Problem(Kind.TOO_LARGE, "too large for the sweep; declare such sizes in `examples`")
_OVER_BUDGET = {Kind.OVER_BUDGET, Kind.LONG_LOOP}
_TOO_COSTLY = {*_OVER_BUDGET, Kind.TOO_LARGE, Kind.DRIVER_LIMIT, Kind.OUT_OF_MEMORY}

Swept = Iterator[tuple[Recipe, Attempt | Problem]]


class Sweeper:
    """Holds all that changes as a subject goes through its cases: its runner, tunings and limits.

    The limits stretch for an op whose every case is costly: the smallest of `recipes` sets the one
    on elements, and the first case that is swept the one on an emulator's steps. With
    `excuses_a_stall`, a first failure that is a hang or a kill counts only if it comes again.
    """

    def __init__(
        self,
        runner: Runner,
        recipes: Sequence[Recipe],
        seed: int,
        cases: int | None = None,
        excuses_a_stall: bool = True,
    ) -> None:
        self._runner, self._budget = runner, runner.budget
        self._excuses_a_stall = excuses_a_stall
        cases = len(recipes) if cases is None else cases
        self.tunings = Tunings(runner.check.subject.params, cases, seed)
        self._most_elements = max(MOST_ELEMENTS, 4 * min(map(self._elements, recipes), default=0))
        self._second_chances, self.is_deep = SECOND_CHANCES, False
        self._over_budget: deque[tuple[Recipe, Problem]] = deque(maxlen=64)
        self._refused: set[tuple[str, str]] = set()  # arrays, each in a layout
        self.outgrown: set[str] = set()  # dimensions along which the reference grew too large
        self.largest_tiles: dict[tuple[str, Tuning], tuple[int, Recipe]] = {}  # by kernel
        self._longest: dict[str, int] = {}  # sizes to which long cases had to be cut

    @property
    def runner(self) -> Runner:
        """The runner as the cases so far have left it."""
        return self._runner

    def load(self) -> Ready | Problem:
        self._runner, answer = self._runner.load()
        return answer

    def ignore(self, symptoms: Iterable[Symptom]) -> None:
        """Let no further case fail for these, which are reported already."""
        self._runner = replace(self._runner, ignored=frozenset(symptoms))

    def run_unlimited(self, case: Case, in_full: bool = True) -> Attempt:
        """Run a case under every tuning, whatever it costs. `in_full`, warm up and compile too."""
        before, self._runner = self._runner.history.most_steps, replace(self._runner, budget=None)
        self._runner = replace(self._runner, compiles=in_full)
        attempt = self._under_tunings(case, warm_up=in_full, every=True)
        # Its steps must not set the sweep's budget, but they still show that an emulator ran.
        steps = max(before, min(self._runner.history.most_steps, 1))
        self._runner = self._runner.with_history(most_steps=steps)
        return attempt

    def sweep(
        self,
        recipes: Sequence[Recipe],
        own_tunings: Sequence[Sequence[Tuning]] = (),
        reason_to_skip: Callable[[Recipe], Problem | None] = lambda recipe: None,
        compiles: bool = False,
    ) -> Swept:
        """Yield each recipe with its attempt, or with the reason why it was left out.

        With `own_tunings`, each recipe runs under those listed for it, and no others. With
        `compiles`, emulated kernels go through the real compiler too.
        """

        @lru_cache(maxsize=2)  # the next case is made while the worker runs this one
        def make(index: int) -> Case | Problem | None:
            is_fixed = index < len(recipes) and not isinstance(recipes[index], ShortenableRecipe)
            return self.make(recipes[index]) if is_fixed else None

        self._runner = replace(self._runner, compiles=compiles)
        for index, recipe in enumerate(recipes):
            case = reason_to_skip(recipe) or make(index)
            if (
                case is _TOO_LARGE
                and self.is_deep
                and (thin := thinned(self._runner.domain, recipe))
            ):
                recipe, case = thin, self.make(thin)
            if case is None:
                yield from self._as_long_as_it_runs(recipe, index)
            elif isinstance(case, Problem):
                yield recipe, case
            else:
                only = own_tunings[index] if own_tunings else ()
                yield recipe, self.run(recipe, case, index, partial(make, index + 1), only=only)

    def make(self, recipe: Recipe) -> Case | Problem:
        """A recipe's case, or the reason why it is not worth making."""
        most = max(self._most_elements, MOST_DEEP_ELEMENTS if self.is_deep else 0)
        largest, elements = 4 * self._most_elements, self._elements(recipe)
        if isinstance(recipe, CostlyRecipe):
            most, largest = COSTLY_ELEMENTS * self._most_elements, COSTLY_ARRAY * largest
        elif isinstance(recipe, DryRecipe):
            most = elements
        elif elements > CHEAP_ELEMENTS:
            for costly, problem in self._over_budget:
                if _is_much_longer(recipe, costly):
                    return problem
        if elements > most:
            return _TOO_LARGE
        try:
            return make_case(self._runner.domain, recipe, min(largest, LARGEST_ARRAY))
        except Undecided as error:
            return Problem(Kind.TOO_LARGE, str(error))
        except TooLarge:
            # Even to trace a much longer one may take all memory, if the reference uses NumPy.
            if len(long := [n for n, size in recipe.dims.items() if size > LEAST_TILE]) == 1:
                self._over_budget.append((recipe, _TOO_LARGE))
                self.outgrown.update(long)
            return _TOO_LARGE

    def run(
        self,
        recipe: Recipe,
        case: Case,
        index: int,
        meanwhile: Callable[[], object] = lambda: None,
        in_full: bool = False,
        only: Sequence[Tuning] = (),
    ) -> Attempt:
        """Run the sweep's case number `index`. With `in_full`, warm up and try every tuning."""
        warm_up = in_full or not self._runner.history.most_steps or index % WARM_UP_EVERY == 0
        is_costly = isinstance(recipe, CostlyRecipe)
        warm_up &= in_full or not is_costly

        def run(meanwhile: Callable[[], object] = lambda: None) -> Attempt:
            try:
                return self._under_tunings(case, warm_up, meanwhile, in_full, only, recipe)
            except TooLarge as error:  # there is no memory to judge it
                problem = Problem(Kind.TOO_LARGE, str(error))
                return Attempt(case, self._runner.expect(case), self._runner.history, problem)

        stretched = self._budget and self._budget * (COSTLY_STEPS if is_costly else 1)
        self._runner = replace(self._runner, budget=stretched)
        attempt = run(meanwhile=meanwhile)
        self._budget = self._budget or max(MOST_STEPS, 4 * self._runner.history.most_steps)
        self._runner = replace(self._runner, budget=stretched or self._budget)
        has_chance = self._second_chances and type(recipe) is Recipe
        if attempt.kind == Kind.OVER_BUDGET and has_chance:
            self._second_chances -= 1
            # This lasts until the next case, since shrinking a failure needs the same room.
            self._runner = replace(self._runner, budget=4 * self._budget)
            attempt = run()
        if attempt.problem and attempt.kind in (*_OVER_BUDGET, Kind.TOO_LARGE) and not case.dry:
            self._over_budget.append((recipe, attempt.problem))
        if attempt.kind == Kind.REFUSED and len(case.layouts) == 1:
            self._refused.update(case.layouts.items())
        return attempt

    def _under_tunings(
        self,
        case: Case,
        warm_up: bool = True,
        meanwhile: Callable[[], object] = lambda: None,
        every: bool = False,
        only: Sequence[Tuning] = (),
        recipe: Recipe | None = None,
    ) -> Attempt:
        """Run a case under several tunings. Return the first failure, or else a pass if any."""
        expected, attempts = self._runner.expect(case), []
        if not self._runner.policy.rules:
            self.is_deep |= bool(depth_of(expected.graph).deep)
        for tuning in only or self.tunings.choose(case.tuning, every):
            tuned = replace(case, tuning=tuning)
            attempt = self._runner.attempt(tuned, warm_up, meanwhile, expected)
            if attempt.failed and self._excuses_a_stall:
                self._excuses_a_stall, attempt = False, self._again_if_stalled(attempt)
            self._runner = self._runner.after(attempt)
            self.tunings.record(attempt)
            if attempt.failed:
                return attempt
            attempts.append(attempt)
            if recipe and not attempt.problem:
                self._note_tiles(recipe, attempt)
        # Of the passes, one that followed a stall comes first, so that the verdict learns of it.
        return min(attempts, key=lambda attempt: (bool(attempt.problem), not attempt.stall))

    def _again_if_stalled(self, first: Attempt) -> Attempt:
        """Run again a case that hung or was killed. Return that run if it passes, or `first`."""
        if not first.failure.may_come_of_overload:
            return first
        again = self._runner.attempt(first.case, expected=first.expected)
        return first if again.problem else replace(again, stall=first.problem)

    def _note_tiles(self, recipe: Recipe, attempt: Attempt) -> None:
        fixed = Recipe(**vars(recipe)) if isinstance(recipe, ShortenableRecipe) else recipe
        for kernel, size in attempt.tiles.items():
            if size > self.largest_tiles.get(key := (kernel, attempt.case.tuning), [0])[0]:
                self.largest_tiles[key] = size, fixed

    def _as_long_as_it_runs(self, recipe: Recipe, index: int) -> Swept:
        """Halve a recipe's longest dimension until it can run, leaving out refused layouts."""
        layouts = dict(pair for pair in recipe.layouts.items() if pair not in self._refused)
        if recipe.layouts and not layouts:
            return
        recipe = replace(recipe, layouts=layouts)
        is_one_long = sum(size > LEAST_TILE for size in recipe.dims.values()) == 1
        while True:
            name = max(recipe.dims, key=recipe.dims.__getitem__, default="")
            shorter = halved(self._runner.domain, recipe, name)
            if not (shorter and is_one_long and recipe.dims[name] > self._longest.get(name, inf)):
                case = self.make(recipe)
                found = case if isinstance(case, Problem) else self.run(recipe, case, index)
                if not (shorter and found.kind in _TOO_COSTLY):
                    yield recipe, found
                    return
                if is_one_long and found.kind != Kind.OUT_OF_MEMORY:
                    self._longest[name] = shorter.dims[name]
            recipe = shorter

    def _elements(self, recipe: Recipe) -> int:
        return self._runner.domain.elements(recipe.dims, recipe.scalars)


def _is_much_longer(recipe: Recipe, other: Recipe) -> bool:
    """Whether a recipe is over three times as long as another, along the longest axis of both."""
    longest = {max(r.dims, key=r.dims.__getitem__, default="") for r in (recipe, other)}
    return len(longest) == 1 and all(
        recipe.dims.get(n, 0) > 3 * other.dims.get(n, 0) for n in longest
    )
