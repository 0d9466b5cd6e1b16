"""The scores that a reference ranks, and its bounds when their ties fall in a given order."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oracle.graph import Graph, Node, needed_for

from ..interval import Interval, Value, choose, moved
from ..row_blocks import Apply
from ..rules import RULES, moves
from ..rules.casts import narrows
from ..rules.sorting import axis_of, in_order, nan_last, rank_key

SORTS = "sort", "top_k"
ZERO = 1e-37  # the envelope of zero may reach so far
_ORDERINGS = {"lt", "le", "gt", "ge"}
_PICKING = {*moves.RULES, *SORTS, "gather", "dynamic_slice", "select_n", "reduce_min", "reduce_max"}


@dataclass(frozen=True, eq=False)
class Ranking:
    """Some scores with their sorts and top-k's. Arrays like the scores have a row's tokens last."""

    graph: Graph
    scores: Node
    axis: int
    sorts: list[Node]

    @cached_property
    def later(self) -> set[Node]:
        """Its sorts, and all that depends on them."""
        return after(self.graph, self.sorts)

    @cached_property
    def sign(self) -> int:
        """1 if the highest scores are the best, as they are unless the lowest are taken."""
        if self.sorts[0].primitive == "top_k":
            return self._nan_end
        orders = [x for x in self.sorts if not x.float_bits]
        takes_front = any(
            x.primitive == "slice" and x.shape != order.shape and not any(x.params["start_indices"])
            for order in orders
            for x in order.users
        )
        return -self._nan_end if takes_front else 1

    def in_rows(self, value: Value) -> Interval:
        return Interval.of(value).moved(lambda x: np.moveaxis(x, self.axis, -1))

    def in_place(self, rows: Value) -> Value:
        return moved(rows, lambda x: np.moveaxis(x, -1, self.axis))

    def merits(self, scores: Value) -> Interval:
        """The scores in rows, with the best as the highest and NaN where the sorts put it."""
        rows = self.in_rows(scores)
        rows = nan_last(rows if self._nan_end > 0 else -rows)
        return rows if self._nan_end == self.sign else -rows

    def own_order(self, order: np.ndarray) -> np.ndarray:
        """Each row's tokens with the worst first, if its first sort puts them in this order."""
        sort, shape = self.sorts[0], self.scores.shape
        tokens = np.arange(math.prod(shape)).reshape(shape)
        for step in (x for x in _way_to(sort) if x.primitive in moves.RULES):
            tokens = RULES[step.primitive].point(step, tokens)
        tokens = np.take_along_axis(np.moveaxis(tokens, axis_of(sort), -1), order, -1)
        places = np.empty(shape, np.intp)
        places.flat[tokens] = np.broadcast_to(np.arange(shape[self.axis]), tokens.shape)
        ends_with_best = (sort.primitive == "sort") == (self._nan_end == self.sign)
        return inverse(np.moveaxis(places, self.axis, -1))[..., :: 1 if ends_with_best else -1]

    @property
    def _nan_end(self) -> int:
        negations = sum(x.primitive == "neg" for x in _way_to(self.sorts[0]))
        return -1 if negations % 2 else 1


def rankings_in(graph: Graph) -> list[Ranking]:
    """Those of float scores, the earliest first."""
    found = defaultdict[tuple[Node, int], list[Node]](list)
    for sort in (x for x in graph.nodes if x.primitive in SORTS):
        way, keys = _way_to(sort), sort.operands[0]
        if keys.float_bits and 0 not in keys.shape and sort.params.get("num_keys", 1) == 1:
            axis = axis_of(sort) % len(keys.shape)
            for step in (x for x in reversed(way) if x.primitive == "transpose"):
                axis = step.params["permutation"][axis]
            found[(way or [sort])[0].operands[0], axis].append(sort)
    return [Ranking(graph, *where, sorts) for where, sorts in found.items()]


def after(graph: Graph, starts: Iterable[Node], stops: Sequence[Node] = ()) -> set[Node]:
    """Some nodes, and all that depends on them other than by way of the `stops`."""
    found = set(starts)
    for node in graph.nodes:
        if node not in stops and not found.isdisjoint(node.operands):
            found.add(node)
    return found


def _keeps_order(node: Node) -> bool:
    """Whether it keeps all scores, and their order or its reverse."""
    if node.primitive == "convert_element_type":
        return bool(node.float_bits and node.operands[0].float_bits) and not narrows(node)
    return node.primitive in ("neg", "transpose", "rev")


def _way_to(sort: Node) -> list[Node]:
    """The steps from the scores to a sort's operand."""
    way, node = list[Node](), sort.operands[0]
    while _keeps_order(node):
        way, node = [node, *way], node.operands[0]
    return way


class InOrder:
    """Bounds each node as `apply` does, for a kernel that ranks the scores as `order` says.

    `order` lists each row's tokens, the worst first. Where the reference cuts a row among tied
    tokens, the kernel may keep more of them. `kept` is how many it has in all, if that is known.
    """

    def __init__(
        self,
        apply: Apply,
        ranking: Ranking,
        merits: Interval,
        order: np.ndarray,
        kept: np.ndarray | None = None,
        widened: Callable[[Interval], Interval] = lambda x: x,
    ) -> None:
        self._apply, self._ranking, self._kept, self._widened = apply, ranking, kept, widened
        self._ranked = merits.moved(lambda x: np.take_along_axis(x, order[..., ::-1], -1))
        self.places = inverse(order) + 1.0  # of each token, from 1 for the worst
        untied = np.asarray(ranking.in_place(ranking.sign * self.places))
        # For the nodes that only pick among the scores: their values, had those no ties.
        self._untied = {ranking.scores: Interval.of(untied)}
        self.orders = {sort: _order_of(sort, untied) for sort in ranking.sorts}
        running_sums = (x for x in ranking.later if x.primitive == "cumsum")
        self._before_top_p = set(needed_for(running_sums))

    def __call__(self, node: Node, operands: list[Value]) -> Value:
        floats = [x for x in node.operands if x.float_bits]
        pairs = zip(node.operands, operands, strict=True)
        untied: list[Value] = [self._untied.get(x, value) for x, value in pairs]
        picks = node.float_bits and (node.primitive in _PICKING or _keeps_order(node))
        if picks and not self._untied.keys().isdisjoint(floats):
            self._untied[node] = Interval.of(self._bounds(node, untied))
        result = self._bounds(node, operands)
        if node not in self._ranking.later or not floats:
            return result
        if node.primitive in _ORDERINGS and self._untied.keys() >= set(floats):
            return self._threshold(node, result, operands, untied)
        if node.primitive == "reduce_sum":
            return self._normaliser(node, result, Interval.of(operands[0]))
        return result

    def _bounds(self, node: Node, operands: list[Value]) -> Value:
        if node in self.orders:
            return in_order(node, operands, self.orders[node])
        return self._apply(node, operands)

    def _threshold(
        self, node: Node, plain: Value, operands: list[Value], untied: list[Value]
    ) -> Interval:
        """A comparison with the k-th score keeps the first k, and may keep those that tie."""
        a, b = (self._widened(Interval.of(x)) for x in operands)
        exact = Interval.of(self._apply(node, untied))
        sizes = [math.prod(x.origin(["broadcast_in_dim"]).shape) for x in node.operands]
        tokens = int(sizes[1] > sizes[0])
        is_mirrored = bool(tokens) != (Interval.of(untied[tokens]).least < 0)
        if_kept = (node.primitive in ("gt", "ge")) != is_mirrored
        keeps_ties = if_kept == (node.primitive in ("ge", "le"))
        is_sure = keeps_ties & ~exact.contains(not if_kept)
        return choose(a.meets(b), choose(is_sure, exact, Interval(0.0, 1.0)), Interval.of(plain))

    def _normaliser(self, node: Node, plain: Value, terms: Interval) -> Value:
        """A sum over the kept tokens has its least term again for each further one that ties."""
        ranked, axes = self._ranked, tuple(node.params["axes"])
        rows, length = ranked.low.shape[:-1], ranked.low.shape[-1]
        is_open = node in self._before_top_p
        if len(axes) != 1 or node.shape != rows or not (is_open or self._kept is not None):
            return plain
        is_term = terms.high > ZERO
        count = np.asarray(is_term.sum(axes))
        is_inside = np.arange(length) < count[..., None]
        edge = np.min(ranked.low, -1, initial=np.inf, where=is_inside, keepdims=True)
        more = (~is_inside & (ranked.high >= edge)).sum(-1) * (count > 0)
        if self._kept is not None and not is_open:
            more = np.clip(self._kept - count, 0, more)
        if not more.any():
            return plain
        low, high = (
            np.min(x, axes, initial=np.inf, where=is_term) for x in (terms.low, terms.high)
        )
        least = beside(Interval(low, high))
        added = Interval(
            0.0 * more if is_open else more * np.maximum(least.low, 0), more * least.high
        )
        total = Interval.of(plain)
        return choose(more > 0, (total + added).widened((more + count) * 2.0**-24), total)


def beside(x: Interval) -> Interval:
    """What a token may have for a value, if one whose score meets its own has this one."""
    return x.widened(0, np.where(np.isfinite(x.magnitude), 2 * (x.high - x.low), 0))


def _order_of(sort: Node, scores: np.ndarray) -> np.ndarray:
    """The order in which a sort puts scores that have no ties."""
    for step in (x for x in _way_to(sort) if x.primitive != "convert_element_type"):
        scores = RULES[step.primitive].point(step, scores)
    key = rank_key(sort, scores).low
    return inverse(np.abs(key).astype(np.intp) - 1)[..., :: 1 if key.flat[0] > 0 else -1]


def inverse(order: np.ndarray) -> np.ndarray:
    """For each row, where each index comes in it."""
    places = np.empty_like(order)
    np.put_along_axis(places, order, np.arange(order.shape[-1]), -1)
    return places
