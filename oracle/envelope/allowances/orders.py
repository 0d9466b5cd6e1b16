"""The overflow that a chain of multiplications meets if a kernel takes it in another order."""

import math
from collections.abc import Sequence

import numpy as np

from oracle.graph import Node

from ..interval import Interval, Value
from ..precision import FLOAT32

MOST_FACTORS = 8  # that are kept of one chain


class _Product(Interval):
    """The bounds of a product that is multiplied again, with its factors."""

    factors: Sequence[Interval]


def is_in_a_chain(node: Node) -> bool:
    beside = (*node.operands, *node.users)
    return 0 < node.float_bits < 64 and any(x.primitive == "mul" for x in beside)


def in_any_order(node: Node, result: Value, operands: Sequence[Value]) -> Value:
    """A multiplication's bounds, with the infinity or NaN of (ac)b where it is (ab)c."""
    if not isinstance(result, Interval):
        return result
    factors = [own for x in operands for own in getattr(x, "factors", [x])][-MOST_FACTORS:]
    factors = list(map(Interval.of, factors))
    if (
        len(factors) > 2
        and not math.prod(max(-x.least, x.most, 1) for x in factors) < FLOAT32.largest
    ):
        peak = math.prod(np.fmax(x.magnitude, 1) for x in factors)
        overflows = (peak >= FLOAT32.largest) & np.isfinite(result.magnitude)
        low = np.where(overflows & (result.low < 0), -np.inf, result.low)
        high = np.where(overflows & (result.high > 0), np.inf, result.high)
        result = Interval(low, high, result.nan | overflows & result.contains(0))
    if all(user.primitive != "mul" for user in node.users):
        return result
    product = _Product(result.low, result.high, result.nan)
    product.factors = factors
    return product
