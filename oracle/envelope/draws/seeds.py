"""Which integer inputs do nothing but seed a generator."""

import re
from collections.abc import Iterable

from oracle.graph import Graph, Node, needed_for

_NAMED_SO = re.compile("seed|rng|philox", re.IGNORECASE)


def is_array_of_seeds(graph: Graph, name: str) -> bool:
    def is_in(nodes: Iterable[Node]) -> bool:
        return any(x.primitive == "input" and x.params["name"] == name for x in nodes)

    is_seed = is_in(_keys(graph)) or bool(_NAMED_SO.search(name))
    return bool(graph.draws) and is_seed and not is_in(graph.nodes)


def is_scalar_seed(graph: Graph, other: Graph, name: str) -> bool:
    """`other` is the graph for another value of the scalar."""
    is_seed = _outline(_keys(graph)) != _outline(_keys(other)) or bool(_NAMED_SO.search(name))
    return is_seed and _outline(graph.nodes) == _outline(other.nodes)


def _keys(graph: Graph) -> list[Node]:
    return needed_for(draw.params["key"] for draw in graph.draws)


def _outline(nodes: Iterable[Node]) -> list[object]:
    """All in some nodes that a Python number can change."""
    return [
        (node.primitive, node.shape, node.params["value"].tobytes())
        if node.primitive == "constant"
        else (
            node.primitive,
            node.shape,
            [x for x in node.params.values() if type(x) in (int, tuple)],
        )
        for node in nodes
    ]
