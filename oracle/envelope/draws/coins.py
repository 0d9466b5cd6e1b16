"""Draws with two outcomes, as in dropout and stochastic rounding.

Outcome 0 is what the reference gives for the lowest random number, and 1 for the highest. The
chance of each is found by bisection, so it does not matter how the reference is written.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property, reduce

import numpy as np

from oracle.errors import DeclarationError
from oracle.graph import Arrays, Node
from oracle.model.problem import WrongOutput, first_marked

from ..admission import admits, allowed_text, number_text, overflowed
from ..interval import Interval, Value
from ..rules.random import at_share
from .base import UNKNOWN, Event, Setting
from .halves import allowed_halves, halves_of
from .places import numbered, places_in_outputs

HALVINGS = 14  # in the search for a chance
PROBED, MOST_PROBES = 4096, 32  # draws, and calls, in which to look for a third outcome
ENOUGH = 64  # draws, to tell from one case that a reference's outcomes cannot be read
_ZERO = 1e-37  # the envelope of zero may reach so far
_HIDDEN = (
    "no output shows how each of these draws fell, so a kernel's cannot be told from wrong ones. "
    "Return the mask too, or the sampled index."
)
_NOT_SHARED = "fall differently from others with which they share one draw in the reference"
_NOT_TWO = (
    "the oracle judges a draw with two outcomes, as in dropout and stochastic rounding, or a "
    "sample of one index by its weight, and this is neither. Pass other noise in as an input."
)

Allowed = Mapping[str, Value]


class Coins:
    """All such draws of a graph, numbered as one row."""

    def __init__(self, setting: Setting, nodes: list[Node]) -> None:
        self._setting, self._numbers = setting, numbered(nodes)
        self._size = sum(x.size for x in self._numbers.values())
        self._places = places_in_outputs(setting.graph, nodes)
        outputs = setting.graph.outputs
        self._packed = {name for name, x in self._places.items() if x.shape != outputs[name].shape}
        is_shown = np.zeros(self._size, bool)
        for name in self._places:
            is_shown |= self._any(name, np.True_)
        for node, numbers in self._numbers.items():
            if not is_shown[numbers].any():
                raise DeclarationError(f"{node.source}: {_HIDDEN}")
        self.output = next(iter(self._places))

    @property
    def sources(self) -> np.ndarray:
        return np.repeat(np.arange(len(self._numbers)), [x.size for x in self._numbers.values()])

    @cached_property
    def telling(self) -> np.ndarray:
        telling = self._are_apart(*self._sides)
        if not telling.any() and self._size >= ENOUGH:
            quarters = (self._at(np.full(self._size, share)) for share in (0.25, 0.75))
            if self._are_apart(*quarters).mean() > 0.5:  # the outcomes at the ends are not defined
                raise DeclarationError(f"{next(iter(self._numbers)).source}: {_NOT_TWO}")
        return telling

    @property
    @np.errstate(invalid="ignore")
    def blurred(self) -> int:
        matters = np.zeros(self._size, bool)
        for name in self._places:
            one, other = (Interval.of(side[name]) for side in self._sides)
            moves = np.fmax(np.abs(one.low - other.low), np.abs(one.high - other.high)) > _ZERO
            matters |= self._any(name, moves & self._judged(name))
        return int((matters & ~self.telling).sum())

    @property
    def rare(self) -> float:
        return 0

    def read(self, result: Arrays) -> np.ndarray | WrongOutput:
        may_be = [np.ones(self._size, bool)] * 2
        for name in filter(result.__contains__, self._places):
            got = halves_of(result[name]) if name in self._packed else result[name]
            fit = [admits(side[name], got) | ~self._judged(name) for side in self._sides]
            before = may_be
            may_be = [x & ~self._any(name, ~own) for x, own in zip(before, fit, strict=True)]
            if (impossible := ~(may_be[0] | may_be[1])).any():
                self._require_two_outcomes()
                return self._impossible(name, got, fit, before, impossible)
        return np.where(may_be[0] & may_be[1], UNKNOWN, may_be[1])

    def follow(self, outcomes: np.ndarray) -> dict[Node, Value]:
        low, high = self._drawn(1.0 * (outcomes == 1)), self._drawn(1.0 * (outcomes != 0))
        if UNKNOWN not in outcomes:
            return dict(low)
        return {x: Interval(low[x].astype(float), high[x].astype(float)) for x in low}

    def beside_a_sample(self, outcomes: np.ndarray) -> list[np.ndarray]:
        sample, likelier = (
            self._are_apart(self._at(shares), self._sides[0])
            for shares in (np.random.default_rng(1).random(self._size), np.full(self._size, 0.5))
        )
        pair = np.array([outcomes == 1, sample])
        return [pair[:, self.telling], (pair == likelier)[:, self.telling]]

    def is_rarer(self, outcomes: np.ndarray, chances: np.ndarray) -> np.ndarray:
        beyond = self._at(np.where(outcomes == 0, chances, 1 - chances))
        not_0, not_1 = (self._are_apart(beyond, side) for side in self._sides)
        return np.where(outcomes == 0, not_0, not_1)

    def events(self) -> list[Event]:
        self._require_two_outcomes()
        low, high = (ends[self.telling] for ends in self._chance)
        outcomes = np.broadcast_to([True, False], (len(low), 2))
        firsts, seconds = np.zeros((2, self._size))
        for name, apart in reversed([*self._apart_in(*self._sides)]):
            for own, side in zip((firsts, seconds), self._sides, strict=True):
                own[self._places[name][apart]] = Interval.of(side[name]).low[apart]
        firsts, seconds = firsts[self.telling], seconds[self.telling]
        scales = 2 * np.frexp(firsts + seconds)[1] + (firsts + seconds < 0)
        return [Event(_in_words(firsts, seconds), outcomes, low, high, True, scales)]

    @cached_property
    def _sides(self) -> tuple[Allowed, Allowed]:
        return self._at(np.zeros(self._size)), self._at(np.ones(self._size))

    @cached_property
    def _chance(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest chance of outcome 0."""
        low, high, step = np.zeros(self._size), np.ones(self._size), 1.0
        for _ in range(HALVINGS):
            step /= 2
            low += step * self._are_apart(self._at(low + step), self._sides[1])
            high -= step * self._are_apart(self._at(high - step), self._sides[0])
        return low, high

    def _drawn(self, shares: np.ndarray) -> dict[Node, np.ndarray]:
        return {node: at_share(node, shares[numbers]) for node, numbers in self._numbers.items()}

    def _at(self, shares: np.ndarray) -> Allowed:
        allowed = self._setting.allowed(self._drawn(shares))
        return {**allowed, **{name: allowed_halves(allowed[name]) for name in self._packed}}

    def _judged(self, name: str) -> np.ndarray:
        """An output's elements that count, and that one draw decides."""
        counts = np.asarray(self._setting.specified.get(name, True))
        return (self._places[name] >= 0) & (counts[..., None] if name in self._packed else counts)

    def _any(self, name: str, marked: np.ndarray | np.bool_) -> np.ndarray:
        """For each draw, whether an element of an output that it decides is marked."""
        found, places = np.zeros(self._size, bool), self._places[name]
        found[places[marked & (places >= 0)]] = True
        return found

    def _apart_in(self, a: Allowed, b: Allowed) -> Iterator[tuple[str, np.ndarray]]:
        """For each output, the elements in which no value is allowed by both."""
        for name in self._places:
            x, y = Interval.of(a[name]), Interval.of(b[name])
            may_agree = x.meets(y) | (x.nan | overflowed(x)) & (y.nan | overflowed(y))
            yield name, ~may_agree & self._judged(name)

    def _are_apart(self, a: Allowed, b: Allowed) -> np.ndarray:
        return reduce(np.logical_or, (self._any(*pair) for pair in self._apart_in(a, b)))

    def _require_two_outcomes(self) -> None:
        """Raise unless each random number gives outcome 0 up to some point, and then outcome 1."""
        rng = np.random.default_rng(0)
        for _ in range(min(-(-PROBED // self._size), MOST_PROBES)):
            lower, higher = map(self._at, np.sort(rng.random((2, self._size)), axis=0))
            not_0, not_1 = (self._are_apart(lower, side) for side in self._sides)
            is_odd = not_0 & (not_1 | self._are_apart(higher, self._sides[1]))
            if odd := [node for node, numbers in self._numbers.items() if is_odd[numbers].any()]:
                raise DeclarationError(f"{odd[0].source}: {_NOT_TWO}")

    def _impossible(
        self,
        name: str,
        got: np.ndarray,
        fit: list[np.ndarray],
        before: list[np.ndarray],
        impossible: np.ndarray,
    ) -> WrongOutput:
        """`fit` marks the elements that each outcome allows, and `before` the draws it may have."""
        places, wrong = self._places[name], ~(fit[0] | fit[1])
        why = "are possible under no draw"
        if not wrong.any():
            wrong = impossible[np.maximum(places, 0)] & ~(fit[0] & fit[1])
            is_shown = (before[0] != before[1])[places][first_marked(wrong)]
            why = f"follow other draws than {self.output}" if is_shown else _NOT_SHARED
        at = first_marked(wrong)
        one, other = (allowed_text(Interval.of(x[name]), at, got.dtype) for x in self._sides)
        what = "half bytes" if name in self._packed else "elements"
        return WrongOutput(
            name,
            f"{wrong.sum()} of {wrong.size} {what} of {name} {why}; first at {list(at)}\n"
            f"  got {number_text(float(got[at]), got.dtype)}   allowed {one} or {other}",
            wrong.any(-1) if name in self._packed else wrong,
        )


def _in_words(firsts: np.ndarray, seconds: np.ndarray) -> str:
    """What outcome 0 does, given a value that each draw has under it and under outcome 1."""
    if not (np.abs(seconds) > _ZERO).any():
        return "keep their value"
    if not (np.abs(firsts) > _ZERO).any():
        return "give zero"
    if (firsts < seconds).all():
        return "give the lower of their two values"
    if (np.abs(firsts) < np.abs(seconds)).all():
        return "give the value nearer to zero"
    return "give what the reference gives for its lowest random number"
