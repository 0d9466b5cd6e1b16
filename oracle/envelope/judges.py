"""Which judge an output gets under the default rule, and which cases are too large for both.

The envelope judges wherever it holds and is cheap. The noise model joins it where a long sum or a
chain of products leaves it loose, and otherwise takes its place.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from oracle.declare.tolerances import Tolerance
from oracle.graph import Graph
from oracle.model.dtypes import float_format

from .depth import depth_of
from .interval import Interval, Value, choose
from .noise import STEP_WORK, work_of
from .noise.libraries import on_a_gpu

LARGEST_ARRAY = 2**27  # elements, in any value that is held whole
# The envelope is used up to so many elements in one value of a deep graph, or of one long product,
LARGEST_DEEP, LARGEST_PRODUCT = 2**18, 2**23
MOST_UNROLLED = 2**13  # and up to so many steps in loops.
# The noise model's work, for each element that the envelope may have in one value.
WORK_ON_A_CPU, WORK_ON_A_GPU = 16, 1024
NARROW = 2.0**-12  # of an output's size: an envelope within this, or a few roundings, needs no help


def fits_whole(graph: Graph, largest: int, has_signals: bool = False) -> bool:
    """Whether it can be run unrolled, with no value of over `largest` elements."""
    is_short = has_signals or not graph.has_loops or graph.steps * STEP_WORK <= largest
    return graph.largest <= largest and is_short


def can_judge(graph: Graph, rules: Collection[str], largest: int) -> bool:
    """Whether a case is affordable, if the envelope may hold `largest` elements in one value."""
    if fits_whole(graph, largest, "signal" in rules):
        return True
    depth = depth_of(graph)
    if rules or not has_noise_model(graph) or not (depth.deep or depth.long):
        return False
    held = [x for x in graph.nodes if x.primitive in ("input", "constant")]
    if max(np.prod(x.shape) for x in [*held, *graph.outputs.values()]) > largest:
        return False
    work = work_of(graph) / largest
    return work <= WORK_ON_A_CPU or (work <= WORK_ON_A_GPU and on_a_gpu() is not None)


def has_noise_model(graph: Graph) -> bool:
    return all(node.primitive != "while" for node in graph.every_node)


def needs_noise(graph: Graph, output: str) -> bool:
    """Whether an output is of a kind for which the envelope may be loose."""
    node, depth = graph.outputs[output], depth_of(graph)
    return (node in depth.long or node in depth.deep) and has_noise_model(graph)


def has_envelope(graph: Graph, output: str, tolerance: Tolerance) -> bool:
    """Whether the envelope judges an output."""
    depth, outputs = depth_of(graph), set(graph.outputs.values())
    if not (depth.long or depth.deep) or not has_noise_model(graph):
        return True
    if graph.outputs[output] in depth.regroupable and not tolerance.as_written:
        return False
    if graph.has_loops and graph.steps > MOST_UNROLLED:
        return False
    if outputs & depth.deep and outputs <= depth.after_products:
        return graph.largest <= LARGEST_DEEP
    is_one_product = outputs <= depth.after_long_products and not _is_loosened(tolerance)
    return graph.largest <= (LARGEST_PRODUCT if is_one_product else LARGEST_ARRAY)


def wants_help(graph: Graph, output: str, tolerance: Tolerance, envelope: Value) -> bool:
    """Whether the noise model is to judge an output beside the envelope."""
    node = graph.outputs[output]
    if not (needs_noise(graph, output) and node.float_bits > 8 and isinstance(envelope, Interval)):
        return False
    if _is_loosened(tolerance) and node not in depth_of(graph).deep:
        return False  # an entry says what the envelope allows, and nothing may narrow that
    low, high = (end.reshape(-1)[:: end.size // 4096 | 1] for end in (envelope.low, envelope.high))
    with np.errstate(all="ignore"):
        widths, sizes = high - low, np.abs(high + low)
        share = max(NARROW, 4 * float_format(node.dtype).unit)
        is_known = ~np.isnan(widths)
        return not widths[is_known].sum() < share * sizes[is_known].sum() + 1e-300


def narrowed(envelope: Interval, noise: Interval, is_deep: bool) -> Interval:
    """What both allow. The envelope alone speaks of specials, unless it has only outgrown them."""
    both = Interval(np.fmax(envelope.low, noise.low), np.fmin(envelope.high, noise.high))
    applies = np.isfinite(noise.magnitude) & (both.low <= both.high) & ~envelope.must_be_nan
    if not is_deep:
        applies &= np.isfinite(envelope.magnitude)
    return choose(applies, Interval(both.low, both.high, envelope.nan & noise.nan), envelope)


def _is_loosened(tolerance: Tolerance) -> bool:
    return replace(tolerance, as_written=False, wgsl=False) != Tolerance()
