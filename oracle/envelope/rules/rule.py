"""What the oracle must know of a primitive."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from oracle.graph import Node
from oracle.model.dtypes import is_float, is_sub_byte

from ..interval import Interval, Value
from ..precision import Step

Sources = list[int | None] | None


def always(node: Node) -> bool:
    return True


def never(node: Node) -> bool:
    return False


def on_integers(node: Node) -> bool:
    return not is_float(node.dtype)


def elementwise(node: Node, axis: int) -> Sources:
    return [axis if x.shape and x.shape[axis] == node.shape[axis] else None for x in node.operands]


def whole(node: Node, axis: int) -> Sources:
    return None


def beside(parameter: str) -> Callable[[Node, int], Sources]:
    """Make the `Rule.follows` of a primitive that works along the axes in `parameter`."""

    def follows(node: Node, axis: int) -> Sources:
        worked, rank = np.atleast_1d(node.params[parameter]), len(node.operands[0].shape)
        if len(node.shape) < rank:
            return [[kept for kept in range(rank) if kept not in worked][axis]]
        return None if axis in worked else [axis] * len(node.operands)

    return follows


@dataclass(frozen=True)
class Rule:
    """How to evaluate one primitive.

    point(node, *arrays): the result, with floats worked in float64 or better.
    bounds(step, *values): every result that a right kernel may give.
    exact(node): whether known operands leave just one right result, so that `point` serves.
    follows(node, axis): for a block of the result along this axis, the axis to cut each operand
        along, or None where all of it is needed. Just None if the result cannot be made in blocks.
    computes: False if it only picks or converts its operands, and does no arithmetic on them.
    """

    point: Callable[..., np.ndarray]
    bounds: Callable[..., Value]
    exact: Callable[[Node], bool] = on_integers
    follows: Callable[[Node, int], Sources] = elementwise
    computes: bool = True


def widen(array: np.ndarray) -> np.ndarray:
    """Floats as float64, and 4-bit integers as bytes, which all of NumPy's functions take."""
    if is_float(array.dtype):
        return np.asarray(array, np.float64)
    return array.astype(np.int8) if is_sub_byte(array.dtype) else array


def computed(function: Callable[..., Any]) -> Callable[..., np.ndarray]:
    """A `point` from a NumPy function that needs none of the node's parameters."""

    def point(node: Node, *arrays: np.ndarray) -> np.ndarray:
        result = function(*map(widen, arrays))
        wraps = is_sub_byte(node.dtype) and not node.float_bits
        return np.asarray(result).astype(node.dtype) if wraps else result

    return point


def on_intervals(bounds: Callable[..., Value]) -> Callable[..., Value]:
    """A `bounds` that takes known operands as intervals too."""

    def lifted(step: Step, *values: Value) -> Value:
        return bounds(step, *map(Interval.of, values))

    return lifted
