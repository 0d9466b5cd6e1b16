"""The values that an integer may take when it packs fields that may each round either way.

A byte whose high half is 3 or 4 and whose low half is 2 is 0x32 or 0x42. An interval would allow
the bytes between them too. So each step of the packing is tried on every value of its operands.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial, reduce

import numpy as np

from oracle.graph import Node
from oracle.model.dtypes import is_float, is_sub_byte

from .interval import Interval, Value
from .rules import RULES, moves
from .rules.casts import codes_between, end_codes

MOST_CHOICES = 256  # for one element. Past that, only its interval is kept.
LISTED = "listed"  # in the params of each node whose values are listed
# An element's possible values or, for a float, their bits. None if they are too many.
Members = frozenset[int] | None
UNLISTED = np.array(None)

ELEMENTWISE = {"and", "or", "xor", "not", "add", "sub", "mul", "neg", "select_n", "max", "min"}
ELEMENTWISE |= {"shift_left", "shift_right_logical", "shift_right_arithmetic", "div", "rem"}
ELEMENTWISE |= {"convert_element_type", "bitcast_convert_type"}
_FOLDS: dict[str, np.ufunc] = {
    "reduce_sum": np.add, "reduce_or": np.bitwise_or, "reduce_xor": np.bitwise_xor,
}  # fmt: skip
_MOST_FOLDED = 16  # fields in a word
_WHOLE = 2**53  # below which an interval's float64 ends hold every integer


class Choices(Interval):
    """Integers that may take only some values of their intervals.

    `members` holds those values for each element, or None where only the interval is known.
    """

    def __init__(self, low: np.ndarray, high: np.ndarray, members: np.ndarray) -> None:
        super().__init__(low, high)
        self.members = np.asarray(members)

    def contains(self, value: np.ndarray | float) -> np.ndarray:
        inside = np.array(super().contains(value))
        asked = inside & (self.low < self.high) & self.members.astype(bool)
        members, values = (np.broadcast_to(x, inside.shape) for x in (self.members, value))
        inside[asked] = _each(operator.contains, members[asked], values[asked])
        return inside

    def reciprocal(self) -> Interval:
        """That of the whole interval, whose ends do not bound it even if 0 is no member."""
        return Interval(self.low, self.high).reciprocal()

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> "Choices":
        return Choices(move(self.low), move(self.high), move(self.members))


def members_of(value: Value) -> np.ndarray:
    """The `members` of any value."""
    if isinstance(value, Choices):
        return value.members
    return np.full((value.low if isinstance(value, Interval) else value).shape, None)


def with_choices(node: Node, bounds: Value, operands: Sequence[Value]) -> Value:
    """A node's bounds, narrowed to the values that it can take if it is `LISTED`."""
    if LISTED not in node.params or not isinstance(bounds, Interval):
        return bounds
    if bounds.low.size and not -_WHOLE < bounds.least <= bounds.most < _WHOLE:
        return bounds
    low, high = (np.array(np.broadcast_to(end, node.shape)) for end in (bounds.low, bounds.high))
    if node.primitive in moves.RULES:
        return Choices(low, high, RULES[node.primitive].point(node, *map(members_of, operands)))
    if not (is_open := low < high).any() or (found := _members(node, operands, is_open)) is None:
        return bounds
    members = np.full(node.shape, None)
    members[is_open] = found
    is_listed = members.astype(bool)
    for ends, extreme in (low, min), (high, max):
        ends[is_listed] = _each(cache(partial(_extreme, extreme, node.dtype)), members[is_listed])
    return Interval(low, high) if node.float_bits else Choices(low, high, members)


def _extreme(which: Callable[..., float], dtype: np.dtype, members: frozenset[int]) -> float:
    """The least or the greatest value among some members. -0 is below +0."""
    values = _from_members(np.array([*members]), dtype).astype(np.float64).tolist()
    return which(values, key=lambda value: (value, math.copysign(1, value)))


def _members(node: Node, operands: Sequence[Value], where: np.ndarray) -> np.ndarray | None:
    """The values that these elements of a node may take. None if its primitive is not followed."""
    if node.primitive == "encode":
        x = Interval.of(operands[0]).moved(lambda end: end[where])
        return _codes(x, node.params["format"])
    xs, dtypes = [Interval.of(x) for x in operands], [x.dtype for x in node.operands]
    if node.primitive in _FOLDS:
        axes, shape = node.params["axes"], node.operands[0].shape
        if not 0 < (count := math.prod(shape[axis] for axis in axes)) <= _MOST_FOLDED:
            return None
        last = range(-len(axes), 0)
        terms = xs[0].moved(lambda x: np.moveaxis(x, axes, last).reshape(*node.shape, count))
        xs = [terms.moved(operator.itemgetter((..., index))) for index in range(count)]
        dtypes *= count
    elif node.primitive not in ELEMENTWISE or not all(_has_few_values(node, x) for x in dtypes):
        return None

    @cache
    def results(*members: Members) -> Members:
        known = [x for x in members if x]
        if len(known) < len(members) or math.prod(map(len, known)) > MOST_CHOICES:
            return None
        grids = np.broadcast_arrays(*np.ix_(*map(sorted, known)))
        arrays = [_from_members(x.ravel(), dtype) for x, dtype in zip(grids, dtypes, strict=True)]
        if node.primitive in _FOLDS:
            result = reduce(_FOLDS[node.primitive], arrays)
        else:
            result = RULES[node.primitive].point(replace(node, shape=arrays[0].shape), *arrays)
        result = result.astype(node.dtype)
        result = result.view(np.uint8) if node.float_bits else result.astype(np.int64)
        return frozenset(result.tolist())

    taken = (x.moved(lambda end: np.broadcast_to(end, node.shape)[where]) for x in xs)
    return _each(results, *map(_listed, taken, dtypes))


def _has_few_values(node: Node, dtype: np.dtype) -> bool:
    return not is_float(dtype) or (is_sub_byte(dtype) and node.primitive == "bitcast_convert_type")


def _listed(x: Interval, dtype: np.dtype) -> np.ndarray:
    """Each element's members, whether they were listed already or fill its interval."""
    if is_float(dtype):
        return _codes(x, dtype)

    @cache
    def whole_numbers(low: float, high: float) -> Members:
        is_few = high - low < MOST_CHOICES and max(-low, high) < _WHOLE
        return frozenset(range(int(low), int(high) + 1)) if is_few else None

    members = members_of(x).copy()
    rest = ~members.astype(bool)
    members[rest] = _each(whole_numbers, x.low[rest], x.high[rest])
    return members


def _codes(x: Interval, dtype: np.dtype) -> np.ndarray:
    """For each element, the bits of each value of a sub-byte float that it may round to."""

    @cache
    def between(low: int, high: int) -> Members:
        return frozenset(codes_between(low, high, dtype).tolist())

    return np.where(x.nan, UNLISTED, _each(between, *end_codes(x, dtype)))


def _from_members(members: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return members.astype(np.uint8).view(dtype) if is_float(dtype) else members.astype(dtype)


def _each(function: Callable[..., object], *arrays: np.ndarray) -> np.ndarray:
    return np.frompyfunc(function, len(arrays), 1)(*arrays)
