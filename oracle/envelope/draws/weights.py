"""How likely a sampler may make each token, if ties at the boundary of a filter fall either way.

The reference's sorts are held to one order. Tokens that may tie then share each other's weights.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from oracle.graph import Graph, Node, needed_for

from ..evaluate import bounded_from, bounding, by_number, run_whole
from ..interval import Interval
from ..rules.sorting import is_sibling, over_runs, rank_key
from ..ties.rankings import InOrder, inverse, rankings_in
from .base import Setting
from .races import Race, Showing, sorts_before, source_rows

TIE = 2.0**-20  # values this close may become equal, as when they are divided by their sum
SELDOM = 2.0**-16  # a chance that the rounding of a running sum may make

Values = Mapping[Node, np.ndarray]


@np.errstate(all="ignore")
def token_weights(
    setting: Setting, race: Race, shown: Showing, values: Values
) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest weight of each token, with a row for each sample."""
    sorts, steps = sorts_before(race), needed_for([race.weights])
    orders = dict[Node, np.ndarray]()
    for sort in sorts:  # the values and the indices of one sort share its order
        siblings = (x for x in orders if is_sibling(x, sort))
        orders[sort] = orders[known] if (known := next(siblings, None)) else _order(sort, values)
    has_logits = race.are_logits or any(x.primitive == "exp" for x in steps)

    def widened(x: Interval) -> Interval:
        return x.widened(TIE, TIE * has_logits)

    wanted = by_number([race.weights, *(x.operands[0] for x in sorts[:1])])
    part, tolerance = Graph(steps, wanted, chosen=orders), setting.tolerances[shown.output]
    bounds = bounding(part, setting.inputs, tolerance)
    for ranking in (x for x in rankings_in(part) if x.sorts[0] is sorts[0]):
        scores = bounded_from(part, setting.inputs, tolerance, {}, [ranking.scores])
        merits = ranking.merits(widened(Interval.of(scores[ranking.scores])))
        order = ranking.own_order(orders[sorts[0]])
        bounds = InOrder(bounds, ranking, merits, order, widened=widened)
        part = replace(part, chosen={x: orders[x] for x in sorts if x not in ranking.sorts})
    weights, *keys = map(Interval.of, run_whole(bounds, part, setting.inputs).values())
    low, high = race.in_rows(weights.low), race.in_rows(weights.high)
    if race.are_logits:
        low, high = (np.exp(end - high.max(1, keepdims=True)) for end in (low, high))
    else:  # zero's envelope may reach just below it
        low = np.where(high >= 0, np.maximum(low, 0), low)
    if race.is_inverted:
        low, high = _as_inverted(race, low, high)
    if not sorts:
        return low, high

    key, rows = rank_key(sorts[0], keys[0]), source_rows(race)
    key = widened(key.moved(lambda x: x.reshape(-1, x.shape[-1])))
    by_token = np.zeros((2, len(low), max(key.low.shape[1], race.length)))
    by_token[:, np.arange(len(low))[:, None], shown.labels] = low, high
    if key.low.shape != (rows.max() + 1, by_token.shape[2]):
        return by_token[0], by_token[1]
    return _shared_among_ties(key.moved(lambda x: x[rows]), *by_token)


def _as_inverted(race: Race, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A search may end at either end of a row, whatever the weight there, if only very seldom."""
    totals, high = high.sum(1, keepdims=True), high.copy()
    high[:, [0, -1]] = np.maximum(high[:, [0, -1]], SELDOM * totals)
    is_distribution = (low.sum(1, keepdims=True) < 1 + SELDOM) & (totals > 1 - SELDOM)
    return low, np.where(is_distribution | (not race.needs_a_sum_of_one), high, np.nan)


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
    back = inverse(order)
    return np.take_along_axis(low, back, 1), np.take_along_axis(high, back, 1)
