"""Finding where a reference puts the tokens that a top-k or a top-p keeps back in their places.

Such a mask is recognised by running it on scores made up for that, so it does not matter whether
it is written as a scatter, a gather or a comparison.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from oracle.graph import Arrays, Node
from oracle.model.dtypes import is_float

from ..evaluate import true_from
from .rankings import Ranking, after

GAP = 64.0  # between made-up scores, so that any top-p drops some


class Mask(NamedTuple):
    """A node like the scores, in which each dropped token has the value `fill`."""

    node: Node
    fill: float


@np.errstate(all="ignore")
def masks_of(ranking: Ranking, inputs: Arrays) -> list[Mask]:
    """A ranking's earliest masks. There are none if an output shows its order in other ways."""
    graph, shape = ranking.graph, ranking.scores.shape
    nodes = like_the_scores(ranking)
    even = {n: np.full_like(x, 0.5) if is_float(x.dtype) else x for n, x in inputs.items()}

    def under(scores: np.ndarray) -> Iterator[np.ndarray]:
        found = true_from(graph, even, {ranking.scores: scores}, nodes)
        return (np.moveaxis(found[x], ranking.axis, -1) for x in nodes)

    rising = rising_scores(ranking)
    probes = rising, np.roll(rising, 1, ranking.axis), 2 * rising + GAP, np.ones(shape)
    masks, unmasked = list[Mask](), ranking.later
    for node, *results in zip(nodes, *map(under, probes), strict=True):
        if node in unmasked and (fill := _fill_in(*results)) is not None:
            masks.append(Mask(node, fill))
            unmasked = after(graph, ranking.sorts, [mask.node for mask in masks])
    indices = (x for x in ranking.sorts if not x.float_bits)
    in_order = after(graph, indices, [mask.node for mask in masks])
    results = [x for name, x in graph.outputs.items() if not name.startswith("grad:")]
    return masks if in_order.isdisjoint(results) else []


def like_the_scores(ranking: Ranking) -> list[Node]:
    """The nodes of the forward pass that come of a ranking, and have the shape of its scores."""
    nodes = (x for x in ranking.graph.nodes if x in ranking.later and x not in ranking.sorts)
    return [x for x in nodes if x.shape == ranking.scores.shape and x.phase == "forward"]


def rising_scores(ranking: Ranking) -> np.ndarray:
    """Made-up scores, far apart, that go from the worst to the best in each row."""
    shape = ranking.scores.shape
    row = GAP * np.arange(shape[ranking.axis])[:: ranking.sign]
    rows = np.broadcast_to(row, (*np.delete(shape, ranking.axis), len(row)))
    return np.moveaxis(rows, -1, ranking.axis)


def _fill_in(
    rising: np.ndarray, rolled: np.ndarray, larger: np.ndarray, tied: np.ndarray
) -> float | None:
    """What dropped tokens get, if a node with these values under the four probes is a mask."""
    rising, rolled, larger, tied = (x.astype(float) for x in (rising, rolled, larger, tied))
    follows_tokens = np.allclose(np.roll(rising, 1, -1), rolled, atol=0, equal_nan=True)
    ends = tied.min(-1, keepdims=True), tied.max(-1, keepdims=True)
    has_two_values = (np.isclose(tied, ends[0], atol=0) | np.isclose(tied, ends[1], atol=0)).all()
    worst = rising[..., 0]
    fills = worst[(worst == larger[..., 0]) & (worst != rising[..., -1])]
    is_mask = follows_tokens and has_two_values and fills.size and not math.isnan(fills[0])
    return float(fills[0]) if is_mask else None
