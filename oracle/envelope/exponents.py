"""The least exponent of a stochastic rounding, as in floor(log2(max(|x|, 2^-6))).

A logarithm is approximate, so that floor could be -7 as well as -6. All subnormals would then lie
on either of two grids, and no result would show how their draws fell. The reference means -6, and
a kernel that took -7 would round with a bias.
"""

from dataclasses import replace

import numpy as np

from oracle.graph import Graph, Node, linked

from .packing import evaluated, number_in
from .rules import is_elementwise

NEARLY_WHOLE = 2.0**-14


def with_least_exponents(graph: Graph) -> Graph:
    """A newly traced graph in which, if it draws, no such floor falls below its bound."""
    floors = [x for x in graph.nodes if x.primitive == "floor"] if graph.draws else []
    found = {x: least for x in floors if (least := _least_of(x)) is not None}
    for floor, least in found.items():
        bound = Node("constant", (), {"value": np.asarray(least, floor.dtype)}, (), floor.dtype)
        floor.primitive, floor.operands = "max", (replace(floor), bound)
    return replace(graph, nodes=linked(graph.outputs.values())) if found else graph


def _least_of(floor: Node) -> float | None:
    """The whole number that a floor's operand starts from, if it is the logarithm of a clamp."""
    steps, numbers, node = list[Node](), dict[Node, np.ndarray](), floor.operands[0]
    while node.operands and is_elementwise(node):
        numbers |= {x: own for x in node.operands if (own := _number(x)) is not None}
        if len(others := [x for x in node.operands if x not in numbers]) != 1:
            return None
        if node.primitive in ("max", "clamp") and any("log" in x.primitive for x in steps):
            bound = next(numbers[x] for x in node.operands if x in numbers)
            given = {**numbers, node: np.array([bound, 2 * bound])}
            least, later = evaluated(steps, given)[steps[-1]].astype(float)
            is_whole = abs(least - np.rint(least)) < NEARLY_WHOLE
            return float(np.rint(least)) if is_whole and later > least else None
        steps, node = [node, *steps], others[0]
    return None


def _number(node: Node) -> np.ndarray | None:
    """A scalar constant, or its logarithm, by which log2 divides."""
    if node.primitive != "log":
        return number_in(node)
    return None if (number := number_in(node.operands[0])) is None else np.log(number)
