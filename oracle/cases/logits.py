"""Finding the inputs that a reference uses as the logits of a softmax, and putting -inf in them."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from oracle.declare.op import DeclaredOp
from oracle.envelope.evaluate import Inputs, true_values
from oracle.envelope.judges import MOST_UNROLLED
from oracle.envelope.reference import graph_of
from oracle.envelope.rules import RULES, indexing, moves
from oracle.errors import DeclarationError
from oracle.graph import Graph, Node, needed_for
from oracle.model.case import Case
from oracle.model.dtypes import is_float

from .values import special_places

_MASKED_OUT = 1e4  # a logit this far below its row's maximum has had a mask added to it
_MOVES = {*moves.RULES, *indexing.RULES, "select_n", "dynamic_update_slice", "scatter"}
_CARRIERS = {*_MOVES, "convert_element_type"}  # steps that only move or cast their elements
_ADDITIONS = {"add", "scatter-add"}
_PAIR = {"axis": 0}  # the params of a stack of two logits, which the reference itself never forms


def may_be_logits(op: DeclaredOp, name: str) -> bool:
    """Whether an input's declaration leaves it to the oracle to give it -inf."""
    spec = op.filled.get(name)
    return bool(spec and spec.has_default_specials and spec.range is None and not spec.index_of)


def logits_of(op: DeclaredOp, case: Case) -> set[str]:
    """The inputs that get -inf by default, under this case's scalars."""
    graph = graph_of(op, (), case)
    softmaxes = _softmaxes_in(graph.unrolled if graph.steps <= MOST_UNROLLED else graph)
    return {name for softmax in softmaxes for name in softmax.inputs if may_be_logits(op, name)}


def minus_inf_places(
    rng: np.random.Generator, graph: Graph, case: Case, families: Mapping[str, str]
) -> dict[str, np.ndarray]:
    """For each input, where it is to be -inf. Every row of every softmax keeps a finite logit."""
    softmaxes = [x for x in _softmaxes_in(graph) if x.inputs & families.keys()]
    found = [softmax.rows(case.arrays, families) for softmax in softmaxes]
    # Each has one element more, for the places that are -1.
    masks = {n: np.zeros(case.arrays[n].size + 1, bool) for _, places in found for n, _ in places}
    for logits, places in found:
        for name, indices in places:  # where rows share an element, the first row decides
            wanted = special_places(rng, logits.shape, families[name])
            masks[name][indices[::-1]] = wanted[::-1]
            masks[name][-1] = False
    for logits, places in found:
        finite = np.where(np.isfinite(logits), logits, -np.inf)
        live = np.isfinite(logits) & (finite >= finite.max(1, keepdims=True) - _MASKED_OUT)
        hidden = np.any([masks[name][indices] for name, indices in places], 0)
        rows = np.flatnonzero(~(live & ~hidden).any(1))
        last = logits.shape[1] - 1 - live[rows, ::-1].argmax(1)
        for name, indices in places:
            masks[name][indices[rows, last]] = False
    return {name: mask[:-1].reshape(case.arrays[name].shape) for name, mask in masks.items()}


def stays_defined(graph: Graph, before: Case, masked: Callable[[], Case]) -> bool:
    """Whether -inf adds no NaN to the outputs. If it does, as in 0 * -inf, it has no meaning."""

    def nans(case: Case) -> int:
        outputs = true_values(graph, case.arrays).values()
        return sum(int(np.isnan(x).sum()) for x in outputs if is_float(x.dtype))

    try:
        return nans(masked()) <= nans(before)
    except DeclarationError:  # a Derived input cannot be made of such values
        return False


@dataclass(frozen=True)
class _Softmax:
    """A sum of exp(`logits`) that is then divided by, or has its logarithm taken.

    It is over the `axes` of the logits, once they have the `shape`.
    `paths` holds each step by which an input reaches the logits, with the operands that it comes
    through: casts, moves, additions and positive constant factors. So its -inf stays -inf.
    """

    logits: Node
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    paths: dict[Node, list[Node]]

    @property
    def inputs(self) -> set[str]:
        return {node.params["name"] for node in self.paths if node.primitive == "input"}

    def rows(
        self, arrays: Inputs, names: Collection[str]
    ) -> tuple[np.ndarray, list[tuple[str, np.ndarray]]]:
        """The logits, with a row for each sum, and where the named inputs lie among them.

        Each place is an index into the flattened input, or -1 where a logit has none of it.
        """
        fixed = {x for node in self.paths for x in node.operands if not is_float(x.dtype)}
        known = _values([self.logits, *fixed], arrays)
        places: dict[Node, list[tuple[str, np.ndarray]]] = {}

        def moved(node: Node, source: Node, indices: np.ndarray) -> np.ndarray:
            is_update = node.primitive == "scatter-add" and source is node.operands[2]
            if node.primitive not in _MOVES and not is_update:
                return np.broadcast_to(indices, node.shape)
            operands = (
                indices if x is source else known[x] if x in fixed else np.full(x.shape, -1.0)
                for x in node.operands
            )
            rule = RULES["scatter" if is_update else node.primitive]
            return np.nan_to_num(rule.point(node, *operands), nan=-1)

        for node, sources in self.paths.items():
            places[node] = [(n, moved(node, x, own)) for x in sources for n, own in places[x]]
            if node.primitive == "input" and node.params["name"] in names:
                indices = np.arange(math.prod(node.shape), dtype=np.float64).reshape(node.shape)
                places[node] = [(node.params["name"], indices)]
        found = [(name, self._in_rows(own).astype(int)) for name, own in places[self.logits]]
        return self._in_rows(known[self.logits].astype(np.float64)), found

    def _in_rows(self, array: np.ndarray) -> np.ndarray:
        axes, array = self.axes, array.reshape(self.shape)
        width = math.prod(array.shape[axis] for axis in axes)
        return np.moveaxis(array, axes, range(-len(axes), 0)).reshape(-1, width)


def _softmaxes_in(graph: Graph) -> Iterator[_Softmax]:
    """Find the softmaxes and logsumexps whose logits some input reaches."""
    for logits, shape, axes in filter(None, map(_summed_logits, graph.nodes)):
        paths: dict[Node, list[Node]] = {}
        for node in needed_for([logits]):
            sources = [x for x in dict.fromkeys(_sources(node, paths)) if x in paths]
            if (sources or node.primitive == "input") and _has_infinity(node.dtype):
                paths[node] = sources
        # A softplus is a logaddexp with a constant, and its input holds no logits.
        is_lopsided = logits.params is _PAIR and len(paths.get(logits, ())) < 2
        if logits in paths and 0 not in shape and not is_lopsided:
            leading = _leading_to(logits, paths)
            yield _Softmax(logits, shape, axes, {x: paths[x] for x in paths if x in leading})


def _summed_logits(node: Node) -> tuple[Node, tuple[int, ...], tuple[int, ...]] | None:
    """If this step sums exponentials to normalize them: their exponents, shape and summed axes."""
    pair: Sequence[Node] = ()
    if node.primitive == "reduce_sum" and _normalizes(node):
        terms = node.operands[0]
        if power := _power_in(terms):
            return _before_shift(power.operands[0]), terms.shape, tuple(node.params["axes"])
    elif node.primitive == "add":  # as when two parts of an attention are merged
        powers = [power for x in node.operands if (power := _power_in(x))]
        if len(powers) == 2 and _normalizes(node):
            pair = [_before_shift(power.operands[0]) for power in powers]
    elif node.primitive == "log1p" and (power := _power_in(node.operands[0])):  # a logaddexp
        difference = power.operands[0].origin(("neg", "abs"))
        pair = difference.operands if difference.primitive == "sub" else ()
    if not pair or pair[0].shape != pair[1].shape:
        return None
    stacked = Node("stack", tuple(pair), _PAIR, (2, *pair[0].shape), pair[0].dtype)
    return stacked, stacked.shape, (0,)


def _normalizes(total: Node) -> bool:
    """Whether a sum is later divided by, or has its logarithm taken."""
    through = {*_CARRIERS, "abs", "add", "max", "mul"}
    carriers = {total, *(x for x in total.uses(through) if x.primitive in through)}
    return any(
        user.primitive in ("log", "log2")
        or (user.primitive == "div" and user.operands[1] in carriers)
        or (user.primitive == "integer_pow" and user.params["y"] == -1)
        for user in total.uses(through)
    )


def _power_in(terms: Node) -> Node | None:
    """The exponential that the terms are, but for a cast, a reshape, a mask or a factor."""
    if terms.primitive in ("exp", "exp2"):
        return terms
    if terms.primitive == "mul":
        power = next((x for x in terms.operands if x.primitive in ("exp", "exp2")), None)
        return power if power and power in _sources(terms, None) else None
    if terms.primitive not in ("convert_element_type", "reshape", "select_n"):
        return None
    alike = (x for x in terms.operands if math.prod(x.shape) == math.prod(terms.shape))
    return next(filter(None, map(_power_in, alike)), None)


def _before_shift(exponent: Node) -> Node:
    """The x in an exponent such as x - max(x). Any other exponent is returned as it is."""
    node = exponent
    while node.primitive in ("convert_element_type", "mul", "div") and _sources(node, None):
        node = _sources(node, None)[0]
    is_shifted = node.primitive == "sub" and node.operands[0].shape == exponent.shape
    return node.operands[0] if is_shifted else exponent


def _sources(node: Node, paths: Collection[Node] | None) -> list[Node]:
    """The operands whose -inf is -inf in the result too."""
    if paths is not None and not any(x in paths for x in node.operands):
        return []
    match node.primitive, node.operands:
        case "mul" | "div", (x, factor) if _is_positive_constant(factor):
            return [x]
        case "mul", (factor, x) if _is_positive_constant(factor):
            return [x]
        case "sub", (x, _):
            return [x]
    return list(node.operands) if node.primitive in (*_CARRIERS, *_ADDITIONS) else []


def _leading_to(logits: Node, paths: dict[Node, list[Node]]) -> set[Node]:
    found = {logits}
    for node in reversed(paths):
        if node in found:
            found.update(paths[node])
    return found


def _is_positive_constant(node: Node) -> bool:
    if any(x.primitive in ("input", "loop") for x in needed_for([node])):
        return False
    return bool((_values([node], {})[node] > 0).all())


def _values(nodes: list[Node], arrays: Inputs) -> dict[Node, np.ndarray]:
    named = {str(index): node for index, node in enumerate(nodes)}
    values = true_values(Graph(needed_for(nodes), named), arrays)
    return {node: values[name] for name, node in named.items()}


@cache
def _has_infinity(dtype: np.dtype) -> bool:
    return is_float(dtype) and bool(np.isinf(np.float32(np.inf).astype(dtype)))
