"""Which judges an output gets under the default rule.

The envelope judges wherever it holds and is cheap. The noise model joins it where a long sum or a
chain of products leaves it loose, and otherwise takes its place.
"""

import numpy as np

from oracle.declare.tolerances import Tolerance
from oracle.graph import Graph, Node
from oracle.model.dtypes import float_format

from .choices import UNLISTED, Choices
from .cost import LARGEST_ARRAY
from .depth import depth_of
from .evaluate import Inputs
from .interval import Interval, Value, choose
from .noise.conditioning import WELL_CONDITIONED, conditioning

# The envelope is used up to so many elements in one value of a deep graph, or of one long product,
LARGEST_DEEP, LARGEST_PRODUCT = 2**18, 2**23
MOST_UNROLLED = 2**13  # and up to so many steps in loops.
NARROW = 2.0**-12  # of an output's size: an envelope within this, or a few roundings, is left alone


def gets_envelope(graph: Graph, output: str, tolerance: Tolerance) -> bool:
    depth, outputs = depth_of(graph), set(graph.outputs.values())
    if not depth.for_noise:
        return True
    if graph.outputs[output] in depth.regroupable and not tolerance.as_written:
        return False
    if depth.in_loops and (graph.steps > MOST_UNROLLED or not graph.unroll):
        return False
    if outputs & depth.deep and outputs <= depth.after_products:
        return graph.largest <= LARGEST_DEEP
    is_one_product = outputs <= depth.after_long_products and not tolerance.is_loosened
    return graph.largest <= (LARGEST_PRODUCT if is_one_product else LARGEST_ARRAY)


def gets_noise_too(
    graph: Graph, output: str, tolerance: Tolerance, envelope: Value, inputs: Inputs
) -> bool:
    """Whether the noise model judges an output that has this envelope."""
    node, depth = graph.outputs[output], depth_of(graph)
    if node not in depth.for_noise or not isinstance(envelope, Interval):
        return False
    if node in depth.deep:
        return not _is_narrow(node, envelope)
    if tolerance.is_loosened:  # an entry says what the envelope allows, and nothing may narrow that
        return False
    if node in depth.after_splits:  # whose worst case is far too wide, on any values
        return True
    # Only the envelope allows for every way to break ties, and all that hard values may cost.
    if node in depth.after_choices:
        return False
    is_loose = node.float_bits > 8 and not _is_narrow(node, envelope)
    return is_loose and conditioning(graph, inputs)[node] <= WELL_CONDITIONED


def narrowed(envelope: Interval, noise: Value, is_deep: bool) -> Interval:
    """What both allow. The envelope alone speaks of specials, unless it has only outgrown them."""
    noise = Interval.of(noise)
    both = Interval(np.fmax(envelope.low, noise.low), np.fmin(envelope.high, noise.high))
    applies = np.isfinite(noise.magnitude) & (both.low <= both.high) & ~envelope.must_be_nan
    if not is_deep:
        applies &= np.isfinite(envelope.magnitude)
    result = choose(applies, Interval(both.low, both.high, envelope.nan & noise.nan), envelope)
    if isinstance(noise, Choices):
        return Choices(result.low, result.high, np.where(applies, noise.members, UNLISTED))
    return result


def _is_narrow(node: Node, envelope: Interval) -> bool:
    """Whether some thousands of its elements are, on the whole."""
    low, high = (end.reshape(-1)[:: end.size // 4096 | 1] for end in (envelope.low, envelope.high))
    share = max(NARROW, 4 * float_format(node.dtype).unit) if node.float_bits > 8 else 0
    with np.errstate(all="ignore"):
        widths, sizes = high - low, np.abs(high + low)
        is_known = ~np.isnan(widths)
        return bool(widths[is_known].sum() < share * sizes[is_known].sum() + 1e-300)
