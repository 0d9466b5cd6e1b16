"""What a case costs to judge, and which cases are too large."""

import math
from collections.abc import Collection

from oracle.graph import Graph, elements_of

from .depth import depth_of
from .noise.libraries import on_a_gpu

LARGEST_ARRAY = 2**27  # elements, in any value that is held whole
STEP_WORK = 1024  # a step costs as much to start as this many elements do to work out
# The noise model's work, for each element that the envelope may have in one value.
WORK_ON_A_CPU, WORK_ON_A_GPU = 16, 1024


def work_of(graph: Graph) -> int:
    """What a graph costs to run, in elements."""
    steps = graph.every_node.items()
    return sum((elements_of(x) + STEP_WORK) * times for x, times in steps if x.operands)


def fits_whole(graph: Graph, largest: int, has_signals: bool = False) -> bool:
    """Whether it can be run unrolled, with no value of over `largest` elements."""
    is_short = has_signals or not graph.has_loops or graph.steps * STEP_WORK <= largest
    return graph.largest <= largest and is_short


def can_judge(graph: Graph, rules: Collection[str], largest: int, folded: Collection[str]) -> bool:
    """Whether a case is affordable, if the envelope may hold `largest` elements in one value.

    The noise model reads the `folded` inputs in pieces, so they may be of any size.
    """
    if fits_whole(graph, largest, "signal" in rules):
        return True
    if rules or not depth_of(graph).for_noise:
        return False
    held = [x for x in graph.nodes if x.primitive in ("input", "constant")]
    held = [x for x in held if x.params.get("name") not in folded]
    if max(math.prod(x.shape) for x in [*held, *graph.outputs.values()]) > largest:
        return False
    work = work_of(graph) / largest
    return work <= WORK_ON_A_CPU or (work <= WORK_ON_A_GPU and on_a_gpu() is not None)
