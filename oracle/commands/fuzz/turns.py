"""A job's work in a campaign: turns, each for the subject that has had least time.

A turn runs the corpus, then random recipes, then Hypothesis's targeted search for those that use
most of the envelope. That varies one example many times over, so by itself it meets few shapes.
"""

import copy
import math
import random
import time
from contextlib import suppress
from dataclasses import dataclass, replace

import hypothesis
import jax
from hypothesis import HealthCheck, Phase
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.errors import Unsatisfiable

from oracle.cases.strategies import RecipeChooser, recipes
from oracle.cases.sweep import gate_recipes
from oracle.deadline import TimeIsUp
from oracle.declare.targets import Check
from oracle.engine import Engine
from oracle.model.case import Recipe
from oracle.parallel import Send
from oracle.storage.corpus import Corpus

from .subject_fuzzer import JobStarted, SubjectFuzzer

TURN_SECONDS = 20.0
# JAX, Triton and torch keep what they have traced or compiled for each new shape.
FORGET_AFTER_CASES = 1000
RESTART_AFTER_CASES = 5000
# Limits on a case's input elements, each listed as often as it is to be chosen.
RANDOM_LIMITS = [2**11] * 80 + [2**14] * 40 + [2**17] * 6 + [2**20]
TARGETED_LIMITS = [2**11, 2**14]
TARGETED_SHARE = 1 / 3  # of a turn
TARGETED_CASES = range(10, 1001)
RETRY_SHARE = 0.02  # of the recipes at costly sizes, since other scalars may cost less
SIZE_COST = 1e-4  # of the envelope, for each doubling: else the search drifts to large cases


@dataclass(frozen=True)
class FuzzTask:
    """The `Task` of fuzzing every check for some seconds. `corpora` has one for each check."""

    seed: int
    seconds: float
    corpora: list[Corpus]

    def __call__(self, engine: Engine, checks: list[Check], send: Send) -> None:
        rng, pictures = random.Random(self.seed), engine.settings.pictures
        fuzzers = [
            SubjectFuzzer(index, engine.runner(check), corpus, rng.getrandbits(32), send, pictures)
            for index, (check, corpus) in enumerate(zip(checks, self.corpora, strict=True))
        ]
        for fuzzer in fuzzers:
            fuzzer.not_compared = engine.test_reference(fuzzer.runner.check)
            fuzzer.begin_turn()
            fuzzer.end_turn()
        send(JobStarted())
        rng.shuffle(fuzzers)  # so that jobs with little time cover different subjects
        set_hypothesis_home_dir(engine.settings.out / ".hypothesis")
        self._take_turns(engine, fuzzers, rng)

    def _take_turns(self, engine: Engine, fuzzers: list[SubjectFuzzer], rng: random.Random) -> None:
        deadline, cases = time.monotonic() + self.seconds, 0
        while live := [fuzzer for fuzzer in fuzzers if not fuzzer.is_over]:
            fuzzer = min(live, key=lambda fuzzer: (fuzzer.has_run_minimum, fuzzer.seconds))
            left = deadline - time.monotonic()
            if left <= 0 and fuzzer.has_run_minimum:
                return
            fuzzer.begin_turn()
            _take_turn(fuzzer, min(TURN_SECONDS, left, self.seconds / len(live) / 2), rng)
            fuzzer.end_turn()
            before, cases = cases, sum(fuzzer.cases for fuzzer in fuzzers)
            if before // FORGET_AFTER_CASES != cases // FORGET_AFTER_CASES:
                jax.clear_caches()
            if before // RESTART_AFTER_CASES != cases // RESTART_AFTER_CASES:
                engine.close()


def _take_turn(fuzzer: SubjectFuzzer, seconds: float, rng: random.Random) -> None:
    end = time.monotonic() + seconds
    chooser = RecipeChooser(fuzzer.space, RANDOM_LIMITS, rng.randrange)
    while not fuzzer.is_over:
        if fuzzer.waiting:
            fuzzer.run(fuzzer.waiting.pop(0))
        elif recipe := chooser.fresh():
            if recipe not in fuzzer.costly_sizes or rng.random() < RETRY_SHARE:
                fuzzer.run(recipe)
        elif rng.random() < 0.01:  # a narrow `where` may defeat the chooser, but not the gate
            fuzzer.waiting += gate_recipes(fuzzer.runner.domain, rng.getrandbits(32), 16)
        if fuzzer.has_run_minimum and time.monotonic() > end - TARGETED_SHARE * seconds:
            break
    with suppress(TimeIsUp, Unsatisfiable):
        _targeted_search(fuzzer, end, rng)


def _targeted_search(fuzzer: SubjectFuzzer, end: float, rng: random.Random) -> None:
    """Have Hypothesis seek recipes that use more of the envelope, until the moment `end`."""
    # It follows its target only in the second half of its examples, so they must fit in the time.
    count = int((end - time.monotonic()) * fuzzer.cases / max(fuzzer.seconds, 1e-3))
    best = [entry.recipe for entry in fuzzer.corpus.entries if entry.used]
    costly = copy.deepcopy(fuzzer.costly_sizes)  # Hypothesis needs the same answers throughout
    salt, scores = rng.getrandbits(32), dict[str, float]()

    @hypothesis.seed(rng.getrandbits(64))
    @hypothesis.settings(
        max_examples=min(max(count, TARGETED_CASES[0]), TARGETED_CASES[-1]),
        phases=[Phase.generate, Phase.target],
        database=None,
        deadline=None,
        derandomize=False,
        suppress_health_check=list(HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(recipes(fuzzer.space, TARGETED_LIMITS, best))
    def step(recipe: Recipe) -> None:
        if fuzzer.is_over or time.monotonic() > end:
            raise TimeIsUp  # not an Exception, which Hypothesis would take for a failure
        hypothesis.assume(recipe not in costly)
        if (key := repr(recipe)) not in scores:
            size = math.log2(1 + fuzzer.runner.domain.elements(recipe.dims, recipe.scalars))
            scores[key] = fuzzer.run(replace(recipe, seed=recipe.seed ^ salt)) - SIZE_COST * size
        hypothesis.target(scores[key])

    step()
