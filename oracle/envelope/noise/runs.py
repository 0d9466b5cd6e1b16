"""Running the noise model on a case, from its graph to what each output may be."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from oracle.declare.tolerances import Tolerance
from oracle.graph import Graph, Node, linked, needed_for
from oracle.machine import cores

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
LEAST_FOR_A_THREAD = 2**18  # elements in an output


def spreads(
    graph: Graph,
    inputs: Inputs,
    tolerance: Tolerance,
    specified: Mapping[str, np.ndarray] = {},
    recast: Recast = AS_WRITTEN,
    library: Library | None = None,
) -> dict[str, Spread | Value]:
    """Each output's spread.

    Integers and FP8 only jump, so they get the envelope's bounds from the last floats before them.
    """
    require_rules(graph)
    library = library or (work_of(graph) >= LEAST_FOR_A_GPU and on_a_gpu()) or Library()
    noisy = NoisyGraph(graph, inputs, tolerance, recast)
    discrete = [node for node in graph.outputs.values() if node.float_bits <= 8]
    last_floats = _last_floats(graph, discrete)
    ends = dict.fromkeys([*(x for x in graph.outputs.values() if x not in discrete), *last_floats])
    parts = {x: _parts(noisy.copies[x], x.float_bits > 8) for x in [*ends, *noisy.largest_scores]}
    wanted = [part for own in parts.values() for part in own]
    with library.in_use():
        values = dict(zip(wanted, run_in_pieces(library, linked(wanted), {}, wanted), strict=True))
        runs = {node: [values[part] for part in own] for node, own in parts.items()}
        measured = conditioning(graph, inputs, {x: runs[x][1] for x in noisy.largest_scores}, ends)
    scores = (np.abs(runs[x][0]) for x in noisy.largest_scores)
    largest_score = max((x.max(initial=0, where=np.isfinite(x)) for x in scores), default=0)
    masks = {graph.outputs[name]: mask for name, mask in specified.items() if name in graph.outputs}

    def spread_of(node: Node) -> Spread | Value:
        if node.float_bits <= 8:  # such as a loop's counter
            return Interval(*(f(runs[node][0], 0).astype(np.float64) for f in (np.min, np.max)))
        (centre, spread, directions), leeway = runs[node], leeway_for(graph, node, measured[node])
        leeway = replace(leeway, may_overflow=noisy.may_overflow(node, largest_score))
        mask = np.asarray(masks.get(node, True))
        return Spread(centre[0, ...], spread[0, ...], directions, node.dtype, mask, leeway)

    found = {node: spread_of(node) for node in ends}
    floats = [x for x in found.values() if isinstance(x, Spread)]
    if large := [x for x in floats if x.centre.size > LEAST_FOR_A_THREAD]:
        with ThreadPoolExecutor(
            cores()
        ) as pool:  # it takes the host as long as the runs take a GPU
            list(pool.map(lambda own: own.interval, large))
    if discrete:
        given = {node: as_bounds(found[node]) for node in last_floats}
        found |= bounded_from(graph, inputs, tolerance, given, discrete)
    return {name: found[node] for name, node in graph.outputs.items()}


def as_bounds(value: Spread | Value) -> Value:
    """What each element may be: an interval, or an array if no rounding reaches any."""
    if not isinstance(value, Spread):
        return value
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
