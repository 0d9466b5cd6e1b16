"""A job's work in a campaign: turns, each for the subject that has had least time."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass

import jax
from hypothesis.configuration import set_hypothesis_home_dir

from oracle.declare.targets import Check
from oracle.engine import Engine

from .corpus import Corpus
from .events import Started
from .subject_hunt import SubjectHunt
from .turn import take_turn

TURN_SECONDS = 20.0
# JAX, Triton and torch keep what they have traced or compiled for each new shape.
FORGET_AFTER_CASES = 1000
RESTART_AFTER_CASES = 5000


@dataclass(frozen=True)
class Hunt:
    """A task. `corpora` has one for each check."""

    seed: int
    seconds: float
    corpora: list[Corpus]

    def __call__(self, engine: Engine, checks: list[Check], tell: Callable[[object], None]) -> None:
        rng, pictures = random.Random(self.seed), engine.settings.pictures
        hunts = [
            SubjectHunt(index, engine.trial(check), corpus, rng.getrandbits(32), tell, pictures)
            for index, (check, corpus) in enumerate(zip(checks, self.corpora, strict=True))
        ]
        for hunt in hunts:
            hunt.not_compared = engine.test_reference(hunt.trial.check)
            hunt.begin()
            hunt.end()
        tell(Started())
        rng.shuffle(hunts)  # so that jobs with little time cover different subjects
        set_hypothesis_home_dir(engine.settings.out / ".hypothesis")
        self._take_turns(engine, hunts, rng)

    def _take_turns(self, engine: Engine, hunts: list[SubjectHunt], rng: random.Random) -> None:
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
