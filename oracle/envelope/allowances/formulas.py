"""Patterns and widenings for the other formulas by which a kernel may reach a step's result."""

import math

import numpy as np

from oracle.graph import Node

from ..interval import Interval
from ..precision import Step
from ..rules import moves
from ..rules.functions import LARGEST_LOGIT

SHORT_CONSTANT_BITS = 12  # a constant such as 0.75 is exact, and stands for no quotient
_TO_SCORES = {*moves.RULES, "mul", "div", "add", "sub", "select_n", "convert_element_type", "tanh"}


def is_long_constant(x: Node) -> bool:
    """Whether it is a scalar with so many bits that it may be a rounded quotient, such as 1 / 3."""
    if x.primitive != "constant" or x.shape:
        return False
    return bool(np.frexp(float(x.params["value"]))[0] * 2**SHORT_CONSTANT_BITS % 1 > 0)


def is_scaled(node: Node) -> bool:
    """Whether it is a float that is then multiplied or divided, as the sum in a mean is."""
    users = node.uses(moves.RULES)
    return node.float_bits > 0 and any(user.primitive in ("mul", "div") for user in users)


def is_attention_scores(node: Node) -> bool:
    """Whether it is the first of attention's two products, which a softmax lies between."""
    if node.phase != "forward" or node.operands[0].float_bits < 16:
        return False
    exps = (user for user in node.uses(_TO_SCORES) if user.primitive in ("exp", "exp2"))
    later = (user for exp in exps for user in exp.uses(_TO_SCORES))
    return any(user.primitive == "dot_general" and user.phase == "forward" for user in later)


def is_half_vector_product(node: Node) -> bool:
    """Whether a matmul or convolution gives 16 bits, and one of its matrices has a single row."""
    numbers = node.params["dimension_numbers"]
    if node.primitive == "dot_general":
        (summed, _), (batch, _) = numbers
        cut = len(node.operands[0].shape) - len(summed)
        rows, columns = math.prod(node.shape[len(batch) : cut]), math.prod(node.shape[cut:])
    else:
        batch, features, *space = (node.shape[axis] for axis in numbers.out_spec)
        groups = node.params["feature_group_count"] * node.params["batch_group_count"]
        rows, columns = batch * math.prod(space), features // groups
    return node.float_bits == 16 and 1 in (rows, columns)


def from_mirrored_softplus(step: Step, result: Interval, exp: Interval) -> Interval:
    """log1p(exp(t)) with two roundings at the size of t, of softplus(-t) and of adding t."""
    return result.widened(0, 2 * step.fine * np.fmin(np.abs(np.log(exp.low)), LARGEST_LOGIT))


def mean_in_half(step: Step, mean: Interval, _: Interval) -> Interval:
    """One rounding to the op's 16-bit type, which may be to one of its subnormals."""
    is_nonzero = (mean.low != 0) | (mean.high != 0)
    return mean.widened(step.half_unit, is_nonzero * step.half_format.least)
