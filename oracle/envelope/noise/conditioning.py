"""How far a case's values are from those on which every right algorithm loses about as much.

Where rows are nearly parallel, or a few values dwarf the rest, each algorithm cancels in places of
its own, which the reference's runs do not show.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from oracle.graph import Graph, Node

from ..depth import depth_of
from ..evaluate import Inputs

# Each measure counts as well-conditioned up to this.
ALIGNMENT = 0.06  # the mean squared cosine between neighbouring rows, beyond that of chance
KURTOSIS = 6  # which is 3 for normal values
WEIGHT = 64  # the largest gate or scale
SCORE_SPREAD = 0.05  # of a softmax's scores, up to which their errors pass through it in proportion

CHAOTIC_SPREAD = 1  # from which on rounding decides what a softmax picks
# Past this, the exp(score - logsumexp) that a fused backward pass works out again may overflow.
LARGEST_SCORE = 2**16
LEAST_ROW = 8  # elements, for a row's direction to tell anything
MOST_ROWS = 512  # that are looked at


def conditioning(
    graph: Graph, inputs: Inputs, scores: Mapping[Node, Sequence[np.ndarray]] = {}
) -> dict[str, float]:
    """For each output, how many times over the worst of what it depends on passes a measure.

    It is at least 1. It is infinite if only finite results can be asked for, and NaN if not even
    those. `scores` holds the centre and the spread of each of the `largest_scores`.
    """
    depth, found = depth_of(graph), dict.fromkeys(graph.outputs, 1.0)

    def weigh(node: Node, measured: float, prefix: str = "") -> None:
        reached = () if measured <= 1 else depth.after([node])
        for name in (n for n, x in graph.outputs.items() if x in reached and n.startswith(prefix)):
            found[name] = float(np.maximum(found[name], measured))

    for node in (x for x in graph.nodes if x.primitive == "input" and x.float_bits):
        is_vector = node in depth.vectors or (not depth.products and len(node.shape) > 0)
        weigh(node, _measure(node, inputs[node.params["name"]], is_vector))
    for node, runs in scores.items():
        size, spread = (np.abs(x).max(initial=0, where=np.isfinite(x)) for x in runs)
        weigh(node, spread / SCORE_SPREAD if spread < CHAOTIC_SPREAD else np.inf)
        if size > LARGEST_SCORE and node.dtype != np.float64:
            weigh(node, np.nan, "grad:")
    return found


def largest_scores(graph: Graph) -> list[Node]:
    """The maximum in each softmax of products. Its exp magnifies their errors."""
    passing = ("max", "reshape", "broadcast_in_dim", "sub", "select_n", "mul")
    maxima = (x for x in graph.nodes if x.primitive == "reduce_max" and x.float_bits > 8)
    return [
        node
        for node in maxima
        if node in depth_of(graph).after_products
        and any(user.primitive in ("exp", "exp2") for user in node.uses(passing))
    ]


def _measure(node: Node, array: np.ndarray, is_vector: bool) -> float:
    if not array.size:
        return 1
    rows = array.reshape(-1, node.shape[-1] if node.shape else 1)
    if len(rows) > MOST_ROWS:  # pairs of neighbours, from all over
        firsts = np.linspace(0, len(rows) - 2, MOST_ROWS // 2).astype(int)
        rows = rows[np.stack([firsts, firsts + 1], 1).reshape(-1)]
    rows = np.nan_to_num(rows.astype(np.float64), posinf=0, neginf=0)
    if not (largest := np.abs(rows).max()) or not is_vector:
        return float(largest / WEIGHT)
    rows /= largest
    squares = rows * rows
    kurtosis = np.mean(squares * squares) / np.mean(squares) ** 2
    alignment = rows.mean() ** 2 / squares.mean() - 3 / rows.size
    if rows.shape[1] >= LEAST_ROW and len(rows) > 1:
        units = rows / np.sqrt(np.maximum(squares.sum(1, keepdims=True), 1e-300))
        cosines = np.sum(units[1:] * units[:-1], 1)
        alignment = max(alignment, np.mean(cosines * cosines) - 2 / rows.shape[1])
    return float(max(kurtosis / KURTOSIS, alignment / ALIGNMENT))
