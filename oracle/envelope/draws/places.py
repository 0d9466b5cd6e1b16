"""Which draw decides each element of an output, where a single one does."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate

import numpy as np

from oracle.graph import Graph, Node
from oracle.model.dtypes import is_sub_byte

from ..rules import RULES, is_elementwise, moves
from .halves import NONE, places_in_halves

SEVERAL = -2  # for an element that depends on more than one draw


def numbered(draws: Sequence[Node]) -> dict[Node, np.ndarray]:
    """A number for each element of these nodes, counting on from one node to the next."""
    sizes = [math.prod(node.shape) for node in draws]
    ends = zip(draws, sizes, accumulate(sizes), strict=True)
    return {node: np.arange(end - size, end).reshape(node.shape) for node, size, end in ends}


def places_in_outputs(graph: Graph, draws: Sequence[Node]) -> dict[str, np.ndarray]:
    """The outputs that show some of these draws, with the number of each element's.

    If a byte packs two, there is a further axis for its halves.
    """
    halves = dict[Node, np.ndarray]()
    places = {x: np.broadcast_to(SEVERAL, x.shape) for x in graph.draws} | numbered(draws)
    for node in graph.nodes:
        if not places.keys().isdisjoint(node.operands):
            operands = [places.get(x, np.broadcast_to(NONE, x.shape)) for x in node.operands]
            places[node] = np.broadcast_to(_through(node, operands), node.shape)
            if (both := places_in_halves(node, operands, halves)) is not None:
                halves[node] = both
            elif node.primitive == "bitcast_convert_type" and node.operands[0] in halves:
                places[node] = halves[node.operands[0]] if is_sub_byte(node.dtype) else places[node]
    places |= {x: own for x, own in halves.items() if x.dtype.itemsize == 1 and _has_two(own)}
    found = {name: places[node] for name, node in graph.outputs.items() if node in places}
    return {name: own for name, own in found.items() if (own >= 0).any()}


def _has_two(halves: np.ndarray) -> bool:
    return bool(((halves >= 0).all(-1) & (halves[..., 0] != halves[..., 1])).any())


def _through(node: Node, operands: list[np.ndarray]) -> np.ndarray | int:
    if node.primitive in moves.RULES:
        return RULES[node.primitive].point(node, *operands)
    if node.primitive == "bitcast_convert_type" and node.shape != node.operands[0].shape:
        return SEVERAL
    return reduce(_together, operands) if is_elementwise(node) else SEVERAL


def _together(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where((a == NONE) | (a == b), b, np.where(b == NONE, a, SEVERAL))
