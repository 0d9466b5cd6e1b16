"""Bit operations, by which references read and build exponents."""

from collections.abc import Callable

import numpy as np

from oracle.graph import Node
from oracle.model.dtypes import bit_width, integer_limits

from ..interval import Interval, choose, whole_range
from ..precision import Step
from .rule import Rule, beside, computed, on_intervals, widen


def _known_bits(x: Interval) -> tuple[np.ndarray, np.ndarray]:
    """The bits that are surely set, and those that may be. Only shared leading bits are known."""
    low, high = np.asarray(x.low).astype(np.int64), np.asarray(x.high).astype(np.int64)
    unknown = low ^ high
    for shift in 1, 2, 4, 8, 16, 32:
        unknown = unknown | unknown >> shift
    return low & ~unknown, low | unknown


def _from_bits(step: Step, surely: np.ndarray, possibly: np.ndarray) -> Interval:
    signs_differ = (surely < 0) != (possibly < 0)
    bounded = Interval(surely.astype(np.float64), possibly.astype(np.float64))
    return choose(signs_differ, whole_range(step.node.dtype), bounded)


def _bitwise(function: np.ufunc) -> Rule:
    def bounds(step: Step, a: Interval, b: Interval) -> Interval:
        (a_sure, a_may), (b_sure, b_may) = _known_bits(a), _known_bits(b)
        if function is not np.bitwise_xor:
            result = _from_bits(step, function(a_sure, b_sure), function(a_may, b_may))
            # A mask that leaves all the unknown bits alone keeps the order of the values.
            neutral = b_sure if function is np.bitwise_and else ~b_sure
            in_order = (b_sure == b_may) & ((a_sure ^ a_may) & ~neutral == 0)
            masked = a.increasing(lambda end: function(end.astype(np.int64), b_sure) * 1.0)
            return choose(in_order, masked, result)
        unknown = a_sure ^ a_may | b_sure ^ b_may
        return _from_bits(step, (a_sure ^ b_sure) & ~unknown, a_sure ^ b_sure | unknown)

    return Rule(computed(function), on_intervals(bounds))


def _not(step: Step, x: Interval) -> Interval:
    ends = whole_range(step.node.dtype)
    return x.decreasing(lambda end: ends.low + ends.high - end)


def _at_the_top(node: Node, x: np.ndarray, kind: str) -> tuple[np.ndarray, int]:
    """An integer's bits at the top of whole bytes, read as `kind`, and how many lie below them."""
    spare = 8 * node.dtype.itemsize - bit_width(node.dtype)
    whole = widen(np.asarray(x).astype(node.dtype, copy=False))
    return whole.astype(f"{kind}{node.dtype.itemsize}") << spare, spare


def _shift_right(kind: str) -> Rule:
    """A shift that reads its operand as signed ("i", arithmetic) or unsigned ("u", logical)."""

    def point(node: Node, x: np.ndarray, by: np.ndarray) -> np.ndarray:
        bits, spare = _at_the_top(node, x, kind)
        return (bits >> widen(by).astype(bits.dtype) >> spare).astype(x.dtype)

    def bounds(step: Step, x: Interval, by: Interval) -> Interval:
        dtype = step.node.dtype
        shifted = (x * (-by).increasing(np.exp2)).increasing(np.floor)
        reread = (x.low < 0) | (x.high >= 2.0 ** (bit_width(dtype) - 1))
        reread &= (integer_limits(dtype)[0] < 0) != (kind == "i")
        return choose(reread | (by.low < 0), whole_range(dtype), shifted)

    return Rule(point, on_intervals(bounds))


def _shift_left(step: Step, x: Interval, by: Interval) -> Interval:
    shifted = step.wrapped(x * by.increasing(lambda end: np.exp2(np.minimum(end, 64))))
    return choose(by.low < 0, whole_range(step.node.dtype), shifted)


def _reduction(function: np.ufunc) -> Rule:
    def point(node: Node, x: np.ndarray) -> np.ndarray:
        return function.reduce(widen(x), axis=tuple(node.params["axes"]))

    def bounds(step: Step, x: Interval) -> Interval:
        surely, possibly = _known_bits(x)
        folded = point(step.node, surely)
        if function is not np.bitwise_xor:
            return _from_bits(step, folded, point(step.node, possibly))
        unknown = np.bitwise_or.reduce(surely ^ possibly, axis=tuple(step.node.params["axes"]))
        return _from_bits(step, folded & ~unknown, folded | unknown)

    return Rule(point, bounds, follows=beside("axes"))


def _leading_zeros(x: np.ndarray) -> np.ndarray:
    for shift in 1, 2, 4, 8, 16, 32:
        x = x | x >> min(shift, bit_width(x.dtype) - 1)
    return np.bitwise_count(~x)


def _count(function: Callable[[np.ndarray], np.ndarray]) -> Rule:
    def point(node: Node, x: np.ndarray) -> np.ndarray:
        return np.minimum(function(_at_the_top(node, x, "u")[0]), bit_width(node.dtype))

    def bounds(step: Step, x: Interval) -> Interval:
        anything = Interval(0.0, float(bit_width(step.node.dtype)))
        return choose(x.is_point, Interval.of(point(step.node, x.low)), anything)

    return Rule(point, bounds)


RULES = {
    "and": _bitwise(np.bitwise_and),
    "or": _bitwise(np.bitwise_or),
    "xor": _bitwise(np.bitwise_xor),
    "not": Rule(computed(np.invert), _not),
    "shift_left": Rule(computed(np.left_shift), on_intervals(_shift_left)),
    "shift_right_arithmetic": _shift_right("i"),
    "shift_right_logical": _shift_right("u"),
    "reduce_and": _reduction(np.bitwise_and),
    "reduce_or": _reduction(np.bitwise_or),
    "reduce_xor": _reduction(np.bitwise_xor),
    "population_count": _count(np.bitwise_count),
    "clz": _count(_leading_zeros),
}
