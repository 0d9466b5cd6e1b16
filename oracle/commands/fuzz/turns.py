"""A job's work in a campaign: turns, each for the subject that has had least time."""

import copy
import math
import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import hypothesis
import jax
from hypothesis import HealthCheck, Phase
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.errors import Unsatisfiable

from oracle.cases.strategies import Chooser, recipes
from oracle.cases.sweep import gate_recipes
from oracle.declare.targets import Check
from oracle.engine import Engine
from oracle.model.case import Recipe
from oracle.storage.corpus import Corpus

from .subject_fuzzer import Started, SubjectFuzzer

TURN_SECONDS = 20.0
# JAX, Triton and torch keep what they have traced or compiled for each new shape.
FORGET_AFTER_CASES = 1000
RESTART_AFTER_CASES = 5000
# In input elements, each as often as it is to be chosen.
SCATTER_ROOMS = [2**11] * 80 + [2**14] * 40 + [2**17] * 6 + [2**20]
CLIMB_ROOMS = [2**11, 2**14]
CLIMB_SHARE = 1 / 3  # of a turn
CLIMB_CASES = range(10, 1001)
RETRY_SHARE = 0.02  # of the recipes past the frontier, since other scalars may cost less
SIZE_COST = 1e-4  # of the envelope, for each doubling: else a climb drifts to large cases


@dataclass(frozen=True)
class Hunt:
    """A task. `corpora` has one for each check."""

    seed: int
    seconds: float
    corpora: list[Corpus]

    def __call__(self, engine: Engine, checks: list[Check], tell: Callable[[object], None]) -> None:
        rng, pictures = random.Random(self.seed), engine.settings.pictures
        hunts = [
            SubjectFuzzer(index, engine.runner(check), corpus, rng.getrandbits(32), tell, pictures)
            for index, (check, corpus) in enumerate(zip(checks, self.corpora, strict=True))
        ]
        for hunt in hunts:
            hunt.not_compared = engine.test_reference(hunt.runner.check)
            hunt.begin()
            hunt.end()
        tell(Started())
        rng.shuffle(hunts)  # so that jobs with little time cover different subjects
        set_hypothesis_home_dir(engine.settings.out / ".hypothesis")
        self._take_turns(engine, hunts, rng)

    def _take_turns(self, engine: Engine, hunts: list[SubjectFuzzer], rng: random.Random) -> None:
        deadline, cases = time.monotonic() + self.seconds, 0
        while live := [hunt for hunt in hunts if not hunt.is_over]:
            hunt = min(live, key=lambda hunt: (hunt.has_begun, hunt.seconds))
            left = deadline - time.monotonic()
            if left <= 0 and hunt.has_begun:
                return
            hunt.begin()
            take_turn(hunt, min(TURN_SECONDS, left, self.seconds / len(live) / 2), rng)
            hunt.end()
            before, cases = cases, sum(hunt.cases for hunt in hunts)
            if before // FORGET_AFTER_CASES != cases // FORGET_AFTER_CASES:
                jax.clear_caches()
            if before // RESTART_AFTER_CASES != cases // RESTART_AFTER_CASES:
                engine.close()


class _TimeIsUp(BaseException):
    """Not an Exception, which Hypothesis would take for a failure."""


def take_turn(hunt: SubjectFuzzer, seconds: float, rng: random.Random) -> None:
    end = time.monotonic() + seconds
    chooser = Chooser(hunt.space, SCATTER_ROOMS, rng.randrange)
    while not hunt.is_over:
        if hunt.waiting:
            hunt.follow(hunt.waiting.pop(0))
        elif recipe := chooser.fresh():
            if recipe not in hunt.frontier or rng.random() < RETRY_SHARE:
                hunt.follow(recipe)
        elif rng.random() < 0.01:  # a narrow `where` may defeat the chooser, but not the gate
            hunt.waiting += gate_recipes(hunt.runner.domain, rng.getrandbits(32), 16)
        if hunt.has_begun and time.monotonic() > end - CLIMB_SHARE * seconds:
            break
    with suppress(_TimeIsUp, Unsatisfiable):
        _climb(hunt, end, rng)


def _climb(hunt: SubjectFuzzer, end: float, rng: random.Random) -> None:
    """Hypothesis follows its target in the second half of its examples, so they must fit."""
    count = int((end - time.monotonic()) * hunt.cases / max(hunt.seconds, 1e-3))
    best = [entry.recipe for entry in hunt.corpus.entries if entry.used]
    frontier = copy.deepcopy(hunt.frontier)  # Hypothesis needs the same answers throughout
    salt, scores = rng.getrandbits(32), dict[str, float]()

    @hypothesis.seed(rng.getrandbits(64))
    @hypothesis.settings(
        max_examples=min(max(count, CLIMB_CASES[0]), CLIMB_CASES[-1]),
        phases=[Phase.generate, Phase.target],
        database=None,
        deadline=None,
        derandomize=False,
        suppress_health_check=list(HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(recipes(hunt.space, CLIMB_ROOMS, best))
    def step(recipe: Recipe) -> None:
        if hunt.is_over or time.monotonic() > end:
            raise _TimeIsUp
        hypothesis.assume(recipe not in frontier)
        if (key := repr(recipe)) not in scores:
            size = math.log2(1 + hunt.runner.domain.elements(recipe.dims, recipe.scalars))
            scores[key] = hunt.follow(replace(recipe, seed=recipe.seed ^ salt)) - SIZE_COST * size
        hypothesis.target(scores[key])

    step()
