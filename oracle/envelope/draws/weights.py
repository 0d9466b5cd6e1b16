"""How likely a sampler may make each token, if ties at the boundary of a filter fall either way.

The reference's sorts are held to one order. Tokens that may tie then share each other's weights.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np

from oracle.graph import Graph, Node, needed_for

from ..evaluate import envelope
from ..interval import Interval, Value, choose
from ..rules.moves import OF_ONE_OPERAND
from ..rules.sorting import over_runs, rank_key
from .base import Setting
from .races import Race, Showing, sorts_before, source_rows

TIE = 2.0**-20  # values this close may become equal, as when they are divided by their sum

Values = Mapping[Node, np.ndarray]


@np.errstate(all="ignore")
def token_weights(
    setting: Setting, race: Race, shown: Showing, values: Values
) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest weight of each token, with a row for each sample."""
    sorts, steps = sorts_before(race), needed_for([race.weights])
    orders = {sort: _order(sort, values) for sort in sorts}
    has_logits = race.are_logits or any(x.primitive == "exp" for x in steps)

    def bounds(*nodes: Node, drawn: Mapping[Node, Value] = {}) -> list[Interval]:
        wanted = {str(index): node for index, node in enumerate(nodes)}
        part = Graph(needed_for(nodes), wanted, chosen=orders, drawn=drawn)
        found = envelope(part, setting.inputs, setting.tolerances[shown.output])
        return [*map(Interval.of, found.values())]

    def widened(x: Interval) -> Interval:
        return x.widened(TIE, TIE * has_logits)

    thresholds = {
        node: _open_at_ties(node, values, *map(widened, bounds(*node.operands)))
        for node in filter(partial(_compares_ranks, sorts), steps)
    }
    weights, *keys = bounds(race.weights, *(x.operands[0] for x in sorts[:1]), drawn=thresholds)
    low, high = race.in_rows(weights.low), race.in_rows(weights.high)
    if race.are_logits:
        low, high = (np.exp(end - high.max(1, keepdims=True)) for end in (low, high))
    else:  # zero's envelope may reach just below it
        low = np.where(high >= 0, np.maximum(low, 0), low)
    if not sorts:
        return low, high

    key, rows = rank_key(sorts[0], keys[0]), source_rows(race)
    key = widened(key.moved(lambda x: x.reshape(-1, x.shape[-1])))
    by_token = np.zeros((2, len(low), max(key.low.shape[1], race.length)))
    by_token[:, np.arange(len(low))[:, None], shown.labels] = low, high
    if key.low.shape != (rows.max() + 1, by_token.shape[2]):
        return by_token[0], by_token[1]
    return _shared_among_ties(key.moved(lambda x: x[rows]), *by_token)


def _compares_ranks(sorts: list[Node], node: Node) -> bool:
    """Whether it compares values of the first sort, as each logit with the k-th largest."""

    def is_sorted_value(x: Node) -> bool:
        source = x.origin([*OF_ONE_OPERAND, "gather"])
        is_result = source in sorts and source.params["result"] == 0
        return (source.operands[0] if is_result else x) is sorts[0].operands[0]

    is_ordering = node.primitive in ("lt", "le", "gt", "ge")
    return bool(sorts) and is_ordering and all(map(is_sorted_value, node.operands))


def _open_at_ties(node: Node, values: Values, a: Interval, b: Interval) -> Interval:
    """Such a comparison is settled by the order, but for all but the first of a row's ties."""
    ties = a.meets(b)
    scores = max((values[x] for x in node.operands), key=np.size)
    first = np.where(ties, scores, -np.inf).argmax(-1)[..., None]
    is_open = ties & (np.arange(ties.shape[-1]) != first)
    return choose(is_open, Interval(0.0, 1.0), Interval.of(values[node]))


def _order(sort: Node, values: Values) -> np.ndarray:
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
