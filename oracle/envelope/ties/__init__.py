"""Ties at the boundary of a top-k or a top-p may fall either way.

A kernel's result shows which tokens it kept. They come first among their ties, and the reference
is bounded in that order. So the kernel keeps as many as the reference, or more that tie with the
last. `rankings` bounds a graph in one order, and `masks` finds the nodes that an order decides.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from oracle.declare.tolerances import Tolerance
from oracle.graph import Arrays, Graph, Node, needed_for

from ..evaluate import bounded_from, bounding, by_number, run_whole, true_from
from ..interval import Interval, choose, hull
from ..rules import RULES, is_elementwise, moves
from .masks import Mask, like_the_scores, masks_of, rising_scores
from .rankings import ZERO, InOrder, Ranking, after, beside, rankings_in

NO_TOKEN = -1
UNTOLD, DROPPED, KEPT = range(3)  # what a result says of a token


class Shown(NamedTuple):
    """An output that shows a mask: each element's token, and its value if that is dropped."""

    output: str
    tokens: np.ndarray
    fill: float
    is_mute: np.ndarray  # where it has that value if the token is kept too, as a factor of 0 gives


class Filter(NamedTuple):
    """A top-k or a top-p that has ties in one case, with the outputs that show each mask."""

    ranking: Ranking
    masks: Mapping[Mask, Sequence[Shown]]
    is_last: bool  # False if another filter ranks what it keeps


@np.errstate(all="ignore")
def filters_in(graph: Graph, inputs: Arrays, tolerance: Tolerance) -> list[Filter]:
    """The filters whose ties are open to a kernel, the earliest first."""
    rankings = [x for x in rankings_in(graph) if _may_be_shown(x) and like_the_scores(x)]
    scores = bounded_from(graph, inputs, tolerance, {}, [x.scores for x in rankings])
    masks = {x: masks_of(x, inputs) for x in rankings if _has_ties(x.merits(scores[x.scores]))}
    ranked_by = {mask.node: x.scores for x, own in masks.items() for mask in own}
    filters = []
    for ranking, own in ((x, own) for x, own in masks.items() if own):
        ends = [*(mask.node for mask in own), *graph.outputs.values()]
        made_up = {ranking.scores: rising_scores(ranking)}  # since its own may drop nothing
        runs = [true_from(graph, inputs, {}, ends), true_from(graph, inputs, made_up, ends)]
        merits = ranking.merits(scores[ranking.scores])
        keeping = {x.node: _all_kept(ranking, merits, runs[0][x.node], x.fill) for x in own}
        if_kept = true_from(graph, inputs, keeping, ends)
        shown = {mask: _showing(graph, mask, ranked_by, runs, if_kept) for mask in own}
        if shown and all(shown.values()):
            is_last = after(graph, (x.node for x in own)).isdisjoint(x.scores for x in rankings)
            filters.append(Filter(ranking, shown, is_last))
    return filters


@np.errstate(all="ignore")
def as_kept(
    graph: Graph, filters: list[Filter], inputs: Arrays, tolerance: Tolerance, result: Arrays
) -> Graph:
    """The graph with each filter's ties broken as a kernel's result shows."""
    for ranking, masks, is_last in filters:
        scores = bounded_from(graph, inputs, tolerance, {}, [ranking.scores])[ranking.scores]
        merits = ranking.merits(scores)
        read = {x: ranking.in_rows(_read(x, own, result)).low for x, own in masks.items()}
        votes = np.sum([own == KEPT for own in read.values()], axis=0)
        is_untold = np.any([own == UNTOLD for own in read.values()], axis=0)
        order = np.lexsort([is_untold, votes, np.where(votes | is_untold, merits.high, merits.low)])
        count = (votes > 0).sum(-1) if is_last else None
        bounds = InOrder(bounding(graph, inputs, tolerance), ranking, merits, order, count)
        wanted = by_number([mask.node for mask in masks])
        part = replace(graph, nodes=needed_for(wanted.values()), outputs=wanted)
        drawn = dict(graph.drawn)
        for mask, value in zip(masks, run_whole(bounds, part, inputs).values(), strict=True):
            is_read = is_last and any(x.output in result for x in masks[mask])
            rows = ranking.in_rows(value)
            rows = _with_ties(rows, mask.fill, merits, bounds.places, read[mask], is_read)
            drawn[mask.node] = ranking.in_place(rows)
        # A sorted value that is returned too may be any of its rivals'.
        unmasked = after(graph, ranking.sorts, [mask.node for mask in masks])
        is_held = graph.cotangents or unmasked.isdisjoint(graph.outputs.values())
        graph = replace(
            graph,
            drawn=drawn,
            chosen={**graph.chosen, **bounds.orders} if is_held else graph.chosen,
        )
    return graph


@np.errstate(all="ignore")
def order_explains(graph: Graph, filters: list[Filter], inputs: Arrays) -> bool:
    """Whether the orders that `as_kept` chose are enough to make the reference keep the same."""
    masks = [mask for own in filters for mask in own.masks]
    values = true_from(replace(graph, drawn={}), inputs, {}, [mask.node for mask in masks])
    for node, fill in masks:
        followed, is_dropped = Interval.of(graph.drawn[node]), values[node] == fill
        if np.where(is_dropped, ~followed.contains(fill), _is_all(followed, fill)).any():
            return False
    return True


def _with_ties(
    rows: Interval,
    fill: float,
    merits: Interval,
    places: np.ndarray,
    read: np.ndarray,
    is_read: bool,
) -> Interval:
    """A mask with the further tokens that a kernel keeps, if they tie with the reference's last.

    Unless it `is_read`, a token that the result lacks may have been dropped by a later filter.
    """
    may_drop, kept, dropping = rows.contains(fill), read == KEPT, Interval(fill, fill, rows.nan)
    best_dropped = np.max(merits.high, -1, initial=-np.inf, where=may_drop, keepdims=True)
    result = choose((read == UNTOLD) & (merits.low <= best_dropped), hull(rows, dropping), rows)
    may_keep = ~_is_all(rows, fill)
    for inside in may_keep, ~may_drop:
        last = np.where(inside, places, np.inf).argmin(-1, keepdims=True)
        edge = np.min(merits.low, -1, initial=np.inf, where=inside, keepdims=True)
        ties = may_drop & (merits.high >= edge) & inside.any(-1, keepdims=True)
        ties &= places < np.take_along_axis(places, last, -1)
        like = rows.moved(lambda x, last=last: np.take_along_axis(x, last, -1))  # type: ignore[misc]
        like = choose(like.contains(fill), like, beside(like))
        result = choose(ties, choose(kept, like, hull(result, like)), result)
    return choose(may_drop & (read == DROPPED) & is_read, dropping, result)


def _is_all(x: Interval, fill: float) -> np.ndarray:
    """Where it can be nothing but the fill."""
    return (fill - ZERO <= x.low) & (x.high <= fill + ZERO)


def _has_ties(merits: Interval) -> bool:
    low, high = np.sort(merits.low, -1), np.sort(merits.high, -1)
    return bool((high[..., :-1] >= low[..., 1:]).any())


def _may_be_shown(ranking: Ranking) -> bool:
    """Whether some output comes of it, and has room for all its tokens."""
    size = np.prod(ranking.scores.shape)
    outputs = (x for x in ranking.graph.outputs.values() if x not in ranking.sorts)
    return any(x in ranking.later and np.prod(x.shape) >= size for x in outputs)


def _showing(
    graph: Graph,
    mask: Mask,
    ranked_by: Mapping[Node, Node],
    runs: list[dict[Node, np.ndarray]],
    if_kept: Mapping[Node, np.ndarray],
) -> list[Shown]:
    """The outputs in which all the tokens that the reference drops have one value."""
    tokens = {mask.node: np.arange(np.prod(mask.node.shape)).reshape(mask.node.shape)}
    for node in graph.nodes:
        if ranked_by.get(node) in tokens:
            tokens[node] = tokens[ranked_by[node]]
        elif not tokens.keys().isdisjoint(node.operands):
            operands = [tokens.get(x, np.broadcast_to(NO_TOKEN, x.shape)) for x in node.operands]
            if node.primitive in moves.RULES:
                tokens[node] = RULES[node.primitive].point(node, *operands)
            elif is_elementwise(node):
                tokens[node] = np.broadcast_to(reduce(np.maximum, operands), node.shape)
    dropped = [np.append(x[mask.node].astype(float) == mask.fill, False) for x in runs]
    found = []
    for name, node in graph.outputs.items():
        if node in tokens and not name.startswith("grad:"):
            pairs = zip(runs, dropped, strict=True)
            fills = np.concatenate([x[node][own[tokens[node]]].astype(float) for x, own in pairs])
            if len(fills := np.unique(fills[~np.isnan(fills)])) == 1:
                fill = float(fills[0].astype(node.dtype))
                is_mute = if_kept[node].astype(node.dtype).astype(float) == fill
                found.append(Shown(name, tokens[node], fill, is_mute))
    return found


def _all_kept(ranking: Ranking, merits: Interval, mask: np.ndarray, fill: float) -> np.ndarray:
    """A mask's values, with that of each row's worst kept token for those that it drops."""
    rows = np.moveaxis(mask, ranking.axis, -1)
    is_dropped = rows.astype(float) == fill
    worst = np.where(is_dropped, np.inf, merits.low).argmin(-1, keepdims=True)
    kept = np.where(is_dropped, np.take_along_axis(rows, worst, -1), rows)
    return np.moveaxis(kept, -1, ranking.axis)


def _read(mask: Mask, showing: Sequence[Shown], result: Arrays) -> np.ndarray:
    """What a result says of each token. NaN says nothing."""
    read = np.full(mask.node.shape, UNTOLD)
    for output, tokens, fill, is_mute in (x for x in showing if x.output in result):
        got, has_token = result[output].astype(float), tokens != NO_TOKEN
        says = np.where(got == fill, np.where(is_mute, UNTOLD, DROPPED), KEPT)
        np.maximum.at(read.reshape(-1), tokens[has_token], (says * ~np.isnan(got))[has_token])
    return read
