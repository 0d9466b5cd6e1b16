"""Finding the constants that magnify a float scalar's rounding, as 1 - 0.999 does.

A kernel gets the scalar as float32. The reference has done its sum in Python's float64 before JAX
sees it, so it is traced again with the scalar nudged, and the constants are compared.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from oracle.errors import DeclarationError
from oracle.graph import Graph, Node

from ..precision import FLOAT32

NUDGE = 4 * FLOAT32.unit  # a scalar's own rounding, and that of a step or two such as a power
MAGNIFIED = 4  # times the nudge. Less than this is within the allowances for arithmetic.


def find_scalar_errors(
    graph: Graph, scalars: Mapping[str, Any], traced: Callable[[dict[str, float]], Graph]
) -> bool:
    """Give a "scalar_error" to each such constant. Return False if the scalars surely make none.

    `traced` makes the graph again, with the given scalars replaced.
    """
    nudged = {  # those that float32 cannot hold
        name: x * (1 - NUDGE)
        for name, x in scalars.items()
        if isinstance(x, float) and abs(x) < 1e38 and float(np.float32(x)) != x
    }
    if not any(map(_is_float32_constant, graph.every_node)):  # in another dtype it may have some
        return True
    if nudged:
        with suppress(DeclarationError):  # the reference takes only the values that it was given
            return _compare_constants([*graph.every_node], [*traced(nudged).every_node])
    return False


def _is_float32_constant(node: Node) -> bool:
    return node.primitive == "constant" and node.dtype == np.float32


def _compare_constants(nodes: list[Node], nudged: list[Node]) -> bool:
    if [(x.primitive, x.shape) for x in nodes] != [(x.primitive, x.shape) for x in nudged]:
        return True
    found = False
    for node, other in zip(nodes, nudged, strict=True):
        if _is_float32_constant(node):
            value = node.params["value"].astype(np.float64)
            with np.errstate(invalid="ignore"):
                error = np.nan_to_num(np.abs(other.params["value"] - value), posinf=0)
            if (error > MAGNIFIED * NUDGE * np.abs(value)).any():
                node.params, found = {**node.params, "scalar_error": error}, True
    return found
