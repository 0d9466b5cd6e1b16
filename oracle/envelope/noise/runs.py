"""Running the noise model on a case, from its graph to what each output may be."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from oracle.declare.tolerances import Tolerance
from oracle.graph import Graph, Node, linked, needed_for
from oracle.machine import side_by_side

from ..cost import work_of
from ..depth import depth_of
from ..evaluate import AS_WRITTEN, Inputs, Recast, bounded_from, require_rules
from ..interval import Interval, Value
from .conditioning import conditioning, leeway_for
from .libraries import Library, on_a_gpu
from .model import NoisyGraph
from .pieces import run_in_pieces
from .spread import Spread

LEAST_FOR_A_GPU = 2**21  # work


class Discrete(NamedTuple):
    """An integer or FP8 value, which only jumps: its centre, and what each element may be."""

    centre: np.ndarray
    bounds: Value


def spreads(
    graph: Graph,
    inputs: Inputs,
    tolerance: Tolerance,
    specified: Mapping[str, np.ndarray] = {},
    recast: Recast = AS_WRITTEN,
    library: Library | None = None,
) -> dict[str, Spread | Discrete]:
    """Each output's spread. A discrete one gets the envelope's bounds from the floats before it."""
    require_rules(graph)
    library = library or (work_of(graph) >= LEAST_FOR_A_GPU and on_a_gpu()) or Library()
    noisy = NoisyGraph(graph, inputs, tolerance, recast)
    discrete = [node for node in graph.outputs.values() if node.float_bits <= 8]
    last_floats = _last_floats(graph, discrete)
    ends = dict.fromkeys([*graph.outputs.values(), *last_floats])
    parts = {x: _parts(noisy.copies[x], x.float_bits > 8) for x in [*ends, *noisy.largest_scores]}
    wanted = [part for own in parts.values() for part in own]
    with library.in_use():
        values = dict(zip(wanted, run_in_pieces(library, linked(wanted), {}, wanted), strict=True))
        runs = {node: [values[part] for part in own] for node, own in parts.items()}
        measured = conditioning(graph, inputs, {x: runs[x][1] for x in noisy.largest_scores}, ends)
    scores = (np.abs(runs[x][0]) for x in noisy.largest_scores)
    largest_score = max((x.max(initial=0, where=np.isfinite(x)) for x in scores), default=0)
    masks = {graph.outputs[name]: mask for name, mask in specified.items() if name in graph.outputs}

    def spread_of(node: Node) -> Spread | Discrete:
        if node.float_bits <= 8:  # for a loop's result, the range of the runs has to serve
            each = runs[node][0].astype(np.float64)
            return Discrete(each[0, ...], Interval(each.min(0), each.max(0)))
        (centre, spread, directions), leeway = runs[node], leeway_for(graph, node, measured[node])
        leeway = replace(leeway, may_overflow=noisy.may_overflow(node, largest_score))
        mask = np.asarray(masks.get(node, True))
        return Spread(centre[0, ...], spread[0, ...], directions, node.dtype, mask, leeway)

    found = {node: spread_of(node) for node in ends}
    floats = [x for x in found.values() if isinstance(x, Spread)]
    # Pooling σ takes the host about as long as the runs take a GPU.
    side_by_side(lambda own: own.interval, floats, sum(own.centre.size for own in floats))
    if discrete:
        given = {node: as_bounds(found[node]) for node in last_floats}
        for node, bounds in bounded_from(graph, inputs, tolerance, given, discrete).items():
            found[node] = Discrete(found[node].centre, bounds)
    return {name: found[node] for name, node in graph.outputs.items()}


def as_bounds(value: Spread | Discrete) -> Value:
    """What each element may be: an interval, or an array if no rounding reaches any."""
    if isinstance(value, Discrete):
        return value.bounds
    return value.interval if value.spread.any() else value.centre.astype(value.dtype)


def _last_floats(graph: Graph, discrete: Iterable[Node]) -> list[Node]:
    """The last nodes before these that the noise model must give: floats, and loops' results."""
    depth = depth_of(graph)

    def is_last(node: Node) -> bool:
        return node.primitive == "result" or (node.float_bits > 8 and node in depth.for_noise)

    tail = depth.before(discrete, lambda node: not is_last(node))
    return [node for node in needed_for(discrete) if node in tail and is_last(node)]


def _parts(x: Node, is_float: bool) -> list[Node]:
    """The nodes that bring a value to the host: what a `Spread` holds, or else all of its runs."""

    def step(primitive: str, operand: Node) -> Node:
        return Node(primitive, (operand,), {}, x.shape, x.dtype)

    if not is_float:
        return [step("store", x)]
    return [*(step("store", step(part, x)) for part in ("centre", "spread")), step("directions", x)]
