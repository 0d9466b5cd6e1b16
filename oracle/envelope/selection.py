"""Indices that a kernel chose, where any choice among near ties is right."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from oracle.errors import DeclarationError
from oracle.graph import Graph, Node, needed_for

from .interval import Interval, Value
from .rules import RULES
from .rules.moves import OF_ONE_OPERAND
from .rules.sorting import CHOOSERS, axis_of, is_sibling, rank_key

Bounds = Callable[[Graph], Mapping[str, Value]]  # what a graph's outputs may be, in this case
_PASSED = (*OF_ONE_OPERAND, "convert_element_type")


def selecting_node(graph: Graph, output: str) -> Node:
    """The top_k, argmax, argmin or sort whose indices the output is."""
    node = graph.outputs[output].origin(_PASSED)
    gives_indices = node.primitive in CHOOSERS and node.params.get("result") != 0
    if gives_indices and node.primitive == "sort":
        carried = node.operands[node.params["result"]].origin(OF_ONE_OPERAND)
        gives_indices = carried.primitive == "iota" and node.params["num_keys"] == 1
    if not gives_indices:
        raise DeclarationError(
            f"{output} is a Selection, so the reference must return it as it comes from "
            "lax.top_k, argmax, argmin or argsort; it may be sliced, reshaped or cast"
        )
    return node


def follow(
    graph: Graph, bounds: Bounds, output: str, chosen: np.ndarray, ordered: bool
) -> Graph | str:
    """The graph with the kernel's choice in place of its own, or why that choice is wrong."""
    node = selecting_node(graph, output)
    if not chosen.size:
        return graph
    key, labels = _rivals(graph, node, bounds)
    rows, ranks = _places(graph.outputs[output], node)
    picks = chosen.reshape(-1).astype(np.int64)

    def describe(pick: int) -> str:
        at = [int(i) for i in np.unravel_index(pick, chosen.shape)]
        return f"{output}{at} is {picks[pick]}"

    length = key.low.shape[1]
    if (outside := (picks < 0) | (picks >= length)).any():
        return f"{describe(int(outside.argmax()))}, but there are {length} to choose from"
    positions = np.argsort(labels, axis=1)[rows, picks]
    taken = np.zeros(key.low.shape, bool)
    taken[rows, ranks] = True
    order = np.full(key.low.shape, -1)
    order[rows, ranks] = positions
    if (differs := order[rows, ranks] != positions).any():
        return f"{describe(int(differs.argmax()))}, and another copy of that choice differs"
    picked = np.zeros(key.low.shape, bool)
    picked[rows, positions] = True
    if (short := picked.sum(1) < taken.sum(1)).any():
        own = np.flatnonzero(rows == short.argmax())
        again = next(i for n, i in enumerate(own) if positions[i] in positions[own[:n]])
        return f"{describe(int(again))}, which is chosen twice"

    # Fill in the ranks that the kernel did not give, in the order most in its favour.
    kindest = np.argsort(key.high, axis=1, kind="stable")
    is_picked = np.take_along_axis(picked, kindest, 1)
    order[~taken] = kindest[~is_picked]
    claimed = order.copy()
    if not ordered:
        claimed[taken] = kindest[is_picked]
    if wrong := _first_inversion(key, claimed):
        row, early, late = wrong
        blamed, rival = (early, late) if picked[row, early] else (late, early)
        pick = int(np.flatnonzero((rows == row) & (positions == blamed))[0])
        scores = [_score(node, key, row, position) for position in (blamed, rival)]
        return (
            f"{describe(pick)}, whose score is {scores[0]}, but {labels[row, rival]} must come "
            f"{'before' if blamed == early else 'after'} it, with {scores[1]}"
        )
    shape = list(node.operands[0].shape)
    shape.append(shape.pop(axis_of(node)))
    siblings = [x for x in graph.nodes if is_sibling(x, node)]
    return replace(graph, chosen={**graph.chosen, **dict.fromkeys(siblings, order.reshape(shape))})


def _rivals(graph: Graph, node: Node, bounds: Bounds) -> tuple[Interval, np.ndarray]:
    """For each row of candidates: the key that they ascend by, and the index that names each."""
    labelled = node.params["result"] if node.primitive == "sort" else 0
    wanted = {"key": node.operands[0], "labels": node.operands[labelled]}
    # The outputs stay in, since their types say whether this is a 16-bit op.
    wanted |= {f"out:{n}": x for n, x in graph.outputs.items() if not n.startswith("grad:")}
    forward = Graph(needed_for(wanted.values()), wanted, chosen=graph.chosen, drawn=graph.drawn)
    values = bounds(forward)
    length = node.operands[0].shape[axis_of(node)]
    key = rank_key(node, values["key"]).moved(lambda end: end.reshape(-1, length))
    if node.primitive != "sort":
        return key, np.broadcast_to(np.arange(length), key.low.shape)
    labels = np.moveaxis(Interval.of(values["labels"]).low, axis_of(node), -1)
    return key, labels.reshape(-1, length).astype(np.int64)


def _places(output: Node, node: Node) -> tuple[np.ndarray, np.ndarray]:
    """For each element of the output: its row of candidates, and its rank in that row."""

    def moved(step: Node, array: np.ndarray) -> np.ndarray:
        if step is node:
            return array
        before = moved(step.operands[0], array)
        is_move = step.primitive in OF_ONE_OPERAND
        return RULES[step.primitive].point(step, before) if is_move else before

    if node.primitive in ("argmax", "argmin"):
        width, places = 1, np.arange(np.prod(node.shape, dtype=int)).reshape(node.shape)
    else:
        shape = list(node.shape)
        width = shape.pop(axis_of(node))
        places = np.arange(np.prod(node.shape, dtype=int)).reshape(*shape, width)
        places = np.moveaxis(places, -1, axis_of(node))
    return np.divmod(moved(output, places).reshape(-1), width)


def _first_inversion(key: Interval, order: np.ndarray) -> tuple[int, int, int] | None:
    """A row, and two candidates that `order` puts the wrong way round whatever the rounding."""
    low, high = (np.take_along_axis(end, order, 1) for end in (key.low, key.high))
    wrong = np.maximum.accumulate(low, 1) > high
    if not wrong.any():
        return None
    row, late = np.unravel_index(wrong.argmax(), wrong.shape)
    early = np.argmax(low[row, :late] > high[row, late])
    return int(row), int(order[row, early]), int(order[row, late])


def _score(node: Node, key: Interval, row: int, position: int) -> str:
    middle = key.low[row, position] / 2 + key.high[row, position] / 2
    return f"{-middle if node.primitive in ('top_k', 'argmax') else middle:.9g}"
