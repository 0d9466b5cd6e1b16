"""What the oracle must know of a primitive."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from oracle.dtypes import is_float

from ..graph import Node
from ..interval import Interval, Value
from ..precision import Step


def always(node: Node) -> bool:
    return True


def on_integers(node: Node) -> bool:
    return not is_float(node.dtype)


@dataclass(frozen=True)
class Rule:
    """
    point(node, *arrays): the result, with floats worked in float64 or better.
    bounds(step, *values): every result that a right kernel may give.
    exact(node): whether known operands leave just one right result, so that `point` serves.
    """

    point: Callable[..., np.ndarray]
    bounds: Callable[..., Value]
    exact: Callable[[Node], bool] = on_integers


def widen(array: np.ndarray) -> np.ndarray:
    return np.asarray(array, np.float64) if is_float(array.dtype) else array


def computed(function: Callable[..., Any]) -> Callable[..., np.ndarray]:
    """A `point` from a NumPy function that needs none of the node's parameters."""
    return lambda node, *arrays: function(*map(widen, arrays))


def on_intervals(bounds: Callable[..., Value]) -> Callable[..., Value]:
    """A `bounds` that takes known operands as intervals too."""

    def lifted(step: Step, *values: Value) -> Value:
        return bounds(step, *map(Interval.of, values))

    return lifted
