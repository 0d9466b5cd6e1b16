"""The precisions that answers may be allowed, below that of their problem's dtypes."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from oracle.graph import Graph, Node, linked

# As entries of tolerances.yaml. Each allows all that earlier ones do.
PRECISIONS: dict[str | None, Mapping[str, Any]] = {
    None: {},
    "tf32": {"matmul": {"operands": "tf32"}},
    "float16": {"matmul": {"operands": "tf32"}, "compute": "float16"},
    "bfloat16": {"compute": "bfloat16"},
}


def with_ends_in(half: np.dtype, graph: Graph) -> Graph:
    """A graph whose wider inputs and outputs may pass through a 16-bit type, as by `.half()`."""

    def cast(node: Node, dtype: np.dtype) -> Node:
        params = {"implied": True}  # so a kernel may also skip it
        return Node("convert_element_type", (node,), params, node.shape, dtype)

    def rounded(node: Node) -> Node:
        return cast(cast(node, half), node.dtype) if node.float_bits > 16 else node

    copies: dict[Node, Node] = {}
    for node in graph.nodes:
        copy = replace(node, operands=tuple(copies[x] for x in node.operands), allowances=None)
        copies[node] = rounded(copy) if node.primitive == "input" else copy
    outputs = {name: rounded(copies[node]) for name, node in graph.outputs.items()}
    unroll = cache(lambda: with_ends_in(half, graph.unrolled)) if graph.unroll else None
    return replace(graph, nodes=linked(outputs.values()), outputs=outputs, unroll=unroll)
