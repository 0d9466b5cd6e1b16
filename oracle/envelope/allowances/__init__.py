"""The named ways in which a right kernel may differ from its reference, and the passes for them.

`rewritten` runs their rewrites on a new graph, and `mark` names them on the nodes that they fit.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from oracle.declare.tolerances import Tolerance
from oracle.graph import Differentiation, Graph, Node, linked, needed_for

from ..depth import Depth, depth_of, may_be_split
from ..exponents import with_least_exponents
from ..interval import Interval, Value
from ..packing import with_packing
from ..precision import Step
from ..rules import RULES, functions, matmul
from ..rules.rule import always
from . import formulas, gradients, operands, orders, wgsl

_ADDS = {"add", "add_any", "sub"}
_SUMS = {"reduce_sum", "cumsum", "reduce_window_sum", "scatter-add", "scatter-sub"}
_SUMS |= {"select_and_scatter_add"}


def _rounds(node: Node) -> bool:
    return not RULES[node.primitive].exact(node)


def _computes(node: Node) -> bool:
    return RULES[node.primitive].computes and _rounds(node)


def _computes_for_gradients(node: Node) -> bool:
    return node.phase != "forward" and _computes(node)


def _is_backward(node: Node) -> bool:
    return node.phase == "backward" and _rounds(node)


@dataclass(frozen=True)
class Allowance:
    """Which nodes a freedom applies to, and how far it widens them.

    If it has no widening of its own, it is part of a rule's arithmetic, which asks `step.allows`.
    """

    reason: str  # what a right kernel may do
    primitives: Collection[str] = frozenset(RULES)
    where: Callable[[Node], bool] = _rounds  # the node must fit it
    operand: Callable[[Node], bool] = always  # at least one of the node's operands must fit it
    widen_operand: Callable[[Step, Node, Value], Value] | None = None  # each one that fits
    widen_result: Callable[..., Interval] | None = None  # takes step, result and operands
    rewrite: Callable[[Graph, Differentiation], None] | None = None  # edits a backward pass
    among: Callable[[Depth], set[Node]] | None = None  # its nodes, if only the noise model has it
    needs_half: bool = False  # whether it is only for a 16-bit op
    needs_wgsl: bool = False  # whether it is only for a WGSL subject
    only_by_default: bool = False  # whether an entry that sets a rule or a precision replaces it
    even_as_written: bool = False  # whether it holds under `as_written: true` too


# Widenings and rewrites are applied in this order.
ALLOWANCES = {
    "float32_scalar": Allowance(
        "take a float scalar as float32, whose error a sum such as 1 - beta then magnifies",
        operand=lambda x: "scalar_error" in x.params, even_as_written=True,  # see scalars.py
        widen_operand=lambda _, x, value: Interval.of(value).widened(0, x.params["scalar_error"]),
    ),
    "wider_constant": Allowance(
        "keep the 0.1 of x * 0.1 in float32, where JAX rounds it to x's 16 bits",
        where=always, operand=operands.is_rounded_constant, even_as_written=True,
        widen_operand=lambda _, x, value: operands.unrounded(x, value),
    ),
    "wider_count": Allowance(
        "keep the 257 of x / 257 in float32, where bfloat16 holds it as 256",
        operand=operands.is_rounded_count, even_as_written=True,
        widen_operand=lambda _, x, value: operands.unrounded(x, value),
    ),
    "flushed_operand": Allowance(
        "read a subnormal operand as zero", where=_computes, even_as_written=True,
        operand=lambda x: 0 < x.float_bits < 64, widen_operand=operands.flushed,
    ),
    "distributed_sum": Allowance(
        "distribute a factor over a sum, as in exp2(x * c - m * c), or reorder a chain of sums",
        {*_ADDS, "one_minus_square"},
    ),
    "reordered_product": Allowance(
        "take a chain of multiplications in an order that overflows", {"mul"}, orders.is_in_a_chain,
    ),
    "one_accumulator": Allowance(
        "take a sum of sums, or a product and what is added to it, in one accumulator",
        _ADDS | _SUMS, operand=lambda x: x.summed > 1,
    ),
    "scaled_terms": Allowance(
        "scale each term of a sum, where the reference scales the total",
        {*_SUMS, *matmul.RULES}, formulas.is_scaled, even_as_written=True,
    ),
    "division_by_constant": Allowance(
        "divide by 3, where the reference multiplies by a rounded 1 / 3",
        {"mul"}, operand=formulas.is_long_constant,
    ),
    "from_near_one": Allowance(
        "build a function from values near 1, as tanh from 2 * logistic(2x) - 1",
        functions.FROM_NEAR_ONE,
    ),
    "approximate_tanh": Allowance(
        "take tanh from the GPU's own instruction, which is good to 11 bits", {"tanh"},
        needs_half=True, widen_result=lambda step, y, _: y.widened(2**-11 * step.tolerance.slack),
    ),
    "mirrored_softplus": Allowance(
        "take softplus(-t) as softplus(t) - t", {"log1p"},
        operand=lambda x: x.primitive == "exp", widen_result=formulas.from_mirrored_softplus,
    ),
    "half_matmul_operands": Allowance(
        "round a matmul's operands to the op's 16-bit type, which a matrix unit takes",
        matmul.RULES, operand=lambda x: x.float_bits > 16, needs_half=True,
    ),
    "scaled_queries": Allowance(
        "fold attention's scale and log2(e) into the queries before it rounds them",
        matmul.RULES, formulas.is_attention_scores,
    ),
    "half_partial_sums": Allowance(
        "split a product that is rounded to 16 bits, and round each part's sum once",
        matmul.RULES, may_be_split, needs_half=True, only_by_default=True,
    ),
    "regrouped_products": Allowance(
        "take a chain of products in another order, with scales and decays folded into its factors",
        (), among=lambda depth: depth.regrouped,
    ),
    "half_vector_terms": Allowance(
        "round each term of a 16-bit matrix-vector product, which needs no matrix unit",
        matmul.RULES, formulas.is_half_vector_product,
    ),
    "either_side_of_kink": Allowance(
        "take the gradient of either side at a kink, such as a tie in a maximum",
        where=gradients.is_at_a_kink, rewrite=gradients.open_kinks,
    ),
    "backward_division": Allowance(
        "divide where JAX's gradient does not, as in y / x for a product",
        {*_ADDS, "one_minus_square", "mul"}, _is_backward,
    ),
    "slope_from_sigmoid": Allowance(
        "take a sigmoid's slope as s (1 - s), where s and 1 - s each round at the size of 1",
        where=_computes_for_gradients,
        operand=lambda x: operands.is_saved(x) and operands.is_in_a_sigmoid(x),
        widen_operand=lambda step, _, value: Interval.of(value).widened(0, 2 * step.unit),
    ),
    "slope_from_expm1": Allowance(
        "take the slope of expm1, and so of an ELU, as its value plus one", even_as_written=True,
        where=lambda node: "from_expm1" in node.params, rewrite=gradients.take_slopes_from_expm1,
    ),
    "subnormal_saved_factor": Allowance(
        "lose a saved factor that is subnormal, such as a softmax's output", {"mul"}, _is_backward,
    ),
    "recomputed_without_cast": Allowance(
        "compute a forward value again, and leave out its cast to 16 bits",
        where=_computes_for_gradients, needs_half=True, widen_operand=operands.before_its_cast,
        operand=lambda x: operands.is_saved(x) and operands.was_cast_to_half(x),
    ),
    "saved_in_half": Allowance(
        "save a forward value in 16 bits, or save a log-softmax's output and take its exp again",
        where=_computes_for_gradients, needs_half=True, widen_operand=operands.saved_in_half,
        operand=lambda x: operands.is_saved(x) and not operands.was_cast_to_half(x),
    ),
    "saved_mean": Allowance(
        "save a mean in 16 bits rather than x - mean, and subtract it again", {"saved"},
        needs_half=True, rewrite=gradients.save_means, widen_result=formulas.mean_in_half,
    ),
    "half_backward": Allowance(
        "work the backward pass in the op's 16-bit type",
        where=lambda node: node.phase != "forward", needs_half=True,
    ),
    "decay_gradient": Allowance(
        "take the gradient of a state's decay as a running sum of terms that cancel",
        (), among=lambda depth: depth.decay_gradients,
    ),
    "softmax_sum_from_output": Allowance(
        "take the sum in a softmax's gradient from attention's rounded output and its cotangent",
        (), among=lambda depth: set(depth.softmax_sums),
    ),
    "wgsl_functions": Allowance(
        "call a built-in function that is only as accurate as WGSL demands", wgsl.FUNCTIONS,
        wgsl.is_native, widen_result=wgsl.built_in, needs_wgsl=True, even_as_written=True,
    ),
    "wgsl_remainder": Allowance(
        "take x % y as x - y * trunc(x / y)", {"rem"}, wgsl.is_native,
        widen_result=wgsl.remainder, needs_wgsl=True, even_as_written=True,
    ),
    "wgsl_rounding": Allowance(
        "round a sum or a product up or down, and not to the nearest",
        {*_ADDS, *_SUMS, *matmul.RULES, "mul", "square", "integer_pow"}, wgsl.is_native,
        needs_wgsl=True, even_as_written=True,
    ),
    "wgsl_cast": Allowance(
        "round up or down in a cast to float16", {"convert_element_type"}, wgsl.is_cast_to_half,
        widen_result=wgsl.either_neighbour, needs_wgsl=True, even_as_written=True,
    ),
}  # fmt: skip


def rewritten(graph: Graph) -> Graph:
    """A newly traced graph after every allowance's rewrite, and with its packing found.

    Its nodes are edited in place.
    """
    if unroll := graph.unroll:
        graph = replace(graph, unroll=cache(lambda: rewritten(unroll())))
    if not (differentiation := graph.differentiation):
        return with_least_exponents(with_packing(graph))
    for allowance in ALLOWANCES.values():
        if allowance.rewrite:
            allowance.rewrite(graph, differentiation)
    nodes = linked(graph.outputs.values())
    if differentiation.is_own:  # its forward pass may lead to no output, and must stay tight
        for node in (node for node in nodes if node.phase == "residual"):
            node.phase = "forward"
    return with_least_exponents(with_packing(replace(graph, nodes=nodes, differentiation=None)))


def mark(nodes: list[Node]) -> list[Node]:
    """Set `allowances` on each node that has none yet, also inside loops. Return them all.

    This waits until a graph is bounded. Many never are, and a long scan's patterns are costly.
    """
    fresh = [node for node in nodes if node.allowances is None and node.primitive in RULES]
    rows = {
        primitive: {name: x for name, x in ALLOWANCES.items() if primitive in x.primitives}
        for primitive in {node.primitive for node in fresh}
    }
    for node in fresh:
        node.allowances = _matching(node, rows[node.primitive])
    loops = [node.params for node in nodes if node.primitive in ("scan", "while")]
    parts = [params[key] for params in loops for key in ("cond", "body") if key in params]
    return nodes + [inner for part in parts for inner in mark(part.nodes)]


def in_force(tolerance: Tolerance, half: np.dtype | None) -> set[str]:
    """The allowances that hold under a tolerance, for an op with this 16-bit type or none."""
    return {
        name
        for name, own in ALLOWANCES.items()
        if (own.even_as_written or not tolerance.as_written)
        and (half is not None or not own.needs_half)
        and not (own.only_by_default and (tolerance.is_loosened or tolerance.rule != "envelope"))
        and (tolerance.wgsl or not own.needs_wgsl)
    }


def allowances_for(graph: Graph, output: str, tolerance: Tolerance) -> list[str]:
    """The allowances that apply to some step on the way to an output, in the table's order."""
    if tolerance.rule not in ("envelope", "sampled"):
        return []
    nodes = mark(needed_for([graph.outputs[output]]))
    found = {name for node in nodes for name in node.allowances or ()}
    if tolerance.rule == "envelope" and (depth := depth_of(graph)).deep:
        found |= {n for n, x in ALLOWANCES.items() if x.among and x.among(depth) & set(nodes)}
    found &= in_force(tolerance, graph.half)
    return [name for name in ALLOWANCES if name in found]


def widened_operands(step: Step, values: Sequence[Value]) -> list[Value]:
    values = list(values)
    for name, indices in step.allowances.items():
        if widen := ALLOWANCES[name].widen_operand:
            for index in indices:
                values[index] = widen(step, step.node.operands[index], values[index])
    return values


def widens_result(step: Step) -> bool:
    return any(ALLOWANCES[name].widen_result for name in step.allowances)


def widened_result(step: Step, result: Value, values: Sequence[Value]) -> Value:
    for name in step.allowances:
        if widen := ALLOWANCES[name].widen_result:
            result = widen(step, Interval.of(result), *map(Interval.of, values))
    return result


def _matching(node: Node, rows: dict[str, Allowance]) -> dict[str, list[int]]:
    """The allowances whose patterns fit a node, each with the indices of the operands that do."""
    found: dict[str, list[int]] = {}
    for name, row in rows.items():
        if row.where(node):
            for index, operand in enumerate(node.operands):
                if row.operand(operand):
                    found.setdefault(name, []).append(index)
    return found
