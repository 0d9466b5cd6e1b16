"""Writing by index. Updates that meet at one place may be applied in any order."""

from collections.abc import Sequence

import numpy as np

from oracle.graph import Node

from ..interval import NOTHING, Interval, Value, choose, hull
from ..precision import Step
from .indexing import IndexedAccess, Reach, as_indices, scattered, sliced
from .reductions import KINDS, Grouping, at_places, identity
from .rule import Rule, always, never, on_integers, whole, widen


def joined(parts: Sequence[Interval]) -> Interval:
    """The elements of all the parts, as one flat interval."""
    fields = ((x.low, x.high, np.broadcast_to(x.nan, x.low.shape)) for x in parts)
    return Interval(*(np.concatenate(field, None) for field in zip(*fields, strict=True)))


def _along_open_axes(reach: Reach, groups: Grouping) -> Grouping:
    """A grouping in which each group takes in all that lie along the open axes with it."""

    def fold(function: np.ufunc, terms: np.ndarray) -> np.ndarray:
        folded = groups.fold(function, terms)
        return np.broadcast_to(function.reduce(folded, reach.open, keepdims=True), folded.shape)

    return Grouping(fold, lambda values: values.max(initial=0))


def _combining(kind: str, sign: int = 1) -> Rule:
    """The rule for a scatter that reduces each element with the updates that land on it."""
    function, reduce = KINDS[kind]

    def point(node: Node, x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
        groups = at_places(scattered(node).places(indices).reshape(-1), node.shape)
        terms = widen(updates).reshape(-1)
        return function(widen(x), groups.fold(function, terms if sign > 0 else -terms))

    def bounds(step: Step, x: Value, indices: Value, updates: Value) -> Interval:
        shape, reach = step.node.shape, Reach(scattered(step.node), indices)
        size = int(np.prod(shape))
        sent = Interval.of(updates) if sign > 0 else -Interval.of(updates)
        if not reach.open:  # of a padded list, most may be dropped
            own = next(reach.places())
            lands = own < size
            sent = sent.moved(lambda end: np.broadcast_to(end, own.shape)[lands])
            groups = at_places(np.concatenate([np.arange(size), own[lands]]), shape)
            return reduce(step, joined([Interval.of(x), sent]), groups)
        # An update that may land elsewhere may also leave this place as it is.
        unsure = hull(sent, Interval.of(identity(function, np.dtype(float))))
        terms, places = [Interval.of(x)], [np.arange(size)]
        for turn, own in enumerate(reach.places()):
            skipped = reach.astray | reach.sure & bool(turn)
            terms.append(choose(reach.sure, sent, unsure))
            places.append(np.where(skipped, size, own))
        if reach.astray.any():
            lines = at_places(np.where(reach.astray, reach.lines(), size).reshape(-1), shape)
            terms.append(reduce(step, joined([unsure]), _along_open_axes(reach, lines)))
            places.append(np.arange(size))
        return reduce(step, joined(terms), at_places(np.concatenate(places, None), shape))

    return Rule(point, bounds, always if kind in ("max", "min") else on_integers, whole)


def _set_point(
    access: IndexedAccess, x: np.ndarray, indices: np.ndarray, updates: np.ndarray
) -> np.ndarray:
    x, updates = (x, updates) if x.dtype == updates.dtype else (widen(x), widen(updates))
    result = np.append(x, np.zeros((), x.dtype))
    result[access.places(indices)] = updates
    return result[:-1].reshape(x.shape)


def _set(access: IndexedAccess, x: Value, indices: Value, updates: Value) -> Value:
    """Bound a scatter that overwrites. Of several updates to one place, any may be the last."""
    reach, shape, size = Reach(access, indices), access.operand, int(np.prod(access.operand))
    sent, tries = Interval.of(updates), list(reach.places())

    def written(terms: Interval, groups: Grouping) -> Interval:
        low = groups.fold(np.minimum, np.where(terms.must_be_nan, np.inf, terms.low))
        high = groups.fold(np.maximum, np.where(terms.must_be_nan, -np.inf, terms.high))
        low, high = (np.where(low > high, np.nan, end) for end in (low, high))
        return Interval(low, high, groups.any(terms.nan))

    groups = at_places(np.concatenate(tries, None), shape)
    is_plain = not reach.open and groups.sum(np.ones(sent.low.size)).max(initial=0) <= 1
    if is_plain and isinstance(x, np.ndarray) and isinstance(updates, np.ndarray):
        return _set_point(access, x, reach.indices.low, updates)
    result = written(joined([sent] * len(tries)), groups)
    if reach.astray.any():
        lines = at_places(np.where(reach.astray, reach.lines(), size).reshape(-1), shape)
        result = hull(result, written(joined([sent]), _along_open_axes(reach, lines)))
    replaced = at_places(tries[0].reshape(-1), shape).any(reach.sure.reshape(-1))
    return hull(result, choose(replaced, NOTHING, Interval.of(x)))


def _update_window(node: Node) -> IndexedAccess:
    return sliced(node.shape, node.operands[1].shape)


RULES = {
    "scatter": Rule(
        lambda node, *operands: _set_point(scattered(node), *operands),
        lambda step, *operands: _set(scattered(step.node), *operands),
        never, whole, computes=False,
    ),
    "dynamic_update_slice": Rule(
        lambda node, x, new, *starts: _set_point(_update_window(node), x, np.array(starts), new),
        lambda step, x, new, *starts: _set(_update_window(step.node), x, as_indices(starts), new),
        always, whole,
    ),
    "scatter-add": _combining("sum"),
    "scatter-sub": _combining("sum", -1),
    "scatter-mul": _combining("prod"),
    "scatter-max": _combining("max"),
    "scatter-min": _combining("min"),
}  # fmt: skip
