"""Rewrites of a backward pass, where a right one may differ from the one that JAX derives."""

from dataclasses import replace

import numpy as np

from oracle.graph import Differentiation, Graph, Node, needed_for
from oracle.model.dtypes import is_float

_ORDERINGS = {"lt", "le", "gt", "ge"}
_RESHAPES = {"reshape", "broadcast_in_dim", "squeeze", "convert_element_type"}
_SCATTERS = {"scatter-max", "scatter-min"}
_TOTALS = {"reduce_sum", "dot_general", "scan"}
_KINKS = {"kink", "wins", "wins_scatter", "select_and_scatter_add"}


def open_kinks(graph: Graph, of: Differentiation) -> None:
    """Let each comparison that picks a side of a kink go either way at a tie."""
    nodes = [node for node in graph.nodes if node in of.varied or node.phase == "backward"]
    _open_ties(nodes, of.varied)
    _open_wheres(nodes, of.varied)


def is_at_a_kink(node: Node) -> bool:
    return "open_ties" in node.params or node.primitive in _KINKS


def take_slopes_from_expm1(graph: Graph, of: Differentiation) -> None:
    """Replace the exp(x) that JAX 0.12 takes for the slope of expm1(x) by expm1(x) + 1."""
    values = {node.operands: node for node in of.traced if node.primitive == "expm1"}
    for node in graph.nodes:
        if node.primitive == "exp" and node.phase == "residual" and node.operands in values:
            node.operands = values[node.operands], _one(node.dtype)
            node.primitive, node.params = "add", {"from_expm1": True}


def save_means(graph: Graph, of: Differentiation) -> None:
    """Have the backward pass compute each x - mean again, from a "saved" copy of the mean."""
    again: dict[Node, Node] = {}
    for node in needed_for(graph.outputs.values()):
        operands = tuple(again.get(operand, operand) for operand in node.operands)
        if node.phase != "forward":
            node.operands = operands
        elif node.primitive == "sub" and _is_mean(mean := node.operands[1]):
            saved = Node("saved", (mean,), {}, mean.shape, mean.dtype, traceback=mean.traceback)
            again[node] = replace(node, operands=(node.operands[0], saved))
        elif operands != node.operands and node.primitive not in _TOTALS:  # a sum is saved itself
            again[node] = replace(node, operands=operands)


def _one(dtype: np.dtype) -> Node:
    return Node("constant", (), {"value": np.ones((), dtype)}, (), dtype)


def _open_ties(nodes: list[Node], varied: set[Node]) -> None:
    """Give `open_ties` to the comparisons and sorts by which a gradient finds a maximum."""
    # A gradient may order a maximum's operands itself, and then not need the maximum at all.
    rivals = {
        frozenset(node.operands)
        for node in nodes
        if node.primitive in ("max", "min") or (node.phase != "forward" and _orders(node, varied))
    }
    for node in (node for node in nodes if node.phase != "forward"):
        if node.primitive == "eq":
            _name_winner(node)
        is_tie = node.primitive == "eq" and frozenset(node.operands) in rivals
        if is_tie or _orders(node, varied) or node.primitive in ("sort", "top_k"):
            node.params = {**node.params, "open_ties": True}
        if node.primitive == "div" and _counts_winners(count := node.operands[1]):
            # At least one wins a tie, though none is sure to.
            least = replace(count, primitive="max", operands=(count, _one(count.dtype)), params={})
            node.operands = node.operands[0], least


def _open_wheres(nodes: list[Node], varied: set[Node]) -> None:
    """Open the test of each backward `where` at the points where the forward branches meet."""
    kinks: dict[tuple[Node, tuple[int, ...]], Node] = {}
    wheres = [x for x in nodes if x.primitive == "select_n" and _orders(x.operands[0], varied)]
    for where in (node for node in wheres if node.phase == "forward"):
        test, *branches = where.operands
        operands = kinks.get((test, where.shape), test), *test.operands, *branches
        kinks[test, where.shape] = Node("kink", operands, {}, where.shape, test.dtype, "residual")
    for where in (node for node in wheres if node.phase != "forward"):
        test, *branches = where.operands
        where.operands = kinks.get((test, where.shape), test), *branches


def _orders(node: Node, varied: set[Node]) -> bool:
    return node.primitive in _ORDERINGS and node in varied and is_float(node.operands[0].dtype)


def _name_winner(node: Node) -> None:
    """Replace x == max(x, ...), which intervals are never sure of, by a test that x is largest."""
    x, extreme = node.operands[0], node.operands[1].origin(_RESHAPES)
    if extreme.primitive == "gather" and extreme.operands[0].primitive in _SCATTERS:
        scatter = extreme.operands[0]
        is_update = x is scatter.operands[2]
        if is_update or (x.primitive == "gather" and x.operands[0] is scatter.operands[0]):
            node.primitive, node.operands = "wins_scatter", scatter.operands
            least = scatter.primitive == "scatter-min"
            node.params = {**scatter.params, "least": least, "update": is_update}
    if x not in extreme.operands or not is_float(x.dtype):
        return
    if extreme.primitive in ("max", "min"):
        other = extreme.operands[extreme.operands[0] is x]
        node.primitive, node.operands = "ge" if extreme.primitive == "max" else "le", (x, other)
    elif extreme.primitive in ("reduce_max", "reduce_min"):
        node.primitive, node.operands = "wins", (x,)
        node.params = {"axes": extreme.params["axes"], "least": extreme.primitive == "reduce_min"}


def _counts_winners(node: Node) -> bool:
    total = node.origin({*_RESHAPES, "gather"})
    if total.primitive not in ("reduce_sum", "scatter-add"):
        return False
    return total.operands[-1].origin({*_RESHAPES, "select_n"}).primitive in ("wins", "wins_scatter")


def _is_mean(node: Node) -> bool:
    scaled = node.origin(_RESHAPES)
    is_scaled = scaled.primitive in ("div", "mul") and is_float(scaled.dtype)
    return is_scaled and scaled.operands[0].origin(_RESHAPES).primitive == "reduce_sum"
