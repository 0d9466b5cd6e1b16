"""Draws that pick one token among many, as in top-k and top-p sampling.

An outcome is a token as the kernel returns it. Tokens that tie may take each other's places, so a
tie at the boundary of a filter may fall either way.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from oracle.graph import Arrays, Graph, Node, needed_for
from oracle.model.problem import WrongOutput

from ..evaluate import envelope, true_values
from ..interval import Interval, Value
from ..rules.sorting import over_runs, rank_key
from .base import UNKNOWN, Event, Setting
from .races import Race, Showing, races_in, showing, sorts_before, source_rows

NEVER = 2.0**-64  # a chance below this counts as none
TIE = 2.0**-20  # values this close may become equal, as when they are divided by their sum
SURE = 0.9  # of a row's weight: with less than this free of ties, it has no one right sample
TOKEN_GROUPS = 8  # by their chances and by their indices


def picks_in(setting: Setting) -> "dict[Node, Picks]":
    """The picks that a graph's outputs show, by the node that draws for them."""
    graph, races = setting.graph, list(races_in(setting.graph))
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
    def __init__(
        self, setting: Setting, race: Race, shown: Showing, values: Mapping[Node, np.ndarray]
    ) -> None:
        self.output, self.places, self.is_shown = shown.output, shown.places, shown.is_shown
        self._setting, self._race, self._labels = setting, race, shown.labels
        self._samples = np.arange(len(shown.places))
        self._orders = {x: _order(x, values) for x in sorts_before(race)}

    @cached_property
    def telling(self) -> np.ndarray:
        return self.is_judged & (self._is_possible.sum(1) > 1)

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

    @cached_property
    @np.errstate(all="ignore")
    def _weights(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest weight of each token, for each sample."""
        race, setting, sorts = self._race, self._setting, list(self._orders)
        wanted = {"weights": race.weights} | ({"keys": sorts[0].operands[0]} if sorts else {})
        part = Graph(needed_for(wanted.values()), wanted, chosen=self._orders)
        bounds = envelope(part, setting.inputs, setting.tolerances[self.output])
        weights = Interval.of(bounds["weights"]).moved(race.in_rows)
        low, high = weights.low, weights.high
        if race.are_logits:
            low, high = (np.exp(end - high.max(1, keepdims=True)) for end in (low, high))
        else:  # zero's envelope may reach just below it
            low = np.where(high >= 0, np.maximum(low, 0), low)
        if not sorts:
            return low, high

        keys = rank_key(sorts[0], bounds["keys"]).moved(lambda x: x.reshape(-1, x.shape[-1]))
        by_token = np.zeros((2, len(low), max(keys.low.shape[1], race.length)))
        by_token[:, self._samples[:, None], self._labels] = low, high
        rows = source_rows(race)
        if keys.low.shape != (rows.max() + 1, by_token.shape[2]):
            return by_token[0], by_token[1]
        after = needed_for([race.weights])
        sorts_logits = race.are_logits or any(x.primitive == "exp" for x in after)
        keys = keys.widened(TIE, TIE * sorts_logits)
        return _shared_among_ties(keys.moved(lambda x: x[rows]), *by_token)


def _order(sort: Node, values: Mapping[Node, np.ndarray]) -> np.ndarray:
    return np.argsort(rank_key(sort, values[sort.operands[0]]).low, axis=-1, kind="stable")


def _shared_among_ties(
    keys: Interval, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give each token any weight that a token has with which it may tie."""
    order = np.argsort(keys.low, axis=1)
    least, most, low, high = (
        np.take_along_axis(x, order, 1) for x in (keys.low, keys.high, low, high)
    )
    starts = np.ones(order.shape, bool)
    starts[:, 1:] = np.maximum.accumulate(most, 1)[:, :-1] < least[:, 1:]
    low, high = over_runs(np.minimum, low, starts), over_runs(np.maximum, high, starts)
    # A reference may keep all that tie for the last place, where a kernel keeps only some.
    is_tied = over_runs(np.logical_or, ~starts, starts)
    last = np.min(high, axis=1, initial=np.inf, where=high > 0, keepdims=True)
    low = np.where(is_tied & (high == last), np.minimum(low, 0), low)
    back = np.argsort(order, axis=1)
    return np.take_along_axis(low, back, 1), np.take_along_axis(high, back, 1)


def _groups(low: np.ndarray, high: np.ndarray) -> Iterator[tuple[str, np.ndarray, bool]]:
    """Sets of tokens, each with its words, and whether it serves to test independence."""
    shares, index = high / high.sum(1, keepdims=True), np.arange(high.shape[1])
    order = np.argsort(-shares, axis=1, kind="stable")
    ranks = np.argsort(order, axis=1)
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
