"""The noise model: how far a right kernel really strays, where the worst case is too loose.

The reference runs in float64 once with no rounding, which gives the centre, and eight times with
random ones. `model` says where those go, `pieces` and `loops` run it with the `steps` of one of the
`libraries`, and `spread` judges a result by what comes out.
"""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from oracle.declare.tolerances import Tolerance
from oracle.graph import Graph, Node, elements_of, linked
from oracle.machine import cores
from oracle.model.dtypes import float_format

from ..depth import depth_of
from ..evaluate import AS_WRITTEN, Inputs, Recast, require_rules
from ..interval import Interval
from .conditioning import conditioning, largest_scores
from .libraries import Library, on_a_gpu
from .model import NoisyGraph
from .pieces import run_in_pieces
from .spread import Spread

STEP_WORK = 1024  # a step costs as much to start as this many elements do to work out
LEAST_FOR_A_GPU = 2**21  # work


def work_of(graph: Graph) -> int:
    """What a graph costs to run, in elements."""
    steps = graph.every_node.items()
    return sum((elements_of(x) + STEP_WORK) * times for x, times in steps if x.operands)


def spreads(
    graph: Graph,
    inputs: Inputs,
    tolerance: Tolerance,
    specified: Mapping[str, np.ndarray] = {},
    recast: Recast = AS_WRITTEN,
    library: Library | None = None,
) -> dict[str, Spread | Interval]:
    """Each output's spread. For integers and FP8, which only jump, the range of the runs."""
    require_rules(graph)
    library = library or (work_of(graph) >= LEAST_FOR_A_GPU and on_a_gpu()) or Library()
    copies, depth = NoisyGraph(graph, inputs, tolerance, recast).copies, depth_of(graph)
    softmaxes = largest_scores(graph)
    parts = {x: _parts(copies[x], x.float_bits > 8) for x in [*graph.outputs.values(), *softmaxes]}
    wanted = [part for own in parts.values() for part in own]
    with library.in_use():
        values = dict(zip(wanted, run_in_pieces(library, linked(wanted), {}, wanted), strict=True))
        runs = {node: [values[part] for part in own] for node, own in parts.items()}
        measured = conditioning(graph, inputs, {node: runs[node][:2] for node in softmaxes})

    def spread_of(name: str, node: Node) -> Spread | Interval:
        if node.float_bits <= 8:
            each = runs[node][0].astype(np.float64)
            return Interval(np.fmin.reduce(each), np.fmax.reduce(each), np.isnan(each).any(0))
        (centre, spread, strays), counts = runs[node], np.asarray(specified.get(name, True))
        if np.isnan(measured[name]):
            spread = np.full_like(spread, np.nan)
        is_deep, unit = node in depth.deep, float_format(graph.half).unit if graph.half else 0
        return Spread(
            centre[0, ...],
            spread[0, ...],
            strays,
            node.dtype,
            unit,
            measured[name],
            is_deep,
            counts,
        )

    found = {name: spread_of(name, node) for name, node in graph.outputs.items()}
    large = [x for x in found.values() if isinstance(x, Spread) and x.centre.size > 2**18]
    with ThreadPoolExecutor(cores()) as pool:  # this takes the host as long as the runs take a GPU
        list(pool.map(lambda own: own.interval, large))
    return found


def _parts(x: Node, is_summed_up: bool) -> list[Node]:
    """The nodes that bring a value to the host: its centre, spread and strays, or else its runs."""

    def step(primitive: str, operand: Node) -> Node:
        return Node(primitive, (operand,), {}, x.shape, x.dtype)

    if not is_summed_up:
        return [step("store", x)]
    return [step("store", step("centre", x)), step("store", step("spread", x)), step("strays", x)]
