"""Bounding only the parts of a huge input that a reference picks: a few experts, or a few pages.

A reference may convert and scale all of its weights, and then take one expert's. Here the taking
comes first, and what it takes becomes an input of its own. No value changes.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import cache, partial

import numpy as np

from oracle.graph import Graph, Node, linked, needed_for

from .evaluate import Inputs, exact_values, given_value
from .rules import RULES, moves
from .rules.rule import Sources, elementwise


def with_excerpts(graph: Graph, huge: Collection[str]) -> Graph:
    """The graph with an input for each slice or gather of what comes of these inputs."""
    copies: dict[Node, Node] = {}
    from_huge: set[Node] = set()
    for node in graph.nodes:
        copy = replace(node, operands=tuple(copies[x] for x in node.operands), allowances=None)
        if copy.operands and copy.operands[0] in from_huge and _takes_rows(copy):
            copy = _taken_first(copy, copy.operands[0], {})
        elif from_huge.intersection(copy.operands) or (_is_input(copy) and _name(copy) in huge):
            from_huge.add(copy)
        copies[node] = copy
    outputs = {name: copies[node] for name, node in graph.outputs.items()}
    unroll = cache(lambda: with_excerpts(graph.unrolled, huge)) if graph.unroll else None
    return replace(graph, nodes=linked(outputs.values()), outputs=outputs, unroll=unroll)


def _takes_rows(node: Node) -> bool:
    """Whether it takes some whole rows along the first axis, at places that no float decides."""
    whole = node.operands[0].shape
    if node.primitive not in ("slice", "gather") or not (node.shape and whole):
        return False
    if node.shape[1:] != whole[1:] or node.shape[0] >= whole[0]:
        return False
    if node.primitive == "slice":
        return True
    dims = node.params["dimension_numbers"]
    picks_rows = dims.start_index_map == dims.collapsed_slice_dims == (0,)
    is_sure = not any(x.float_bits or x.primitive == "draw" for x in needed_for(node.operands[1:]))
    return picks_rows and is_sure and node.params["mode"].name != "FILL_OR_DROP"


def _taken_first(taking: Node, source: Node, made: dict[Node, Node]) -> Node:
    """The rows of `source` that `taking` picks, from as early an operand as has those rows."""
    if source in made:
        return made[source]
    shape = taking.shape[0], *source.shape[1:]
    if cuts := _rows_from(source):
        pairs = zip(source.operands, cuts, strict=True)
        operands = (x if cut is None else _taken_first(taking, x, made) for x, cut in pairs)
        made[source] = replace(source, operands=tuple(operands), shape=shape)
        return made[source]
    rows = _retargeted(taking, source)
    if _is_input(source):
        params = {"name": _name(source), "excerpt": partial(_excerpt, rows)}
        rows = replace(rows, primitive="input", operands=(), params=params)
    made[source] = rows
    return rows


def _rows_from(node: Node) -> Sources:
    """For a step that keeps rows apart: 0 for each operand that has its rows, and else None."""
    rule = RULES.get(node.primitive)
    if not rule or not (rule.follows is elementwise or node.primitive in moves.RULES):
        return None
    cuts = rule.follows(node, 0) or []
    pairs = zip(node.operands, cuts, strict=False)
    are_rows = (cut is None or (cut == 0 and x.shape[0] == node.shape[0]) for x, cut in pairs)
    return cuts if all(are_rows) else None


def _retargeted(taking: Node, source: Node) -> Node:
    """A slice or a gather of the same rows, from another array."""
    rest, params = source.shape[1:], dict(taking.params)
    if taking.primitive == "gather":
        offsets = tuple(range(1, len(source.shape)))
        params["dimension_numbers"] = params["dimension_numbers"]._replace(offset_dims=offsets)
        params["slice_sizes"] = 1, *rest
    else:
        params["start_indices"] = params["start_indices"][0], *(0 for _ in rest)
        params["limit_indices"] = params["limit_indices"][0], *rest
        params["strides"] = (params["strides"] or [1])[0], *(1 for _ in rest)
    operands, shape = (source, *taking.operands[1:]), (taking.shape[0], *rest)
    return replace(taking, operands=operands, params=params, shape=shape, dtype=source.dtype)


def _excerpt(taking: Node, inputs: Inputs) -> np.ndarray:
    whole = given_value(taking.operands[0], inputs)
    if taking.primitive == "slice":
        return RULES["slice"].point(taking, whole)
    indices = taking.operands[1]
    rows = exact_values(Graph(needed_for([indices]), {"rows": indices}), inputs)["rows"]
    return whole[rows.ravel().clip(0, len(whole) - 1)]


def _is_input(node: Node) -> bool:
    return node.primitive == "input"


def _name(node: Node) -> str:
    return node.params["name"]
