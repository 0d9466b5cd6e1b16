"""Values that are aimed with the help of the reference: huge ones, and -inf in its logits."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import jax
import numpy as np

from oracle.declare.op import DeclaredOp
from oracle.declare.subject import Subject
from oracle.envelope.evaluate import Inputs, true_values
from oracle.envelope.reference import graph_of
from oracle.envelope.rules import RULES, indexing, moves
from oracle.errors import DeclarationError, OracleError
from oracle.graph import Graph, Node, needed_for
from oracle.model.case import Case, Recipe
from oracle.model.dtypes import is_float
from oracle.model.names import cotangent_key

from .headroom import crowded
from .values import HUGE, MINUS_INF, Aim, largest_exponent, special_places

Refill = Callable[[Aim], Case]  # the recipe's inputs, made again
BYTE_EXPONENT = 8  # the other families' integers stay below 2 to this power
MASKED_OUT = 1e4  # a logit this far below its row's maximum has had a mask added to it
_MOVES = {*moves.RULES, *indexing.RULES, "select_n", "dynamic_update_slice", "scatter"}
_CARRIERS = {*_MOVES, "convert_element_type"}
_ADDITIONS = {"add", "scatter-add"}
_PAIR = {"axis": 0}  # the params of a stack of two logits, which the reference itself never forms


def aimed(op: DeclaredOp, subject: Subject, recipe: Recipe, plain: Case, refill: Refill) -> Aim:
    """`plain` is the recipe's case with no aim, and with its cotangents."""
    aim = Aim(graph_of(op, subject.grad, plain).constants)

    def at(exponent: int) -> Case:
        return replace(refill(replace(aim, exponent=exponent)), cotangents=plain.cotangents)

    if huge := [name for name, family in recipe.values.items() if family in HUGE]:
        aim = replace(aim, exponent=_exponent(op, subject, huge, at))
    masked = {n: x for n, x in recipe.values.items() if x in MINUS_INF and may_be_logits(op, n)}
    if masked:
        forward, before = graph_of(op, (), plain), refill(aim)
        rng = np.random.default_rng(recipe.seed)
        with_places = replace(aim, minus_inf=_minus_inf(rng, forward, before, masked))
        if with_places.minus_inf and _stays_defined(forward, before, lambda: refill(with_places)):
            return with_places
    return aim


def may_be_logits(op: DeclaredOp, name: str) -> bool:
    """Whether an input's declaration leaves it to the oracle to give it -inf."""
    spec = op.filled.get(name)
    return bool(spec and spec.has_default_specials and spec.range is None and not spec.index_of)


def logits_of(op: DeclaredOp, case: Case) -> set[str]:
    """The inputs that get -inf by default, under this case's scalars."""
    softmaxes = softmaxes_in(graph_of(op, (), case))
    return {name for softmax in softmaxes for name in softmax.inputs if may_be_logits(op, name)}


def _exponent(
    op: DeclaredOp, subject: Subject, huge: Collection[str], at: Callable[[int], Case]
) -> int:
    """The greatest with which no more of the reference is crowded than with values near 1."""
    near_one = at(0)
    graph = graph_of(op, subject.grad, near_one)
    if any(node.primitive in ("while", "loop") for node in graph.nodes):
        return 0  # huge values may keep a loop from ending

    def crowded_in(graph: Graph, case: Case) -> Counter[Node]:
        cotangents = {cotangent_key(name): x for name, x in case.cotangents.items()}
        return crowded(graph, {**case.arrays, **cotangents})

    def fits(exponent: int) -> bool:
        try:
            own = graph_of(op, subject.grad, case := at(exponent))
            more = crowded_in(own, case) - usual(own)
        except OracleError:  # a Derived input, or JAX's int32, cannot be made of such values
            return False
        return all(is_modular and _is_word(node) for node in more)

    def wrapping() -> Counter[Node]:
        with suppress(OracleError):
            return +crowded_in(graph, at(BYTE_EXPONENT))
        return Counter()

    usual = cache(lambda graph: crowded_in(graph, near_one))
    dtypes = [near_one.arrays[name].dtype for name in huge if name in near_one.arrays]
    most = max(map(largest_exponent, dtypes), default=0)
    # A JAX subject reads int64 as int32, and an `out` buffer for an integer result is int32 too.
    if (subject.framework == "jax" or subject.out) and not jax.enable_x64.value:
        longs = (x for x in dtypes if not is_float(x) and x.itemsize == 8)
        most = min([most, *(largest_exponent(x) - 32 for x in longs)])
    exponents = range(most, 0, -1)
    with np.errstate(all="ignore"):
        # A reference that wraps on ordinary integers, as a hash does, is meant to.
        has_integers = not all(map(is_float, dtypes))
        is_modular = has_integers and any(map(_is_word, wrapping()))
        if exponents and fits(exponents[0]):
            return exponents[0]
        return [*exponents, 0][bisect_left(exponents, True, 1, key=fits) if exponents else 0]


def _is_word(node: Node) -> bool:
    """Whether it is an integer of 32 bits or more that is worked out from integers alone."""
    return node.dtype.itemsize >= 4 and not any(is_float(x.dtype) for x in (node, *node.operands))


def _minus_inf(
    rng: np.random.Generator, graph: Graph, case: Case, families: Mapping[str, str]
) -> dict[str, np.ndarray]:
    """For each input, where it is to be -inf. Every row of every softmax keeps a finite logit."""
    if any(node.primitive == "loop" for node in graph.nodes):
        return {}
    softmaxes = [x for x in softmaxes_in(graph) if x.inputs & families.keys()]
    found = [softmax.rows(case.arrays, families) for softmax in softmaxes]
    # Each has one element more, for the places that are -1.
    masks = {n: np.zeros(case.arrays[n].size + 1, bool) for _, places in found for n, _ in places}
    for logits, places in found:
        for name, indices in places:  # of the rows that share an element, the first decides
            wanted = special_places(rng, logits.shape, families[name])
            masks[name][indices[::-1]] = wanted[::-1]
            masks[name][-1] = False
    for logits, places in found:
        finite = np.where(np.isfinite(logits), logits, -np.inf)
        live = np.isfinite(logits) & (finite >= finite.max(1, keepdims=True) - MASKED_OUT)
        hidden = np.any([masks[name][indices] for name, indices in places], 0)
        rows = np.flatnonzero(~(live & ~hidden).any(1))
        last = logits.shape[1] - 1 - live[rows, ::-1].argmax(1)
        for name, indices in places:
            masks[name][indices[rows, last]] = False
    return {name: mask[:-1].reshape(case.arrays[name].shape) for name, mask in masks.items()}


def _stays_defined(graph: Graph, before: Case, masked: Callable[[], Case]) -> bool:
    """A reference that makes NaN of -inf, as in 0 * -inf, does not say what it means there."""

    def nans(case: Case) -> int:
        outputs = true_values(graph, case.arrays).values()
        return sum(int(np.isnan(x).sum()) for x in outputs if is_float(x.dtype))

    try:
        return nans(masked()) <= nans(before)
    except DeclarationError:  # a Derived input cannot be made of such values
        return False


@dataclass(frozen=True)
class Softmax:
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


def softmaxes_in(graph: Graph) -> Iterator[Softmax]:
    """Those that some input reaches."""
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
            yield Softmax(logits, shape, axes, {x: own for x, own in paths.items() if x in leading})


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
    """x, of x - max(x). Where the exponent is no such difference, that itself."""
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
