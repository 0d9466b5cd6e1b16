"""What a kernel may hold in place of an operand, before any arithmetic is done on it."""

import numpy as np

from oracle.graph import Node
from oracle.model.dtypes import float_format, is_float

from ..interval import Interval, Value
from ..precision import FLOAT32, Step, within
from ..rules import moves
from ..rules.casts import narrows


def as_meant(operand: Node, value: Value, in_arithmetic: bool) -> Value:
    """JAX rounds the 0.1 in `x * 0.1` to x's 16 bits, where a kernel may keep it in float32.

    So with the 257 in `x / 257`, which bfloat16 holds as 256.
    """
    if "doubt" in operand.params and in_arithmetic:  # see scalars.py
        return Interval.of(value).widened(0, operand.params["doubt"])
    if operand.primitive != "constant" or operand.shape or operand.dtype.itemsize != 2:
        return value
    if not is_float(operand.dtype):
        return value
    number, format = float(operand.params["value"]), float_format(operand.dtype)
    is_round = number.is_integer() or abs(np.frexp(number)[0]) == 0.5
    if not np.isfinite(number) or (
        is_round and not (in_arithmetic and abs(number) * format.unit >= 1)
    ):
        return value
    return Interval.of(value).widened(format.unit, format.least / 2)


def as_read(step: Step, operand: Node, value: Value) -> Value:
    """An operand of arithmetic: a subnormal may be read as zero, and a saved value be rounded."""
    if not is_float(operand.dtype) or operand.dtype == np.float64:
        return value
    interval = within(FLOAT32, Interval.of(value)) if isinstance(value, np.ndarray) else value
    is_saved = step.node.phase != "forward" and operand.phase == "forward"
    if not is_saved or operand.primitive == "constant" or not step.other_formulas:
        return interval
    if _is_in_a_sigmoid(operand):  # whose slope may come from s (1 - s)
        interval = interval.widened(0, 2 * step.unit)
    if step.half is None:
        return interval
    format = float_format(step.half)
    unit = format.unit * step.tolerance.slack
    if _was_rounded(operand):  # a backward pass that computes it again may leave the cast out
        return within(format, interval.widened(unit, format.least / 2))
    roundings = (operand.dtype != step.half) & ~interval.is_exactly(step.half)
    roundings = roundings + _log_probabilities(operand, interval)
    return within(format, interval.widened(roundings * unit))


def _is_in_a_sigmoid(node: Node) -> bool:
    """Whether it is the exp in 1 + exp(x)."""
    sums = (user for user in node.users if user.primitive == "add")
    return node.primitive == "exp" and any(
        operand.primitive == "constant" for total in sums for operand in total.operands
    )


def _was_rounded(node: Node) -> bool:
    node = node.origin(moves.OF_ONE_OPERAND)
    if node.primitive != "convert_element_type":
        return False
    return (narrows(node) and node.dtype.itemsize == 2) or _was_rounded(node.operands[0])


def _log_probabilities(operand: Node, value: Interval) -> np.ndarray | float:
    """A log-softmax may save its own output, and take exp of it. This is that output's size."""
    if operand.primitive == "exp":
        for total in (user for user in operand.users if user.primitive == "reduce_sum"):
            if any(user.primitive == "log" for user in total.uses({*moves.RULES, "abs"})):
                sums = value.high.sum(tuple(total.params["axes"]), keepdims=True)
                # No probability that float32 can hold has a larger logarithm.
                return np.fmin(np.abs(np.log(value.low / sums)), 104) * 1.5
    return 0.0
