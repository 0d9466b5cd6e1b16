"""How far a case's values are from those on which every right algorithm loses about as much.

Where rows are nearly parallel, or a few values dwarf the rest, each algorithm cancels in places of
its own, which the reference's runs do not show.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from oracle.graph import Graph, Node
from oracle.model.dtypes import float_format

from ..depth import depth_of
from ..evaluate import Inputs

# Each measure counts as well-conditioned up to this.
ALIGNMENT = 0.06  # the mean squared cosine between neighbouring rows, beyond that of chance
KURTOSIS = 6  # which is 3 for normal values
WEIGHT = 64  # the largest gate or scale of a recurrence
SIZE = 1024  # the largest input of an op with no product, whose exp or differences may magnify it
SCORE_SPREAD = 0.05  # of a softmax's scores, up to which their errors pass through it in proportion
WELL_CONDITIONED = 1.5  # times a measure, up to which regions get their usual limits
HARDEST = 16  # times a measure, from which on values get all the leeway that there is
LEAST_ROW = 8  # elements, for a row's direction to tell anything
MOST_ROWS = 512  # that are looked at


@dataclass(frozen=True)
class Leeway:
    """What an output is allowed beyond its samples' spread. By default, nothing."""

    widening: float = 1  # the factor on σ
    for_regions: float = 1  # the further factor on the limits for regions
    lean: float = 1  # the share of the usual limit on a region's lean
    floor: float = 0  # the share of the whole output's variance that each element has at least
    unit: float = 0  # a rounding of the output's usual size, which that variance is at least
    may_overflow: bool = True  # or else it must be finite even where nothing more is known
    is_regrouped: bool = False  # so that an infinity may come out as NaN
    turns: tuple[int, ...] = ()  # the lengths of its scans, along which a chunk may pass a NaN back


def conditioning(
    graph: Graph,
    inputs: Inputs,
    score_spreads: Mapping[Node, np.ndarray] = {},
    nodes: Iterable[Node] = (),
) -> dict[Node, float]:
    """For each output and each of these nodes: how many times over its values pass a measure."""
    depth, found = depth_of(graph), dict.fromkeys([*graph.outputs.values(), *nodes], 1.0)
    measures = {
        node: float(spread.max(initial=0, where=np.isfinite(spread))) / SCORE_SPREAD
        for node, spread in score_spreads.items()
    }

    @cache  # many nodes may be excerpts of one input
    def measured_in(name: str) -> tuple[float, float]:
        rows = _some_rows(inputs[name])
        return _unevenness(rows), float(np.abs(rows).max(initial=0))

    for node in (x for x in graph.nodes if x.primitive == "input" and x.float_bits):
        is_vector = node in depth.vectors or (not depth.products and len(node.shape) > 0)
        if is_vector or (depth.in_loops and depth.regroupable):
            unevenness, largest = measured_in(node.params["name"])
            measures[node] = unevenness if is_vector else largest / WEIGHT
            if not depth.products:
                measures[node] = max(measures[node], largest / SIZE)
    for node, measured in measures.items():
        for reached in depth.after([node]) & found.keys() if measured > 1 else ():
            found[reached] = max(found[reached], measured)
    return found


def leeway_for(graph: Graph, node: Node, measured: float) -> Leeway:
    """How far other algorithms are seen to stray from the model, on values so far from ordinary."""
    depth, measured = depth_of(graph), min(measured, HARDEST)
    is_regrouped = node in depth.regroupable
    if node in depth.after_feedback:  # a chunk of the delta rule inverts a matrix of its keys
        most_widening, for_regions = HARDEST, 3.0
    elif node in depth.deep:
        most_widening, for_regions = 4 if node.phase == "backward" or is_regrouped else 2, 1.5
    else:
        most_widening, for_regions = 1 if node in depth.after_products else 2, 1.5
    scans = (x for x in graph.every_node if x.primitive == "scan" and is_regrouped)
    return Leeway(
        widening=min(measured, most_widening),
        for_regions=1 if measured <= WELL_CONDITIONED else for_regions,
        # One product's rounding leans no way, so this shows a cast of it that truncates.
        lean=0.5 if node in depth.after_splits and node not in depth.deep else 1,
        floor=(measured - 1) / (HARDEST - 1) * (most_widening > 1),
        unit=float_format(graph.half or node.dtype).unit,
        is_regrouped=is_regrouped,
        turns=tuple(scan.params["length"] for scan in scans),
    )


def _some_rows(array: np.ndarray) -> np.ndarray:
    """Pairs of neighbouring rows from all over, in float64. Rows of zeros are only padding."""
    width = array.shape[-1] if array.ndim and array.size else 1
    if (count := array.size // width) > MOST_ROWS:
        firsts = np.linspace(0, count - 2, MOST_ROWS // 2).astype(int)
        array = array[np.unravel_index(np.stack([firsts, firsts + 1], 1), array.shape[:-1])]
    rows = array.reshape(-1, width)
    rows = np.nan_to_num(rows.astype(np.float64), posinf=0, neginf=0)
    return rows[rows.any(1)]


def _unevenness(rows: np.ndarray) -> float:
    """How many times over the rows pass KURTOSIS or ALIGNMENT."""
    if not rows.size:
        return 1
    rows, width = rows / np.abs(rows).max(), rows.shape[1]
    squares = rows * rows
    kurtosis = np.mean(squares * squares) / np.mean(squares) ** 2
    alignment = rows.mean() ** 2 / squares.mean() - 3 / rows.size
    if width >= LEAST_ROW and len(rows) > 1:
        units = rows / np.sqrt(np.maximum(squares.sum(1, keepdims=True), 1e-300))
        # Each row with its neighbour, and with a row of ones.
        for cosines in np.sum(units[1:] * units[:-1], 1), units.sum(1) / np.sqrt(width):
            alignment = max(alignment, np.mean(cosines * cosines) - 2 / width)
    return float(max(kurtosis / KURTOSIS, alignment / ALIGNMENT))
