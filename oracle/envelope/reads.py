"""The values that a torch reference's Python looks at. Its graph holds only if they are sure."""

import numpy as np

from oracle.declare.tolerances import Tolerance
from oracle.errors import DeclarationError, Undecided
from oracle.graph import Arrays, Graph, needed_for
from oracle.model.dtypes import is_float

from .evaluate import envelope
from .interval import Interval


def require_settled(graph: Graph, seen: list[np.ndarray], values: Arrays) -> None:
    """Raise unless every right kernel would find the values that Python acted on."""
    for (name, value), own in zip(envelope(graph, values, Tolerance()).items(), seen, strict=True):
        bounds, found, node = Interval.of(value), own.astype(float), graph.outputs[name]
        is_sure = (bounds.low == found) & (bounds.high == found) & ~bounds.nan
        if (is_sure | bounds.must_be_nan & np.isnan(found)).all():
            continue
        if is_float(own.dtype) and (np.abs(found) > 1e-30).any():
            raise DeclarationError(
                f"{node.source}: Python takes a rounded value as a float, and the oracle cannot "
                "follow its error. Keep it a tensor: write x.sqrt() for math.sqrt(x)."
            )
        floats = (x for x in needed_for([node]) if x.primitive == "input" and x.float_bits)
        raise Undecided(
            f"{node.source}: rounding decides what the reference's Python does next",
            {x.params["name"] for x in floats},
        )
