"""Evaluating a graph: to bounds, to correctly rounded values, or to true values in float64."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from oracle import deadline
from oracle.declare.tolerances import Tolerance
from oracle.errors import DeclarationError, OracleError
from oracle.graph import Graph, Node
from oracle.model.dtypes import bit_width
from oracle.model.names import cotangent_key

from .allowances import in_force, mark, widened_operands, widened_result, widens_result
from .allowances.orders import in_any_order
from .choices import with_choices
from .interval import ANYTHING, NOTHING, Interval, Value, choose, hull
from .precision import Step
from .row_blocks import Apply, in_column_blocks, in_row_blocks
from .rules import RULES
from .rules.casts import narrows, truncated
from .rules.sorting import in_order

Inputs = Mapping[str, np.ndarray]
Recast = Mapping[Node, str]  # roundings to take as "skipped" or "truncated", to try an explanation
AS_WRITTEN: Recast = {}
_STRUCTURE = ("input", "constant", "scan", "while", "result")
MOST_TURNS = 100_000
MOST_OPEN_TURNS = 256  # turns of a while loop after which rounding decides whether it ends
Run = Callable[[Graph, dict[str, Value]], dict[str, Value]]


def envelope(
    graph: Graph, inputs: Inputs, tolerance: Tolerance, recast: Recast = AS_WRITTEN
) -> dict[str, Value]:
    """What each output may be: an interval, or an array where only one value is right."""
    graph = graph.unrolled  # so that allowances see from one turn into the next
    bounds = bounding(graph, inputs, tolerance, recast)
    return where_defined(_run(bounds, graph, inputs, whole=bool(recast)))


def bounding(
    graph: Graph,
    inputs: Inputs,
    tolerance: Tolerance,
    recast: Recast = AS_WRITTEN,
    only_allowing: Collection[str] = (),
) -> Apply:
    """A function that bounds one node of the graph, given what its operands may be."""
    cotangents = (inputs[cotangent_key(name)] for name in graph.cotangents)
    cotangent_size = max((float(np.abs(x).max(initial=0)) for x in cotangents), default=0)
    mark(graph.nodes)
    holding = only_allowing or in_force(tolerance, graph.half)

    def bounds(node: Node, operands: list[Value]) -> Value:
        if node in graph.drawn:
            return graph.drawn[node]
        allowances = {name: x for name, x in (node.allowances or {}).items() if name in holding}
        step = Step(node, tolerance, graph.half, cotangent_size, allowances)
        rule, given, operands = RULES[node.primitive], operands, widened_operands(step, operands)
        if how := recast.get(node):
            x = Interval.of(operands[0])
            return x if how == "skipped" else x.increasing(partial(truncated, node))
        are_known = all(isinstance(operand, np.ndarray) for operand in operands)
        if are_known and rule.exact(node) and not widens_result(step):
            return _to_type(node, rule.point(node, *operands))
        result = widened_result(step, rule.bounds(step, *operands), operands)
        result = with_choices(node, result, operands)
        if step.allows("reordered_product"):
            result = in_any_order(node, result, given)
        if isinstance(result, np.ndarray) or result.low.shape == result.high.shape == node.shape:
            return result
        low, high = (np.broadcast_to(end, node.shape) for end in (result.low, result.high))
        return Interval(low, high, result.nan)

    return bounds


def bounded_from(
    graph: Graph,
    inputs: Inputs,
    tolerance: Tolerance,
    given: Mapping[Node, Value],
    ends: list[Node],
) -> dict[Node, Value]:
    """What the `ends` may be, if some nodes on the way to them are known to be within bounds."""
    return _from(bounding(graph, inputs, tolerance), graph, inputs, given, ends)


def true_from(
    graph: Graph, inputs: Inputs, given: Mapping[Node, Value], ends: list[Node]
) -> dict[Node, np.ndarray]:
    """The `ends` in float64, if some nodes on the way to them have the given values."""
    return _from(partial(_point, graph), graph, inputs, given, ends)


def _from(
    apply: Apply, graph: Graph, inputs: Inputs, given: Mapping[Node, Value], ends: list[Node]
) -> dict[Node, Any]:
    needed = set(ends)
    for node in reversed(graph.nodes):
        if node in needed and node not in given:
            needed.update(node.operands)
    nodes, known = [x for x in graph.nodes if x in needed], {**_given(graph, inputs), **given}
    return dict(zip(ends, _evaluate(apply, graph, nodes, known, ends), strict=True))


def where_defined(outputs: Mapping[str, Value]) -> dict[str, Value]:
    """Allow anything where JAX's gradient is NaN, as for a norm at zero or a masked NaN."""
    allowed = dict(outputs)
    for name, value in outputs.items():
        if name.startswith("grad:") and (gradient := Interval.of(value)).nan.any():
            allowed[name] = choose(gradient.must_be_nan, ANYTHING, gradient)
    return allowed


def exact_values(graph: Graph, inputs: Inputs) -> dict[str, np.ndarray]:
    """The outputs when each step is correctly rounded to its own type."""
    return _run(lambda node, xs: _to_type(node, _point(graph, node, xs)), graph, inputs)


def true_values(graph: Graph, inputs: Inputs) -> dict[str, np.ndarray]:
    """The outputs in float64, with no rounding but the reference's own casts."""
    return _run(partial(_point, graph), graph, inputs)


def unrounded_values(graph: Graph, inputs: Inputs) -> dict[str, np.ndarray]:
    """The outputs in float64, with no rounding but casts to under 16 bits, which quantise."""

    def point(node: Node, operands: Sequence[Any]) -> np.ndarray:
        if _only_rounds(graph, node):
            return np.asarray(operands[0], np.float64)
        return _point(graph, node, operands)

    return _run(point, graph, inputs)


def unrounded_envelope(graph: Graph, inputs: Inputs) -> dict[str, Value]:
    """What each output may be with next to no rounding, so that only ties leave it open."""
    graph = graph.unrolled
    skipped = {node: "skipped" for node in graph.nodes if _only_rounds(graph, node)}
    bounds = bounding(graph, inputs, Tolerance(slack=2.0**-28), skipped, {"either_side_of_kink"})
    return run_whole(bounds, graph, inputs)


def _only_rounds(graph: Graph, node: Node) -> bool:
    return narrows(node) and bit_width(node.dtype) >= 16 and node not in graph.drawn


def _point(graph: Graph, node: Node, operands: Sequence[Any]) -> np.ndarray:
    if (drawn := graph.drawn.get(node)) is not None:
        return drawn.low.astype(node.dtype) if isinstance(drawn, Interval) else drawn
    return np.asarray(RULES[node.primitive].point(node, *operands))


def require_rules(graph: Graph) -> None:
    """Raise if the graph has a primitive that the oracle has no rule for."""
    for node in graph.every_node:
        if node.primitive not in RULES and node.primitive not in _STRUCTURE:
            raise DeclarationError(
                f"{node.source}: the oracle has no rule for JAX's primitive `{node.primitive}`. "
                "Write that step with other functions, or add a rule in oracle/envelope/rules/."
            )


def run_whole(apply: Apply, graph: Graph, inputs: Inputs) -> dict[str, Value]:
    """The outputs, from calling `apply` on each node in order, with no blocks of rows."""
    graph = _runnable(graph)
    require_rules(graph)
    values = _evaluate(apply, graph, graph.nodes, _given(graph, inputs), [*graph.outputs.values()])
    return dict(zip(graph.outputs, values, strict=True))


def _runnable(graph: Graph) -> Graph:
    """Unroll a graph that has a while loop, which must know of each cond around it."""
    return graph.unrolled if any(x.primitive == "while" for x in graph.every_node) else graph


def _given(graph: Graph, inputs: Inputs) -> dict[Node, np.ndarray]:
    return {x: given_value(x, inputs) for x in graph.nodes if x.primitive == "input"}


def _run(apply: Apply, graph: Graph, inputs: Inputs, whole: bool = False) -> dict:
    graph, has_draws = _runnable(graph), graph.draws or graph.drawn
    apply = apply if has_draws else in_column_blocks(apply)
    if whole or graph.chosen or has_draws:  # all name the graph's nodes, and a block runs copies
        return run_whole(apply, graph, inputs)
    require_rules(graph)
    given, wanted = _given(graph, inputs), [*graph.outputs.values()]
    values = in_row_blocks(partial(_evaluate, apply, graph), graph.nodes, given, wanted)
    return dict(zip(graph.outputs, values, strict=True))


def _evaluate(
    apply: Apply, graph: Graph, nodes: Sequence[Node], given: Mapping[Node, Any], wanted: list[Node]
) -> list[Any]:
    def run_part(part: Graph, inputs: dict[str, Value]) -> dict[str, Value]:
        known = {x: inputs[x.params["name"]] for x in part.nodes if x.primitive == "input"}
        results = _evaluate(apply, part, part.nodes, known, list(part.outputs.values()))
        return dict(zip(part.outputs, results, strict=True))

    values = dict(given)
    uses = Counter([*wanted, *(operand for node in nodes for operand in node.operands)])
    with np.errstate(all="ignore"):
        for node in (node for node in nodes if node not in given):
            deadline.check()
            operands = [values[operand] for operand in node.operands]
            if node.primitive == "constant":
                values[node] = node.params["value"]
            elif node.primitive == "while":
                values[node] = _run_while(node, operands, run_part)
            elif node.primitive == "scan":
                values[node] = _run_scan(node, operands, run_part)
            elif node.primitive == "result":
                values[node] = operands[0][node.params["index"]]
            elif node in graph.chosen:
                values[node] = in_order(node, operands, graph.chosen[node])
            else:
                values[node] = apply(node, operands)
            for operand in node.operands:
                uses[operand] -= 1
                if not uses[operand]:
                    del values[operand]
    return [values[node] for node in wanted]


def given_value(node: Node, inputs: Inputs) -> np.ndarray:
    """An input's array, or its excerpt of one, in the type that the graph has for it."""
    excerpt = node.params.get("excerpt")
    array = excerpt(inputs) if excerpt else inputs[node.params["name"]]
    narrowed = array.astype(node.dtype, copy=False)  # JAX reads int64 as int32
    if narrowed is not array and not np.array_equal(narrowed, array):
        raise OracleError(
            f"{node.params['name']} holds integers past 32 bits; the reference needs "
            'jax.config.update("jax_enable_x64", True)'
        )
    return narrowed


def _to_type(node: Node, array: np.ndarray) -> np.ndarray:
    return np.asarray(array).astype(node.dtype, copy=False)


def _run_scan(node: Node, operands: Sequence[Any], run: Run) -> list[Any]:
    """Run a scan on arrays that are known to the bit."""
    fixed, carried = node.params["fixed"], node.params["carried"]
    direction, carry = -1 if node.params["reverse"] else 1, operands[fixed : fixed + carried]
    turns = []
    for turn in range(node.params["length"])[::direction]:
        given = [*operands[:fixed], *carry, *(x[turn, ...] for x in operands[fixed + carried :])]
        results: list[Any] = [*run(node.params["body"], by_number(given)).values()]
        carry = results[:carried]
        turns.append(results[carried:])
    return [*carry, *map(np.stack, zip(*turns[::direction], strict=True))]


def by_number(values: Sequence[Any]) -> dict[str, Any]:
    """Values under the names that a loop's body gives its inputs and outputs."""
    return {str(index): value for index, value in enumerate(values)}


def _run_while(node: Node, operands: Sequence[Value], run: Run) -> list[Value]:
    """Run a while loop. Where rounding leaves its test open, cover each turn that may be last.

    Under vmap the test has an element for each lane, and each lane ends in its own time.
    """
    guards, operands = operands[: node.params["guards"]], operands[node.params["guards"] :]
    tested, used = node.params["cond_nconsts"], node.params["body_nconsts"]
    fixed = {"cond": operands[:tested], "body": operands[tested : tested + used]}
    state = list(operands[tested + used :])
    if not all(Interval.of(guard).high for guard in guards):  # in a branch that is not taken
        return state
    ended, running, open_turns = [NOTHING] * len(state), np.ones((), bool), 0

    def call(part: str) -> list[Value]:
        return list(run(node.params[part], by_number([*fixed[part], *state])).values())

    for _ in range(MOST_TURNS):
        test = Interval.of(call("cond")[0])
        may_end, goes_on = running & (test.low == 0), running & (test.high != 0)
        if not goes_on.any() and running.all() and not open_turns:
            return state
        if may_end.any():
            ended = [hull(x, _in_lanes(may_end, y)) for x, y in zip(ended, state, strict=True)]
        if not goes_on.any():
            return list(ended)
        running, open_turns = goes_on, open_turns + bool((may_end & goes_on).any())
        if open_turns > MOST_OPEN_TURNS:
            raise DeclarationError(
                f"{node.source}: rounding leaves open whether this while_loop ever ends. "
                "Give it a greatest number of turns too."
            )
        state = call("body")
    raise DeclarationError(f"{node.source}: this while_loop has not ended in {MOST_TURNS} turns")


def _in_lanes(lanes: np.ndarray, value: Value) -> Interval:
    x = Interval.of(value)
    return choose(lanes.reshape(lanes.shape + (1,) * (x.low.ndim - lanes.ndim)), x, NOTHING)
