"""Patterns and widenings for what a kernel may hold in place of an operand."""

import numpy as np

from oracle.graph import Node
from oracle.model.dtypes import float_format

from ..interval import Interval, Value
from ..precision import FLOAT32, Step, within
from ..rules import moves
from ..rules.casts import narrows

LARGEST_LOG = 104  # in size, of a probability that float32 can hold: log(2^-149) is -103.3
# An error d in log p is a relative error of e^d - 1 in p, which is more than d. At the largest d,
# LARGEST_LOG roundings of bfloat16, it is 1.24 d. The rest is margin.
EXP_OF_ERROR = 1.5


def is_rounded_constant(x: Node) -> bool:
    """Whether it is a 16-bit scalar other than a whole number or a power of two, such as 0.1."""
    number = _half_scalar(x)
    return not number.is_integer() and abs(np.frexp(number)[0]) != 0.5


def is_rounded_count(x: Node) -> bool:
    """Whether it is a 16-bit scalar so large that its type skips whole numbers there."""
    number = _half_scalar(x)
    return number != 0 and abs(number) * float_format(x.dtype).unit >= 1


def unrounded(x: Node, value: Value) -> Interval:
    """Every number that rounds to this constant."""
    format = float_format(x.dtype)
    return Interval.of(value).widened(format.unit, format.least / 2)


def flushed(step: Step, x: Node, value: Value) -> Value:
    """An operand that is known to the bit, with each subnormal widened to take in zero."""
    return within(FLOAT32, Interval.of(value)) if isinstance(value, np.ndarray) else value


def is_saved(x: Node) -> bool:
    """Whether an operand of the backward pass is a float that the forward pass hands on."""
    return x.phase == "forward" and x.primitive != "constant" and 0 < x.float_bits < 64


def is_in_a_sigmoid(x: Node) -> bool:
    """Whether it is the exp in 1 + exp(...)."""
    addends = (y for user in x.users if user.primitive == "add" for y in user.operands)
    return x.primitive == "exp" and any(y.primitive == "constant" for y in addends)


def was_cast_to_half(x: Node) -> bool:
    x = x.origin(moves.OF_ONE_OPERAND)
    if x.primitive != "convert_element_type":
        return False
    return (narrows(x) and x.float_bits == 16) or was_cast_to_half(x.operands[0])


def log_softmax_sum(x: Node) -> Node | None:
    """The sum in log(sum(x)), if x is an exp."""
    if x.primitive == "exp":
        for total in (user for user in x.users if user.primitive == "reduce_sum"):
            if any(user.primitive == "log" for user in total.uses({*moves.RULES, "abs"})):
                return total
    return None


def before_its_cast(step: Step, x: Node, value: Value) -> Interval:
    """Every number that a cast to the op's 16-bit type rounds to this one."""
    format = step.half_format
    return within(format, Interval.of(value).widened(step.half_unit, format.least / 2))


def saved_in_half(step: Step, x: Node, value: Value) -> Interval:
    """One rounding to the op's 16-bit type, and for a log-softmax's p also that of log p."""
    saved = Interval.of(value)
    roundings = (x.dtype != step.half) & ~saved.is_exactly(np.dtype(step.half))
    if total := log_softmax_sum(x):
        sums = saved.high.sum(tuple(total.params["axes"]), keepdims=True)
        log_p = np.fmin(np.abs(np.log(saved.low / sums)), LARGEST_LOG)
        roundings = roundings + log_p * EXP_OF_ERROR
    return within(step.half_format, saved.widened(roundings * step.half_unit))


def _half_scalar(x: Node) -> float:
    """The value of a finite 16-bit scalar constant, and 0 for any other node."""
    is_one = x.primitive == "constant" and not x.shape and x.float_bits == 16
    return float(x.params["value"]) if is_one and np.isfinite(x.params["value"]) else 0.0
