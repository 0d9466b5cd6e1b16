"""Finding where a reference samples an index, and which elements of its outputs show that.

A sampler is a race: the argmax of logits plus Gumbel noise, or of weights over exponential noise.
Both the noise and the way from the winner to an output are recognised by running them.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from oracle.graph import Arrays, Graph, Node, needed_for

from ..evaluate import true_values
from ..rules import RULES
from ..rules.moves import OF_ONE_OPERAND
from ..rules.random import at_share
from ..rules.sorting import axis_of
from ..ties.rankings import SORTS

PROBES = 8
_PASSED = (*OF_ONE_OPERAND, "convert_element_type")


class Race(NamedTuple):
    """Some samples. `repeats` of them come from each row, along `axis`, of scores of a `shape`."""

    winner: Node  # the index of each
    draw: Node
    weights: Node
    are_logits: bool
    shape: tuple[int, ...]
    axis: int
    repeats: int = 1
    is_inverted: bool = False  # whether it is written as a search in a running sum
    needs_a_sum_of_one: bool = False  # in each row of weights

    def in_rows(self, array: np.ndarray) -> np.ndarray:
        """An array like its scores, with a row for each sample."""
        rows = np.moveaxis(np.broadcast_to(array, self.shape), self.axis, -1)
        return rows.reshape(-1, self.length).repeat(self.repeats, 0)

    @property
    def length(self) -> int:
        return self.shape[self.axis]


class Showing(NamedTuple):
    """Where an output holds a race's winners."""

    output: str
    places: np.ndarray  # in it, flattened: one for each sample
    is_shown: np.ndarray  # for each sample, whether its place depends on it
    labels: np.ndarray  # for each sample, what the output holds if each index wins


def races_in(graph: Graph) -> Iterator[Race]:
    for winner in (node for node in graph.nodes if node.primitive == "argmax"):
        scores = winner.operands[0].origin(["convert_element_type"])
        sides = {"add": [0, 1], "sub": [1], "div": [1]}.get(scores.primitive, [])
        for noise, weights in ((scores.operands[i], scores.operands[1 - i]) for i in sides):
            sources = [x for x in needed_for([noise]) if x.primitive in ("draw", "input")]
            is_fixed = all(x.primitive != "draw" for x in needed_for([weights]))
            if is_fixed and len(sources) == 1 and _is_noise(sources[0], noise, scores):
                are_logits = scores.primitive != "div"
                yield Race(winner, sources[0], weights, are_logits, scores.shape, axis_of(winner))


def _is_noise(draw: Node, noise: Node, scores: Node) -> bool:
    """Whether each score gets noise of its own, of the kind that gives each index its chance."""
    if draw.primitive != "draw" or not np.prod(draw.shape) == np.prod(scores.shape) > 0:
        return False
    shares, times = np.array([0.125, 0.5, 0.875]), []
    for share in shares:
        part = Graph(needed_for([noise]), {"": noise}, drawn={draw: at_share(draw, share)})
        found = float(true_values(part, {})[""].flat[0])
        with np.errstate(all="ignore"):
            times.append({"add": np.exp(-found), "sub": np.exp(found)}.get(scores.primitive, found))
    with np.errstate(all="ignore"):  # any rate of the exponential gives the same winner
        rates = -np.log(shares) / np.sort(times)[::-1]
    return bool(rates[0] > 0 and np.allclose(rates, rates[0], rtol=0.05, atol=0))


def sorts_before(race: Race) -> list[Node]:
    """The results of the sorts and top-k's that its weights come from, the earliest first."""
    return [x for x in needed_for([race.weights]) if x.primitive in SORTS]


def source_rows(race: Race) -> np.ndarray:
    """For each sample, which row of weights it is taken from. Several may share one."""
    moves, node = list[Node](), race.weights
    while node.primitive in _PASSED:
        moves, node = [node, *moves], node.operands[0]
    places = np.arange(np.prod(node.shape, dtype=int)).reshape(node.shape)
    for move in (x for x in moves if x.primitive in OF_ONE_OPERAND):
        places = RULES[move.primitive].point(move, places)
    return np.unique(race.in_rows(places)[:, 0], return_inverse=True)[1]


def showing(graph: Graph, race: Race, values: Mapping[Node, np.ndarray]) -> Showing | None:
    """The output that holds the winners, or what they index in a sort's order.

    `values` are those of all the graph's nodes, under any draws.
    """
    samples, rows = np.prod(race.winner.shape, dtype=int), source_rows(race)
    sources = [x.operands for x in sorts_before(race)]
    orders = [x for x in graph.nodes if x.primitive in SORTS and x.operands in sources]
    orders = [x for x in orders if not x.float_bits]
    tables = [np.broadcast_to(np.arange(race.length), (samples, race.length))]
    for node in orders:
        table = np.moveaxis(values[node], axis_of(node), -1)[..., : race.length]
        if table.size == (rows.max() + 1) * race.length:
            tables.append(table.reshape(-1, race.length)[rows])

    def if_won_by(indices: np.ndarray, others: Mapping[Node, np.ndarray] = {}) -> Arrays:
        won = indices.reshape(race.winner.shape).astype(race.winner.dtype)
        return _outputs_with(graph, {race.winner: won, **others}, values)

    rng, first = np.random.default_rng(0), np.zeros(samples, int)
    winners = [first, *rng.integers(race.length, size=(PROBES, samples))]
    results = [*map(if_won_by, winners)]
    # A race of one has no other winner, but what its winner indexes can be changed.
    other = if_won_by(first + 1, {x: values[x] + 1 for x in orders if race.length == 1})
    found = []
    for name, output in results[0].items():
        changes = (output != other[name]).reshape(-1)
        # As where some rows are greedy, an output of the samples' size may show only some of them.
        places = np.arange(samples) if output.size == samples else np.flatnonzero(changes)
        for table in tables if len(places) == samples else ():
            is_shown, unchanged = changes[places], output.flat[places]
            wanted = (np.where(is_shown, table[range(samples), x], unchanged) for x in winners)
            if all((x[name].flat[places] == y).all() for x, y in zip(results, wanted, strict=True)):
                found.append(Showing(name, places, is_shown, table))
    return max(found, key=lambda own: own.is_shown.sum(), default=None)


def _outputs_with(
    graph: Graph, changed: dict[Node, np.ndarray], values: Mapping[Node, np.ndarray]
) -> Arrays:
    """The integer outputs that depend on some changed nodes."""
    for node in [x for x in graph.nodes if x not in changed]:
        if node.primitive in RULES and not changed.keys().isdisjoint(node.operands):
            operands = (changed.get(x, values[x]) for x in node.operands)
            with np.errstate(all="ignore"):
                changed[node] = np.asarray(RULES[node.primitive].point(node, *operands))
    return {n: changed[x] for n, x in graph.outputs.items() if x in changed and not x.float_bits}
