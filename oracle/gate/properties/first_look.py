"""A cheap look at a case's draws. What it finds is a reason to test them, and no more."""

from itertools import zip_longest

import numpy as np

from oracle.envelope.draws.base import Draws, Outcomes
from oracle.envelope.draws.statistics import SUSPECT, findings_in, looks_wrong
from oracle.model.problem import Problem

from .base import RightRun
from .reseeding import Seeds

FEW_DRAWS = 2**10  # in one call, up to which the frequencies in `FEWEST_CALLS` more are looked at
FEWEST_CALLS, MOST_CALLS = 8, 256  # in a test
DRAWS = 2**21  # that a test aims for, over its calls
# An outcome is watched until it changes, if it is no likelier than this:
WATCHED, WATCHED_AT_AN_END = 0.55, 0.91  # the second is for the first draw and the last
_NO_PAIRS = np.zeros((2, 0), bool)


def calls_to_look(seeds: int) -> int:
    """How many of a case's seeds, after its own, a first look may use."""
    return max(seeds // 8, FEWEST_CALLS)


def usual_calls(draws: int) -> int:
    """How many calls settle a doubt about the frequencies of so many draws."""
    return max(min(DRAWS // draws, MOST_CALLS // 4), FEWEST_CALLS)


def calls_in_doubt(run: RightRun, seeds: Seeds, draws: list[Draws], slack: float) -> int | Problem:
    """How many calls a test needs, if the draws look wrong or one never changes. Otherwise 0."""
    own, size = {x: run.drawn[x] for x in draws}, sum(int(x.telling.sum()) for x in draws)
    pairs = [x.beside_a_sample(outcomes) for x, outcomes in own.items()]
    is_odd = any(looks_wrong(np.hstack(x)) for x in zip_longest(*pairs, fillvalue=_NO_PAIRS))
    wanted = FEWEST_CALLS if size <= FEW_DRAWS and not is_odd else 0
    stuck, calls = _watched(own), list[Outcomes]()
    for number in range(1, 1 + calls_to_look(seeds.count(run))):
        if len(calls) == wanted and not any(x.any() for x in stuck.values()):
            break
        if isinstance(outcomes := seeds.call(run, draws, number), Problem):
            return outcomes
        stuck = {x: stuck[x] & (outcomes[x] == own[x]) for x in draws}
        calls = [*calls, outcomes][:wanted]
    if any(x.any() for x in stuck.values()):
        return MOST_CALLS
    is_odd |= any(x.log_chance < -(SUSPECT**2) / 2 for x in findings_in(calls, slack))
    return usual_calls(size) if is_odd else 0


def _watched(own: Outcomes) -> dict[Draws, np.ndarray]:
    """The draws whose outcomes a right kernel soon changes."""
    chances = {x: np.full(len(outcomes), WATCHED) for x, outcomes in own.items()}
    for end in 0, -1:
        draws = [*own][end]
        chances[draws][np.flatnonzero(draws.telling)[end]] = WATCHED_AT_AN_END
    return {x: x.telling & x.is_rarer(outcomes, chances[x]) for x, outcomes in own.items()}
