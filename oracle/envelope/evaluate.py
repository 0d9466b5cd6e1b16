"""Running a graph: to bounds, to the bit, or to the true values."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping

import numpy as np

from oracle.declare.tolerances import Tolerance
from oracle.dtypes import float_format, is_float
from oracle.errors import DeclarationError, OracleError

from .graph import Graph, Node, cotangent_key
from .interval import Interval, Value
from .precision import FLOAT32, Step, within
from .rules import RULES

Inputs = Mapping[str, np.ndarray]


def envelope(
    graph: Graph, inputs: Inputs, tolerance: Tolerance, skipped_casts: Collection[Node] = ()
) -> dict[str, Value]:
    """What each output may be: an interval, or an array where only one value is right."""

    cotangents = (inputs[cotangent_key(name)].astype(np.float64) for name in graph.cotangents)
    cotangent_size = max((np.abs(array).max(initial=0) for array in cotangents), default=0)

    def step(node: Node, operands: list[Value]) -> Value:
        rule = RULES[node.primitive]
        operands = [_as_meant(*pair) for pair in zip(node.operands, operands, strict=True)]
        if node in skipped_casts:
            return Interval.of(operands[0])
        if rule.exact(node) and all(isinstance(operand, np.ndarray) for operand in operands):
            return _to_type(node, rule.point(node, *operands))
        step = Step(node, tolerance, graph.half, cotangent_size)
        if not rule.exact(node):
            operands = [_as_read(step, *pair) for pair in zip(node.operands, operands, strict=True)]
        result = rule.bounds(step, *operands)
        if isinstance(result, np.ndarray) or result.low.shape == result.high.shape == node.shape:
            return result
        low, high = (np.broadcast_to(end, node.shape) for end in (result.low, result.high))
        return Interval(low, high, result.nan)

    return _run(graph, inputs, step)


def exact_values(graph: Graph, inputs: Inputs) -> dict[str, np.ndarray]:
    """The outputs when each step is correctly rounded to its own type."""
    return _run(
        graph, inputs, lambda node, xs: _to_type(node, RULES[node.primitive].point(node, *xs))
    )


def true_values(graph: Graph, inputs: Inputs) -> dict[str, np.ndarray]:
    """The outputs in float64, with no rounding but the reference's own casts."""
    return _run(graph, inputs, lambda node, xs: np.asarray(RULES[node.primitive].point(node, *xs)))


def require_rules(graph: Graph) -> None:
    for node in graph.nodes:
        if node.primitive not in RULES and node.primitive not in ("input", "constant"):
            raise DeclarationError(
                f"{node.source}: the oracle has no rule for JAX's primitive `{node.primitive}`. "
                "Write that step with other functions, or add a rule in oracle/envelope/rules/."
            )


def _run(graph: Graph, inputs: Inputs, step: Callable[[Node, list], Value]) -> dict:
    require_rules(graph)
    values: dict[Node, Value] = {}
    uses = Counter({node: len(node.users) for node in graph.nodes})
    uses.update(graph.outputs.values())
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            if node.primitive == "input":
                values[node] = _input(node, inputs[node.params["name"]])
            elif node.primitive == "constant":
                values[node] = node.params["value"]
            else:
                values[node] = step(node, [values[operand] for operand in node.operands])
            for operand in node.operands:
                uses[operand] -= 1
                if not uses[operand]:
                    del values[operand]
    return {name: values[node] for name, node in graph.outputs.items()}


def _input(node: Node, array: np.ndarray) -> np.ndarray:
    narrowed = array.astype(node.dtype, copy=False)  # JAX reads int64 as int32
    if narrowed is not array and not np.array_equal(narrowed, array):
        raise OracleError(
            f"{node.params['name']} holds integers past 32 bits; the reference needs "
            'jax.config.update("jax_enable_x64", True)'
        )
    return narrowed


def _to_type(node: Node, array: np.ndarray) -> np.ndarray:
    return np.asarray(array).astype(node.dtype, copy=False)


def _as_meant(operand: Node, value: Value) -> Value:
    """JAX rounds the 0.1 in `x * 0.1` to x's 16 bits, where a kernel may keep it in float32."""
    if operand.primitive != "constant" or operand.shape or operand.dtype.itemsize != 2:
        return value
    number = float(operand.params["value"])
    if not np.isfinite(number) or number.is_integer() or abs(np.frexp(number)[0]) == 0.5:
        return value
    format = float_format(operand.dtype)
    return Interval.of(value).widened(format.unit, format.least / 2)


def _as_read(step: Step, operand: Node, value: Value) -> Value:
    """An operand of arithmetic: a subnormal may be read as zero, and a saved value be rounded."""
    is_cast = step.node.primitive == "convert_element_type"
    if is_cast or not is_float(operand.dtype) or operand.dtype == np.float64:
        return value
    interval = within(FLOAT32, Interval.of(value)) if isinstance(value, np.ndarray) else value
    is_saved = step.in_half_backward and not operand.backward and operand.primitive != "constant"
    if is_saved and step.half is not None and operand.dtype != step.half:
        inexact = ~interval.is_exactly(step.half)
        return within(float_format(step.half), interval.widened(inexact * step.unit))
    return interval
