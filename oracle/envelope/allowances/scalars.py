"""A Python float reaches a kernel as float32, but the reference works on it in float64.

That matters where it cancels, as in 1 - 0.999. Python has done that sum before JAX sees it, so the
reference is traced again with the scalar nudged, and the constants are compared.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from oracle.errors import DeclarationError
from oracle.graph import Graph

from ..precision import FLOAT32

NUDGE = 4 * FLOAT32.unit  # its own rounding, and that of a step or two such as a power
MAGNIFIED = 4  # times the nudge. Less than this is within the allowances for arithmetic.


def allow_rounded_scalars(
    graph: Graph, scalars: Mapping[str, Any], traced: Callable[[dict[str, float]], Graph]
) -> bool:
    """Say whether any constant may be in doubt. `traced` takes the scalars to replace."""
    if moved := _nudged(scalars):
        with suppress(DeclarationError):  # the reference takes only the values that it was given
            return _mark_sensitive_constants(graph, traced(moved))
    return False


def _nudged(scalars: Mapping[str, Any]) -> dict[str, float]:
    """Those that float32 cannot hold."""
    return {
        name: x * (1 - NUDGE)
        for name, x in scalars.items()
        if isinstance(x, float) and abs(x) < 1e38 and float(np.float32(x)) != x
    }


def _mark_sensitive_constants(graph: Graph, moved: Graph) -> bool:
    """Give a `doubt` to each constant that the nudge moved much."""
    if [(x.primitive, x.shape) for x in graph.nodes] != [
        (x.primitive, x.shape) for x in moved.nodes
    ]:
        return True
    found = False
    for node, other in zip(graph.nodes, moved.nodes, strict=True):
        if node.primitive == "constant" and node.dtype == np.float32:
            value = node.params["value"].astype(np.float64)
            with np.errstate(invalid="ignore"):
                doubt = np.nan_to_num(np.abs(other.params["value"] - value), posinf=0)
            if (doubt > MAGNIFIED * NUDGE * np.abs(value)).any():
                node.params, found = {**node.params, "doubt": doubt}, True
    return found
