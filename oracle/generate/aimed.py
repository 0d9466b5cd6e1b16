"""Values that are aimed with the help of the reference: huge ones, and -inf in its logits."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache

import jax
import numpy as np

from oracle.declare.op import Op
from oracle.declare.results import cotangent_key
from oracle.declare.subject import Subject
from oracle.dtypes import is_float
from oracle.envelope.evaluate import true_values
from oracle.envelope.graph import Graph, Node
from oracle.envelope.headroom import crowded
from oracle.envelope.softmaxes import softmaxes_in
from oracle.errors import DeclarationError, OracleError

from .case import Case, Recipe
from .graphs import graph_of
from .values import HUGE, MINUS_INF, Aim, largest_exponent, special_places

Refill = Callable[[Aim], Case]  # the recipe's inputs, made again

BYTE_EXPONENT = 8  # the other families' integers stay below 2 to this power
MASKED_OUT = 1e4  # a logit this far below its row's maximum has had a mask added to it


def aimed(op: Op, subject: Subject, recipe: Recipe, plain: Case, refill: Refill) -> Aim:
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


def may_be_logits(op: Op, name: str) -> bool:
    """Whether an input's declaration leaves it to the oracle to give it -inf."""
    spec = op.filled.get(name)
    return bool(spec and spec.has_default_specials and spec.range is None and not spec.index_of)


def logits_of(op: Op, case: Case) -> set[str]:
    """The inputs that get -inf by default, under this case's scalars."""
    softmaxes = softmaxes_in(graph_of(op, (), case))
    return {name for softmax in softmaxes for name in softmax.inputs if may_be_logits(op, name)}


def _exponent(op: Op, subject: Subject, huge: Collection[str], at: Callable[[int], Case]) -> int:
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
