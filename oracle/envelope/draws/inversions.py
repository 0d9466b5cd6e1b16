"""Finding where a reference samples an index by seeking one uniform number in a running sum.

The search is recognised by running it on made-up weights, however it is written.
"""

import math
from collections.abc import Collection, Iterator

import numpy as np

from oracle.graph import Arrays, Graph, Node, needed_for

from ..evaluate import true_from
from ..rules.random import at_share
from ..ties.rankings import after
from .races import PROBES, Race, races_in


def samplers_in(graph: Graph, inputs: Arrays) -> list[Race]:
    """A graph's races, and its inverted running sums as the races that have the same chances."""
    races = list(races_in(graph))
    if others := set(graph.draws).difference(race.draw for race in races):
        for total in (x for x in graph.nodes if x.primitive == "cumsum" and x.float_bits):
            races += _inversions_of(total, graph, inputs, others)
    return races


def has_negative_weights(graph: Graph, inputs: Arrays) -> bool:
    """Whether a sampler is given weights that are no distribution."""
    weights = [x.weights for x in samplers_in(graph, inputs) if not x.are_logits]
    return any((x < 0).any() for x in true_from(graph, inputs, {}, weights).values())


def _inversions_of(
    total: Node, graph: Graph, inputs: Arrays, draws: Collection[Node]
) -> Iterator[Race]:
    (weights,), axis, later = total.operands, total.params["axis"], after(graph, [total])
    if 0 in total.shape or any(x.primitive == "draw" for x in needed_for([weights])):
        return
    rows = math.prod(total.shape) // total.shape[axis]
    for draw in (x for x in graph.draws if x in draws):
        size, both = math.prod(draw.shape), later & after(graph, [draw])
        indices = [x for x in graph.nodes if x in both and x.dtype.kind in "iu"]
        indices = [x for x in indices if math.prod(x.shape) == size]
        if not (indices and size) or size % rows:
            continue
        race = Race(indices[0], draw, weights, False, total.shape, axis, size // rows, True)
        for scale in 3, 1:
            if found := _winners(race, indices, graph, inputs, scale):
                yield race._replace(winner=found[-1], needs_a_sum_of_one=scale == 1)
                break


def _winners(race: Race, nodes: list[Node], graph: Graph, inputs: Arrays, total: int) -> list[Node]:
    """Those nodes that give each index its chance, if each row of weights has this sum."""
    rng, rising, falling = np.random.default_rng(0), nodes, nodes
    for _ in range(PROBES):
        weights = rng.exponential(size=race.shape) ** 3
        weights /= weights.sum(race.axis, keepdims=True)
        shares = rng.random(race.draw.shape)
        given = {race.weights: total * weights, race.draw: at_share(race.draw, shares)}
        found = true_from(graph, inputs, given, [*{*rising, *falling}])
        ends, shares = race.in_rows(weights).cumsum(1), shares.reshape(-1, 1)
        rising = [x for x in rising if _is_at(found[x], ends, shares)]
        falling = [x for x in falling if _is_at(found[x], ends, 1 - shares)]
    return rising or falling


def _is_at(indices: np.ndarray, ends: np.ndarray, shares: np.ndarray) -> bool:
    """Whether each index is where a row's running sum passes its share, but for rounding."""
    least, most = ((ends < shares + slack).sum(1) for slack in (-(2.0**-16), 2.0**-16))
    return bool(((least <= indices.reshape(-1)) & (indices.reshape(-1) <= most)).all())
