"""Where a right backward pass may differ from the one that JAX derives. It edits a new graph."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from oracle.graph import Node, needed_for
from oracle.model.dtypes import is_float

_ORDERINGS = {"lt", "le", "gt", "ge"}
_RESHAPES = {"reshape", "broadcast_in_dim", "squeeze", "convert_element_type"}
_SCATTERS = {"scatter-max", "scatter-min"}
_TOTALS = {"reduce_sum", "dot_general"}


def allow_other_gradients(
    outputs: Mapping[str, Node], inputs: Sequence[Node], traced: Iterable[Node]
) -> None:
    """`inputs` are those whose gradients are among the outputs. `traced` has every node."""
    values = [x for name, x in outputs.items() if not name.startswith("grad:")]
    _allow(outputs, inputs, values, traced)


def allow_other_own_gradients(
    outputs: Mapping[str, Node], inputs: Sequence[Node], traced: Iterable[Node]
) -> None:
    """For a reference that calls `jax.grad` itself.

    Its forward pass may lead to no output, and must stay tight all the same.
    """
    values = [x for x in outputs.values() if all(n.phase == "forward" for n in needed_for([x]))]
    _allow(outputs, inputs, values, traced)
    for node in needed_for(outputs.values()):
        if node.phase == "residual":
            node.phase = "forward"


def _allow(
    outputs: Mapping[str, Node],
    inputs: Sequence[Node],
    values: Sequence[Node],
    traced: Iterable[Node],
) -> None:
    """`values` are the outputs that are no gradients."""
    nodes, forward = needed_for(outputs.values()), set(needed_for(values))
    varied = set(inputs)
    for node in nodes:
        if varied.intersection(node.operands):
            varied.add(node)
            if node.phase == "forward" and node not in forward:
                node.phase = "residual"
    nodes = [node for node in nodes if node in varied or node.phase == "backward"]
    _open_kinks(nodes, varied)
    _open_wheres(nodes, varied)
    _take_slopes_from_expm1(nodes, traced)
    _save_means(needed_for(outputs.values()))


def _take_slopes_from_expm1(nodes: list[Node], traced: Iterable[Node]) -> None:
    """The slope of expm1, and so of an ELU, may be its value plus one. JAX 0.12 takes exp."""
    values = {node.operands: node for node in traced if node.primitive == "expm1"}
    for node in nodes:
        if node.primitive == "exp" and node.phase == "residual" and node.operands in values:
            node.operands = values[node.operands], _one(node.dtype)
            node.primitive, node.params = "add", {}


def _one(dtype: np.dtype) -> Node:
    return Node("constant", (), {"value": np.ones((), dtype)}, (), dtype)


def _open_kinks(nodes: list[Node], varied: set[Node]) -> None:
    """At a kink, such as a tie in a maximum, the gradient of either side is right."""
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
            at_least_one = replace(
                count, primitive="max", operands=(count, _one(count.dtype)), params={}, users=[]
            )
            node.operands = node.operands[0], at_least_one


def _open_wheres(nodes: list[Node], varied: set[Node]) -> None:
    """A `where` has a kink where its branches meet. Its gradient is a `where` on the same test."""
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
    """JAX asks if x == max(x, ...), which intervals could never be sure of."""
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


def _save_means(nodes: list[Node]) -> None:
    """A backward pass may save a mean rather than x - mean, and subtract it again."""
    again: dict[Node, Node] = {}
    for node in nodes:
        operands = tuple(again.get(operand, operand) for operand in node.operands)
        if node.phase != "forward":
            node.operands = operands
        elif node.primitive == "sub" and _is_mean(mean := node.operands[1]):
            saved = Node("saved", (mean,), {}, mean.shape, mean.dtype, traceback=mean.traceback)
            again[node] = replace(node, operands=(node.operands[0], saved), users=[])
        elif operands != node.operands and node.primitive not in _TOTALS:  # a sum is saved itself
            again[node] = replace(node, operands=operands, users=[])


def _is_mean(node: Node) -> bool:
    scaled = node.origin(_RESHAPES)
    is_scaled = scaled.primitive in ("div", "mul") and is_float(scaled.dtype)
    return is_scaled and scaled.operands[0].origin(_RESHAPES).primitive == "reduce_sum"
