"""Primitives of backward passes: max pooling's, and those that allowances/gradients.py makes."""

import math

import numpy as np

from oracle.graph import Node

from ..interval import Interval, Value
from ..precision import Step
from .indexing import Reach, scattered
from .logic import truth
from .reductions import at_places, pooled, sum_bounds
from .rule import Rule, beside, never, on_integers, on_intervals, whole, widen
from .scatters import joined


def _kink(step: Step, test: Interval, a: Interval, b: Interval, *cases: Interval) -> Value:
    """The test of a `where`, open at a tie if both branches meet there."""
    tie = a.meets(b) & cases[0].meets(cases[1]) & step.allows("either_side_of_kink")
    return truth((test.low > 0) & ~tie, (test.high > 0) | tie)


def _leads(x: Interval, axes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Where an element is surely the only largest along the axes, and where it may be a largest."""
    possibly = ~(x.high < x.low.max(axes, keepdims=True, initial=-np.inf)) | x.nan
    return possibly & (possibly.sum(axes, keepdims=True) == 1), possibly


def _wins_point(node: Node, x: np.ndarray) -> np.ndarray:
    x = -widen(x) if node.params["least"] else widen(x)
    return x == x.max(tuple(node.params["axes"]), keepdims=True, initial=-np.inf)


def _wins(step: Step, x: Interval) -> Value:
    if not step.allows("either_side_of_kink") and x.is_point.all():
        return _wins_point(step.node, x.low)
    axes = tuple(step.node.params["axes"])
    surely, possibly = _leads(-x if step.node.params["least"] else x, axes)
    if not x.nan.any():
        return truth(surely, possibly)
    # Where NaN is the maximum, JAX's gradient is 0 / 0.
    nan = np.broadcast_to(x.nan, x.low.shape).any(axes, keepdims=True)
    return Interval((surely & ~nan) * 1.0, possibly * 1.0, nan)


def _wins_scatter(
    node: Node, x: Value, indices: Value, updates: Value, *, open_ties: bool
) -> Value:
    """For each update of a scatter-max: whether it wins at its place, or else what was there."""
    reach, size = Reach(scattered(node), indices), math.prod(node.operands[0].shape)
    places = next(reach.places()).reshape(-1)
    terms = joined([-y if node.params["least"] else y for y in map(Interval.of, (x, updates))])
    groups = at_places(np.concatenate([np.arange(size), places]), (size,))
    possibly = ~(terms.high < groups.spread(groups.fold(np.maximum, terms.low)))
    surely = possibly & (groups.spread(groups.sum(possibly)) == 1) if open_ties else possibly
    own = slice(size, None) if node.params["update"] else np.minimum(places, size - 1)
    surely, possibly = (mask[own].reshape(node.shape) for mask in (surely, possibly))
    return truth(surely & (not reach.open), possibly | bool(reach.open))


def _pool_windows(node: Node, x: Interval) -> tuple[Interval, np.ndarray]:
    """A row for each window: its values, negated for min pooling, and their flat places."""
    x = x if node.params["select_prim"].name == "ge" else -x
    size, width = x.low.size, math.prod(node.params["window_dimensions"])
    low, high = (pooled(node, end, -np.inf).reshape(-1, width) for end in (x.low, x.high))
    places = pooled(node, np.arange(size).reshape(x.low.shape), size)
    return Interval(low, high), places.reshape(-1, width)


def _unpool_point(node: Node, source: np.ndarray, x: np.ndarray) -> np.ndarray:
    values, places = _pool_windows(node, Interval.of(x))
    picked = np.take_along_axis(places, values.low.argmax(1)[:, None], 1)
    return at_places(picked.reshape(-1), node.shape).sum(widen(source).reshape(-1))


def _unpool(step: Step, source: Interval, x: Interval) -> Interval:
    """The gradient of max pooling: each window's goes to its largest element."""
    values, places = _pool_windows(step.node, x)
    surely, possibly = _leads(values, (1,))
    terms = source.moved(lambda end: end.reshape(-1, 1)) * Interval(surely * 1.0, possibly * 1.0)
    terms = terms.moved(lambda end: end[possibly])
    return sum_bounds(step, terms, at_places(places[possibly], step.node.shape))


RULES = {
    "kink": Rule(
        lambda node, test, *rest: np.broadcast_to(test, node.shape),
        on_intervals(_kink), never, computes=False,
    ),
    "wins": Rule(_wins_point, on_intervals(_wins), never, beside("axes"), computes=False),
    "wins_scatter": Rule(
        lambda node, *xs: np.asarray(_wins_scatter(node, *xs, open_ties=False)),
        lambda step, *xs: _wins_scatter(step.node, *xs, open_ties=True),
        never, whole, computes=False,
    ),
    "saved": Rule(lambda node, x: x, on_intervals(lambda step, x: x), computes=False),
    "select_and_scatter_add": Rule(
        _unpool_point, on_intervals(_unpool), on_integers, whole, computes=False
    ),
}  # fmt: skip
