"""Draws that pick one token among many, as in top-k and top-p sampling.

An outcome is a token as the kernel returns it.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from oracle.graph import Arrays, Graph, Node
from oracle.model.problem import WrongOutput

from ..evaluate import true_values
from ..interval import Interval, Value
from ..ties.rankings import inverse
from .base import UNKNOWN, Event, Setting
from .inversions import samplers_in
from .races import Race, Showing, showing
from .weights import token_weights

NEVER = 2.0**-64  # a chance below this counts as none
SURE = 0.9  # of a row's weight: with less than this free of ties, it has no one right sample
TOKEN_GROUPS = 8  # by their chances and by their indices


def picks_in(setting: Setting) -> "dict[Node, Picks]":
    """The picks that a graph's outputs show, by the node that draws for them."""
    graph, races = setting.graph, samplers_in(setting.graph, setting.inputs)
    if not races:
        return {}
    named = {str(index): node for index, node in enumerate(graph.nodes)}
    found = true_values(Graph(graph.nodes, named), setting.inputs)
    values = {named[name]: value for name, value in found.items()}
    return {
        race.draw: Picks(setting, race, shown, values)
        for race in races
        if (shown := showing(graph, race, values))
    }


class Picks:
    """The samples of one race. `output` holds them at `places`, as far as each `is_shown`."""

    def __init__(
        self, setting: Setting, race: Race, shown: Showing, values: Mapping[Node, np.ndarray]
    ) -> None:
        self.output, self.places, self.is_shown = shown.output, shown.places, shown.is_shown
        self._setting, self._race, self._labels = setting, race, shown.labels
        self._samples = np.arange(len(shown.places))
        self._weights = token_weights(setting, race, shown, values)

    @cached_property
    def telling(self) -> np.ndarray:
        return self.is_judged & (self._is_possible.sum(1) > 1)

    @property
    def sources(self) -> np.ndarray:
        return np.zeros(len(self._samples), int)

    @property
    def blurred(self) -> int:
        return int((self.is_shown & ~self.is_judged).sum())

    @property
    def rare(self) -> float:
        low, high = (end[self.telling] for end in self._weights)
        least = np.min(low, axis=1, initial=np.inf, where=low > 0) / high.sum(1)
        return float(least[np.isfinite(least)].sum())

    def read(self, result: Arrays) -> np.ndarray | WrongOutput:
        if self.output not in result:
            return np.full(len(self._samples), UNKNOWN)
        got, count = result[self.output], self._is_possible.shape[1]
        tokens = got.reshape(-1)[self.places].astype(np.int64)
        exists = (tokens >= 0) & (tokens < count)
        wrong = self.is_judged & ~(exists & self._is_possible[self._samples, tokens * exists])
        if not wrong.any():
            return np.where(self.is_judged, tokens, UNKNOWN)
        first, where = wrong.argmax(), np.zeros(got.shape, bool)
        where.flat[self.places[wrong]] = True
        at = [int(i) for i in np.unravel_index(self.places[first], got.shape)]
        return WrongOutput(
            self.output,
            f"{wrong.sum()} of {len(wrong)} samples in {self.output} are possible under no draw; "
            f"first at {at}\n  got {tokens[first]}, which is not among the "
            f"{self._is_possible[first].sum()} of {count} that may be drawn there",
            where,
        )

    def follow(self, outcomes: np.ndarray) -> dict[Node, Value]:
        """Any index may have won, where the reference's own order leaves the token out."""
        is_it, winner = self._labels == outcomes[:, None], self._race.winner
        low = is_it.argmax(1)
        high = np.where(is_it.any(1), low, self._race.length - 1)
        return {winner: Interval(*(x.reshape(winner.shape).astype(float) for x in (low, high)))}

    def beside_a_sample(self, outcomes: np.ndarray) -> list[np.ndarray]:
        low, high = self._weights
        rows = self.telling & (low.sum(1) > SURE * high.sum(1))
        low, high = low[rows], high[rows]
        sample = (high / np.random.default_rng(high.size).exponential(size=high.shape)).argmax(1)
        both, halves = np.array([outcomes[rows], sample]), _groups(low, high)
        return [
            np.broadcast_to(tokens, high.shape)[np.arange(len(high)), both]
            for _, tokens, is_half in halves
            if is_half
        ]

    def is_rarer(self, outcomes: np.ndarray, chances: np.ndarray) -> np.ndarray:
        low, high = self._weights
        own = self._samples, np.maximum(outcomes, 0)
        return high[own] * (1 - chances) <= chances * (low.sum(1) - low[own])

    def events(self) -> list[Event]:
        low, high = (end[self.telling] for end in self._weights)

        def event(text: str, tokens: np.ndarray, tests_independence: bool = False) -> Event:
            tokens = np.broadcast_to(tokens, low.shape)
            least, most = low.sum(1, where=tokens), high.sum(1, where=tokens)
            with np.errstate(invalid="ignore"):
                least = np.nan_to_num(least / (least + high.sum(1, where=~tokens)))
                most = np.nan_to_num(most / (most + low.sum(1, where=~tokens)))
            return Event(f"pick {text}", tokens, least, most, tests_independence)

        return [event(*own) for own in _groups(low, high)]

    @cached_property
    def is_judged(self) -> np.ndarray:
        """Which samples count, and come from weights that are a distribution."""
        (low, high), shape = self._weights, self._setting.graph.outputs[self.output].shape
        specified = np.broadcast_to(self._setting.specified.get(self.output, True), shape)
        is_defined = np.isfinite(high).all(1) & (low >= 0).all(1) & (high > 0).any(1)
        return self.is_shown & is_defined & specified.reshape(-1)[self.places]

    @cached_property
    def _is_possible(self) -> np.ndarray:
        high = self._weights[1]
        return high > NEVER * high.max(1, keepdims=True)


def _groups(low: np.ndarray, high: np.ndarray) -> Iterator[tuple[str, np.ndarray, bool]]:
    """Sets of tokens, each with its words, and whether it serves to test independence."""
    shares, index = high / high.sum(1, keepdims=True), np.arange(high.shape[1])
    order = np.argsort(-shares, axis=1, kind="stable")
    ranks = inverse(order)
    ranked = np.take_along_axis(shares, order, 1)
    likelier = np.take_along_axis(np.cumsum(ranked, 1) - ranked, ranks, 1)
    earlier = np.cumsum(shares, 1) - shares

    yield "the likeliest token", ranks == 0, False
    last = np.max(ranks, axis=1, initial=0, where=low > 0, keepdims=True)
    yield "the least likely token that is surely kept", ranks == last, False
    yield "the first token", index == 0, False
    yield "the last token", index == index[-1], False
    for how, before in ("likeliest first", likelier), ("by index", earlier):
        yield f"from the first half of the probability, {how}", before < 0.5, True
        for part in range(TOKEN_GROUPS):
            inside = np.floor(before * TOKEN_GROUPS) == part
            yield f"from part {part + 1} of {TOKEN_GROUPS} of the probability, {how}", inside, False
    yield "from a fixed half of the tokens", np.random.default_rng(0).random(len(index)) < 0.5, True
