"""Where a subject's recipes come from: the corpus, an even scatter, and Hypothesis's climb.

Hypothesis varies one example many times over, which suits a climb but meets few shapes.
"""

import copy
import math
import random
import time
from contextlib import suppress
from dataclasses import replace

import hypothesis
from hypothesis import HealthCheck, Phase
from hypothesis.errors import Unsatisfiable

from oracle.generate.case import Recipe
from oracle.generate.draw import Chooser, recipes
from oracle.generate.gate import gate_recipes

from .subject_hunt import SubjectHunt

# In input elements, each as often as it is to be chosen.
SCATTER_ROOMS = [2**11] * 80 + [2**14] * 40 + [2**17] * 6 + [2**20]
CLIMB_ROOMS = [2**11, 2**14]
CLIMB_SHARE = 1 / 3  # of a turn
CLIMB_CASES = range(10, 1001)
RETRY_SHARE = 0.02  # of the recipes past the frontier, since other scalars may cost less
SIZE_COST = 1e-4  # of the envelope, for each doubling: else a climb drifts to large cases


class _TimeIsUp(BaseException):
    """Not an Exception, which Hypothesis would take for a failure."""


def take_turn(hunt: SubjectHunt, seconds: float, rng: random.Random) -> None:
    end = time.monotonic() + seconds
    chooser = Chooser(hunt.space, SCATTER_ROOMS, rng.randrange)
    while not hunt.is_over:
        if hunt.waiting:
            hunt.follow(hunt.waiting.pop(0))
        elif recipe := chooser.fresh():
            if recipe not in hunt.frontier or rng.random() < RETRY_SHARE:
                hunt.follow(recipe)
        elif rng.random() < 0.01:  # a narrow `where` may defeat the chooser, but not the gate
            hunt.waiting += gate_recipes(hunt.trial.domain, rng.getrandbits(32), 16)
        if hunt.has_begun and time.monotonic() > end - CLIMB_SHARE * seconds:
            break
    with suppress(_TimeIsUp, Unsatisfiable):
        _climb(hunt, end, rng)


def _climb(hunt: SubjectHunt, end: float, rng: random.Random) -> None:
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
            size = math.log2(1 + hunt.trial.domain.elements(recipe.dims, recipe.scalars))
            scores[key] = hunt.follow(replace(recipe, seed=recipe.seed ^ salt)) - SIZE_COST * size
        hypothesis.target(scores[key])

    step()
