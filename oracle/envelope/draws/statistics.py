"""Tests of many calls' draws: their frequencies, and their independence.

Each test bounds, and does not estimate, the chance that independent draws would look so. That holds
for any number of draws: by Chernoff's bound for counts, and by Hoeffding's for sums of signs.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import rel_entr

from .base import Draws, Event, Outcomes

PARTS = 16  # into which draws are grouped, by their place and by their chance
SUSPECT = 3.5  # standard deviations, past which a first look leads to a test


class Observed(NamedTuple):
    """An event's chances, and for each call and draw whether it happened."""

    event: Event
    happened: np.ndarray
    low: np.ndarray
    high: np.ndarray
    scales: np.ndarray


class Finding(NamedTuple):
    """The most unlikely thing that one test saw."""

    log_chance: float  # that a right kernel gives something as unlikely in that test, at most
    text: str


def findings_in(calls: Sequence[Outcomes], slack: float) -> Iterator[Finding]:
    """Test the outcomes of an even number of calls. A chance may be off by `slack`."""
    events = defaultdict[str, list[Observed]](list)  # a loop over rows has the same ones in each
    for draws in calls[0] if calls else ():
        taken = np.array([outcomes[draws] for outcomes in calls])[:, draws.telling]
        for event in draws.events():
            happened = event.outcomes[np.arange(taken.shape[1]), taken]
            low, high = np.maximum(event.low - slack, 0), np.minimum(event.high + slack, 1)
            scales = np.broadcast_to(event.scales, low.shape)
            events[event.text].append(Observed(event, happened, low, high, scales))
    joined = [*map(_side_by_side, events.values())]
    halves = [seen for seen in joined if seen.event.tests_independence]
    # Draws that repeat upset the counts too, so independence is tested first.
    yield from (_across_places(seen.happened) for seen in halves)
    yield from map(_across_seeds, (seen for seen in halves if _never_changes(seen)))
    yield from (found for seen in joined for found in _frequencies(seen))
    yield from map(_across_seeds, (seen for seen in halves if not _never_changes(seen)))


def log_chance_of_no_change(draws: Iterable[Draws], slack: float) -> float:
    """A bound on the chance that the draws of some one source all fall as they did before."""
    found = []
    for own in draws:
        event = next(x for x in own.events() if x.tests_independence)
        likelier = np.minimum(np.maximum(event.high, 1 - event.low) + slack, 1)
        sums = np.bincount(own.sources[own.telling], np.log(likelier), own.sources.max() + 1)
        found.append(sums.max())
    return max(found)


def looks_wrong(pair: np.ndarray) -> bool:
    """Whether one call's events differ from a right sample's. It is a reason to test, no more."""
    changes = pair[0].astype(int) - pair[1]
    for from_an_end in changes, changes[::-1]:
        if (np.square(np.cumsum(from_an_end)) > SUSPECT**2 * np.cumsum(np.abs(from_an_end))).any():
            return True
    return _across_places(pair).log_chance < -(SUSPECT**2) / 2


def _side_by_side(parts: list[Observed]) -> Observed:
    events, *arrays = zip(*parts, strict=True)
    return Observed(events[0], *map(np.hstack, arrays))


def _never_changes(seen: Observed) -> bool:
    return bool((seen.happened == seen.happened[0]).all())


def _frequencies(seen: Observed) -> Iterator[Finding]:
    """Count the event in all draws, in groups of them, and in each one."""
    calls, size = seen.happened.shape
    places, chances = np.arange(size), (seen.low + seen.high) / 2
    _, like_sizes = np.unique(2 * seen.scales + (chances > 0.5), return_inverse=True)
    groupings = {
        "": np.zeros(size, int),
        f" in one of {PARTS} stretches": places * PARTS // size,
        " about as far from the end": np.log2(size - places).astype(int),
        " of like chance": np.minimum(chances * PARTS, PARTS - 1).astype(int),
        " of like size and chance": like_sizes,
        " at one place": places,
    }
    for which, groups in groupings.items():
        sums = seen.happened.sum(0), calls * seen.low, calls * seen.high, np.full(size, calls)
        hits, least, most, trials = (np.bincount(groups, own) for own in sums)
        log_chances = _log_chance(hits, least, most, trials)
        at = log_chances.argmin()
        got, low, high = (x[at] / max(trials[at], 1) for x in (hits, least, most))
        yield Finding(
            log_chances[at] + math.log(2 * len(trials)),
            f"of {trials[at]:,.0f} draws{which}, {got:.2%} {seen.event.text}, "
            f"and {_span(low, high)} should",
        )


def _across_seeds(seen: Observed) -> Finding:
    """Count how often a draw changes from one seed to the next."""
    changed = seen.happened[0::2] != seen.happened[1::2]
    nearest_half = np.clip(0.5, seen.low, seen.high)
    at_low, at_high, most = (2 * p * (1 - p) for p in (seen.low, seen.high, nearest_half))
    least, trials = np.minimum(at_low, at_high).mean(), np.array(changed.size)
    log_chance = _log_chance(changed.sum(), least * trials, most.mean() * trials, trials)
    return Finding(
        float(log_chance) + math.log(2),
        f"from one seed to the next {changed.mean():.2%} of {changed.size:,} draws change, and "
        f"{_span(least, most.mean())} should",
    )


def _across_places(happened: np.ndarray) -> Finding:
    """Look for draws that go together, at every distance.

    What changes from one seed to the next is as likely to change one way as the other, whatever its
    chance. So the products of two such changes are fair signs, if the draws are independent.
    """
    changes = happened[0::2].astype(np.int8) - happened[1::2]
    if (size := changes.shape[1]) < 2:
        return Finding(0, "")

    def at_each_distance(x: np.ndarray) -> np.ndarray:
        power = np.square(np.abs(np.fft.rfft(x, 2 * size))).sum(0)
        return np.rint(np.fft.irfft(power, 2 * size)[1:size])

    sums, counts = at_each_distance(changes), at_each_distance(np.abs(changes))
    log_chances = -np.square(sums) / np.maximum(2 * counts, 1)
    at = log_chances.argmin()
    return Finding(
        log_chances[at] + math.log(2 * len(sums)),
        f"draws that lie {at + 1} apart are not independent, in one call or under neighbouring "
        f"seeds: of {counts[at]:,.0f} pairs, {0.5 + sums[at] / max(2 * counts[at], 1):.1%} change "
        "alike with the seed, and half should. Look for a counter that restarts in each row or "
        "program, or a program's number added to the seed",
    )


def _span(low: float, high: float) -> str:
    return " to ".join(dict.fromkeys([f"{low:.2%}", f"{high:.2%}"]))


def _log_chance(
    hits: np.ndarray, least: np.ndarray, most: np.ndarray, trials: np.ndarray
) -> np.ndarray:
    """A bound on the chance of a count so far out, if its mean is from `least` to `most`."""
    mean = np.clip(hits, least, most)
    return -(rel_entr(hits, mean) + rel_entr(trials - hits, np.maximum(trials - mean, 0)))
