"""Which draw decides each element of an output, where a single one does."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate

import numpy as np

from oracle.graph import Graph, Node

from ..rules import RULES, is_elementwise, moves

NONE, SEVERAL = -1, -2  # for an element that depends on no draw, or on more than one


def numbered(draws: Sequence[Node]) -> dict[Node, np.ndarray]:
    """A number for each element of these nodes, counting on from one node to the next."""
    sizes = [math.prod(node.shape) for node in draws]
    ends = zip(draws, sizes, accumulate(sizes), strict=True)
    return {node: np.arange(end - size, end).reshape(node.shape) for node, size, end in ends}


def places_in_outputs(graph: Graph, draws: Sequence[Node]) -> dict[str, np.ndarray]:
    """The outputs that show some of these draws, with the number of each element's."""
    places = {x: np.broadcast_to(SEVERAL, x.shape) for x in graph.draws} | numbered(draws)
    for node in graph.nodes:
        if not places.keys().isdisjoint(node.operands):
            operands = [places.get(x, np.broadcast_to(NONE, x.shape)) for x in node.operands]
            places[node] = np.broadcast_to(_through(node, operands), node.shape)
    found = {name: places[node] for name, node in graph.outputs.items() if node in places}
    return {name: own for name, own in found.items() if (own >= 0).any()}


def _through(node: Node, operands: list[np.ndarray]) -> np.ndarray | int:
    if node.primitive in moves.RULES:
        return RULES[node.primitive].point(node, *operands)
    return reduce(_together, operands) if is_elementwise(node) else SEVERAL


def _together(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where((a == NONE) | (a == b), b, np.where(b == NONE, a, SEVERAL))
