"""Finding where a reference encodes FP4 or FP6 by hand, and where it packs 4-bit fields."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np

from oracle.graph import Graph, Node, linked, needed_for
from oracle.model.dtypes import DTYPES, FLOATS, every_value, is_sub_byte

from .choices import ELEMENTWISE, LISTED
from .rules import RULES, moves

_FORMATS = [DTYPES[name] for name in FLOATS if is_sub_byte(DTYPES[name])]
_MOST_STEPS = 6  # from constants to a shift, as in 4 * arange(8)
_LARGEST_FACTOR = 2**16  # elements, in any of those steps
_IN_AN_ENCODER = {*ELEMENTWISE, "lt", "le", "gt", "ge", "eq", "ne", "abs", "clamp"}


def with_packing(graph: Graph) -> Graph:
    """A newly traced graph with its encoders as single nodes, and its packed integers `LISTED`."""
    bitcasts = [x for x in graph.nodes if x.primitive == "bitcast_convert_type"]
    floats = dict.fromkeys(x.operands[0] for x in bitcasts if x.operands[0].dtype == np.float32)
    if sum(_fuse_encoder(x, graph.nodes) for x in floats):
        graph = replace(graph, nodes=linked(graph.outputs.values()))
    pending = [node for node in graph.nodes if _packs(node)]
    while pending:  # through all the integers that lead to those, or come of them
        node = pending.pop()
        is_decoded = node.primitive == "bitcast_convert_type" and is_sub_byte(node.dtype)
        if node.operands and LISTED not in node.params and (is_decoded or not node.float_bits):
            node.params = {**node.params, LISTED: True}
            pending += [] if node.float_bits else [*node.operands, *node.users]
    return graph


def formats_rounded_to(graph: Graph) -> list[np.dtype]:
    """The floats of under 8 bits that a graph casts to, encodes or gives."""
    made = {
        node.params["format"] if node.primitive == "encode" else node.dtype
        for node in graph.every_node
        if node.primitive in ("encode", "convert_element_type") or node in graph.outputs.values()
    }
    return [format for format in _FORMATS if format in made]


def _packs(node: Node) -> bool:
    """Whether it makes an integer of a sub-byte type, or moves one into the high half of a byte."""
    if node.float_bits:
        return False
    match node.primitive, node.operands:
        case "encode", _:
            return True
        case "bitcast_convert_type" | "convert_element_type", (x,):
            return is_sub_byte(x.dtype) or is_sub_byte(node.dtype)
        case "shift_left", (_, by):
            return _holds(by, 4)
        case "mul", factors if any(_holds(x, 16) for x in factors):
            later = node.uses({"add", "or", "reduce_sum"})
            return any(x.dtype in (np.uint8, np.int8) for x in (node, *later))
    return False


def _holds(node: Node, number: int) -> bool:
    """Whether a node depends on no input, and has this number among its elements."""
    node = node.origin(moves.OF_ONE_OPERAND)
    if not _is_constant(node, _MOST_STEPS):
        return False
    return bool((evaluated(needed_for([node]), {})[node] == number).any())


def _is_constant(node: Node, steps: int) -> bool:
    """Whether it is small, and made from constants alone in at most so many steps."""
    if math.prod(node.shape) > _LARGEST_FACTOR:
        return False
    if node.primitive not in RULES or node.primitive == "draw":
        return node.primitive == "constant"
    return steps > 0 and all(_is_constant(x, steps - 1) for x in node.operands)


@np.errstate(all="ignore")
def evaluated(nodes: list[Node], given: Mapping[Node, np.ndarray]) -> dict[Node, np.ndarray]:
    """Each node's value, correctly rounded to its type."""
    values = dict(given)
    for node in (x for x in nodes if x not in given):
        if node.primitive == "constant":
            values[node] = node.params["value"]
            continue
        operands = [values[x] for x in node.operands]
        sized = replace(node, shape=np.broadcast(*operands).shape) if given else node
        values[node] = np.asarray(RULES[node.primitive].point(sized, *operands)).astype(node.dtype)
    return values


def _fuse_encoder(x: Node, nodes: list[Node]) -> bool:
    """Make one "encode" node of steps that turn a float32 into the bits of an FP4 or FP6 value.

    Such steps use the same bits several times over, which intervals cannot follow. They are known
    by what they give: the same as a cast, at and beside each value and each tie, and at random.
    """
    (steps, numbers), probes = _elementwise_from(x, nodes), _probes()
    results = evaluated(steps, {**numbers, x: probes})
    for index, node in enumerate(steps):
        if node.float_bits:
            continue
        for format in _FORMATS:
            if np.array_equal(results[node], probes.astype(format).view(np.uint8)):
                function = partial(_encoded, [*steps[:index], replace(node)], numbers, x)
                node.primitive, node.operands = "encode", (x,)
                node.params = {"format": format, "function": function}
                return True
    return False


def _encoded(
    steps: list[Node], numbers: Mapping[Node, np.ndarray], x: Node, values: np.ndarray
) -> np.ndarray:
    return evaluated(steps, {**numbers, x: np.asarray(values, np.float32)})[steps[-1]]


def _elementwise_from(x: Node, nodes: list[Node]) -> tuple[list[Node], dict[Node, np.ndarray]]:
    """The steps that work on each element of x alone, and the numbers that they also take."""
    steps: dict[Node, None] = {}
    numbers: dict[Node, np.ndarray] = {}
    reached = {user for user in x.uses(_IN_AN_ENCODER) if user.primitive in _IN_AN_ENCODER}
    for node in (node for node in nodes if node in reached and node.shape == x.shape):
        others = [y for y in node.operands if y is not x and y not in steps]
        found = {y: number for y in others if (number := number_in(y)) is not None}
        if len(others) < len(node.operands) and found.keys() == set(others):
            steps[node] = None
            numbers |= found
    return list(steps), numbers


def number_in(node: Node) -> np.ndarray | None:
    """The one value that a node has in all its elements, if it is made of scalar constants."""
    if node.primitive == "constant":
        values = np.unique(node.params["value"].reshape(-1))
        return values.reshape(()) if values.size == 1 else None
    if node.primitive in moves.OF_ONE_OPERAND:
        return number_in(node.operands[0])
    is_cast = node.primitive in ("convert_element_type", "bitcast_convert_type")
    if not is_cast or (number := number_in(node.operands[0])) is None:
        return None
    if node.shape != node.operands[0].shape:
        return None
    return evaluated([node], {node.operands[0]: number})[node]


@cache
def _probes() -> np.ndarray:
    grids = [np.unique(every_value(format).astype(np.float32)) for format in _FORMATS]
    marks = np.concatenate([*grids, *((grid[1:] + grid[:-1]) / 2 for grid in grids)])
    rng = np.random.default_rng(0)
    spread = rng.standard_normal(2048) * 2.0 ** rng.choice(
        [0, 1, 2, 3, 4, -20, 20, -140, 120], 2048
    )
    near = [np.nextafter(marks, np.float32(side)) for side in (-np.inf, np.inf)]
    return np.concatenate([marks, *near, spread, [0.0, -0.0]]).astype(np.float32)
