"""A Python float reaches a kernel as float32, but the reference works on it in float64.

That matters where it cancels, as in 1 - 0.999. Python has done that sum before JAX sees it, so the
reference is traced again with the scalar nudged, and the constants are compared.
"""

from typing import Any

import numpy as np

from .graph import Graph
from .precision import FLOAT32

NUDGE = 4 * FLOAT32.unit  # its own rounding, and that of a step or two such as a power
MAGNIFIED = 4  # times the nudge. Less than this is within the allowances for arithmetic.


def nudge(scalar: Any) -> Any:
    is_rounded = (
        isinstance(scalar, float) and abs(scalar) < 1e38 and float(np.float32(scalar)) != scalar
    )
    return scalar * (1 - NUDGE) if is_rounded else scalar


def mark_sensitive_constants(graph: Graph, nudged: Graph) -> bool:
    """Give a `doubt` to each constant that the nudge moved much. Say whether there may be one."""
    if [(x.primitive, x.shape) for x in graph.nodes] != [
        (x.primitive, x.shape) for x in nudged.nodes
    ]:
        return True
    found = False
    for node, other in zip(graph.nodes, nudged.nodes, strict=True):
        if node.primitive == "constant" and node.dtype == np.float32:
            value = node.params["value"].astype(np.float64)
            with np.errstate(invalid="ignore"):
                doubt = np.nan_to_num(np.abs(other.params["value"] - value), posinf=0)
            if (doubt > MAGNIFIED * NUDGE * np.abs(value)).any():
                node.params, found = {**node.params, "doubt": doubt}, True
    return found
