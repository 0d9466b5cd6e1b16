"""Addition, multiplication, division, powers and rounding to whole numbers."""

import numpy as np

from oracle.graph import Node
from oracle.model.dtypes import is_float

from ..interval import NOWHERE, Interval, choose, either, whole_range
from ..precision import DIVISION_ULPS, FLOAT32, ULP, Step
from .casts import narrows
from .reductions import carried_error
from .rule import Rule, always, computed, on_intervals, widen


def _is_power_of_two(x: Interval) -> np.ndarray:
    if x.is_point is NOWHERE:
        return NOWHERE
    return x.is_point & (np.asarray(x.low, np.float64).view(np.int64) << 12 == 0)


def _is_settled(step: Step, exact: Interval) -> np.ndarray:
    """Where a result is exact, and no other order of operations is open to a kernel.

    That is so for arithmetic on constants, and on the way into a cast, whose ties then stay ties.
    """
    node = step.node
    into_cast = node.users and all(map(narrows, node.users)) and len(step.formats) == 1
    if not into_cast and any(operand.primitive != "constant" for operand in node.operands):
        return NOWHERE
    return exact.is_exactly(node.dtype)


def _add(step: Step, a: Interval, b: Interval) -> Interval:
    if not is_float(step.node.dtype):
        return step.wrapped(a + b)
    total = a + b
    is_settled = _is_settled(step, total)
    rounds = ~either(a.magnitude == 0, b.magnitude == 0, is_settled)
    if not step.other_formulas:
        return step.rounded(total, rounds * step.unit)
    # A kernel may distribute a factor over the sum, as in exp2(x * c - m * c), and so round each
    # side before they cancel. It may also add each term of one side to the other in turn.
    left, right = (rounds * x.terms * step.fine for x in (step.node.operands * 2)[:2])
    sides = _finite_magnitude(a) * right + _finite_magnitude(b) * left
    if len(step.node.operands) == 2:
        sides = sides + rounds * carried_error(step, a, b)
    # A formula that divides, as in (p - total) / total for p / total - 1, does so where p is 0 too.
    return step.rounded(total, rounds * step.unit + ~is_settled * step.quotient, sides)


def _finite_magnitude(x: Interval) -> np.ndarray:
    if x.finite:
        return x.magnitude
    return np.maximum(*(np.nan_to_num(np.abs(end), posinf=0) for end in (x.low, x.high)))


def _multiply(step: Step, a: Interval, b: Interval) -> Interval:
    if step.node.operands[0] is step.node.operands[1]:
        product = abs(a).increasing(np.square)
    else:
        product = a * b
    if not is_float(step.node.dtype):
        return step.wrapped(product)
    exact = either(_is_power_of_two(a), _is_power_of_two(b), _is_settled(step, product))
    underflow: np.ndarray | float = step.saved_underflow
    if underflow and (is_zero := product.magnitude == 0).any():
        underflow = underflow * ~is_zero
    relative = ~exact * (step.unit + _as_division(step)) + step.quotient
    return step.rounded(product, relative, underflow)


def _as_division(step: Step) -> float:
    """A kernel may divide by 3 where the reference multiplies by 1 / 3, which is itself rounded."""
    for operand in step.node.operands if step.other_formulas else ():
        if operand.primitive == "constant" and not operand.shape:
            significand = np.frexp(float(operand.params["value"]))[0]
            if significand * 2**12 % 1 > 0:
                return DIVISION_ULPS * ULP * step.fine
    return 0.0


def _divide(step: Step, a: Interval, b: Interval) -> Interval:
    if not is_float(step.node.dtype):
        quotient = (a * b.reciprocal()).widened(2.0**-50).increasing(np.trunc)
        return choose(b.contains(0), whole_range(step.node.dtype), step.wrapped(quotient))
    allowance = ~_is_power_of_two(b) * (DIVISION_ULPS * ULP * step.fine + step.storage)
    inverse = b.reciprocal()
    is_huge = not max(-b.least, b.most) < 1 / FLOAT32.tiny
    if (
        is_huge and step.node.dtype != np.float64
    ):  # fast division flushes the inverse of a huge divisor
        low = np.where((inverse.low > 0) & (inverse.low < FLOAT32.tiny), 0.0, inverse.low)
        high = np.where((inverse.high < 0) & (inverse.high > -FLOAT32.tiny), -0.0, inverse.high)
        inverse = Interval(low, high, inverse.nan)
    return step.rounded(a * inverse, allowance)


def _quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if is_float(a.dtype):
        return a / b
    return np.where(b == 0, ~np.zeros_like(a), (a - np.fmod(a, b)) // b)  # toward zero, as in C


def _remainder(step: Step, a: Interval, b: Interval) -> Interval:
    point = np.fmod(a.low, b.low)
    limit = np.minimum(a.magnitude, b.magnitude)
    anywhere = Interval(np.where(a.low < 0, -limit, 0), np.where(a.high > 0, limit, 0))
    turns = (a * b.reciprocal()).widened(2.0**-50).increasing(np.trunc)
    result = choose(turns.is_point & np.isfinite(b.magnitude), a + -(turns * b), anywhere)
    result = choose(a.is_point & b.is_point, Interval.of(point), result)
    undefined = b.contains(0) | np.isinf(a.magnitude)
    return Interval(result.low, result.high, a.nan | b.nan | undefined)


def _power(step: Step, x: Interval, exponent: int) -> Interval:
    result = (x if exponent % 2 else abs(x)).increasing(lambda end: end ** abs(exponent))
    if not is_float(step.node.dtype):
        return step.wrapped(result)
    result = step.rounded(result, max(abs(exponent) - 1, 0) * step.unit)
    if exponent >= 0:
        return result
    # Inverting first multiplies the division's error by the exponent.
    division = DIVISION_ULPS * ULP * step.fine + step.storage
    return step.rounded(result.reciprocal(), -exponent * division)


def _one_minus_square(step: Step, x: Interval) -> Interval:
    return _add(step, Interval.of(np.ones(())), -_power(step, x, 2))


def _nearest(node: Node, x: np.ndarray) -> np.ndarray:
    if node.params["rounding_method"].name == "TO_NEAREST_EVEN":
        return np.rint(x)
    return np.copysign(np.floor(np.abs(x) + 0.5), x)


def _increasing(function: np.ufunc) -> Rule:
    return Rule(computed(function), lambda step, x: x.increasing(function), always)


def _sign(x: np.ndarray) -> np.ndarray:
    return np.where(x == 0, x, np.sign(x))


_ADD = Rule(computed(np.add), on_intervals(_add))

RULES = {
    "add": _ADD,
    "add_any": _ADD,
    "sub": Rule(computed(np.subtract), on_intervals(lambda step, a, b: _add(step, a, -b))),
    "mul": Rule(computed(np.multiply), on_intervals(_multiply)),
    "div": Rule(computed(_quotient), on_intervals(_divide)),
    "rem": Rule(computed(np.fmod), on_intervals(_remainder), always),
    "neg": Rule(computed(np.negative), lambda step, x: -x, always),
    "abs": Rule(computed(np.abs), lambda step, x: abs(x), always),
    "sign": Rule(computed(_sign), lambda step, x: x.increasing(_sign), always),
    "floor": _increasing(np.floor),
    "ceil": _increasing(np.ceil),
    "round": Rule(
        lambda node, x: _nearest(node, widen(x)),
        lambda step, x: x.increasing(lambda end: _nearest(step.node, end)),
        always,
    ),
    "square": Rule(computed(np.square), on_intervals(lambda step, x: _power(step, x, 2))),
    "integer_pow": Rule(
        lambda node, x: widen(x) ** node.params["y"],
        on_intervals(lambda step, x: _power(step, x, step.node.params["y"])),
    ),
    "one_minus_square": Rule(computed(lambda x: 1 - x * x), on_intervals(_one_minus_square)),
}
