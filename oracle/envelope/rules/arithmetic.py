"""Addition, multiplication, division, powers and rounding to whole numbers."""

import numpy as np

from oracle.graph import Node
from oracle.model.dtypes import is_float

from ..interval import NOWHERE, Interval, choose, either, whole_range
from ..precision import FLOAT32, Step
from .casts import narrows
from .reductions import carried_error, finite_part
from .rule import Rule, always, computed, on_intervals, widen

_FLOAT64_ERROR = 2.0**-50  # of a quotient that is taken as a product with a reciprocal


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
    relative: np.ndarray = rounds * step.unit
    absolute: np.ndarray | float = 0
    if step.allows("distributed_sum"):  # each side rounds once for each term of the other
        left, right = (rounds * step.node.operands[side].terms * step.fine for side in (0, -1))
        absolute = finite_part(a).magnitude * right + finite_part(b).magnitude * left
    if step.allows("one_accumulator"):
        absolute = absolute + rounds * carried_error(step, a, b)
    if step.allows("backward_division"):  # (p - total) / total for p / total - 1, also at p = 0
        relative = relative + ~is_settled * step.division
    return step.rounded(total, relative, absolute)


def _multiply(step: Step, a: Interval, b: Interval) -> Interval:
    if step.node.operands[0] is step.node.operands[1]:
        product = abs(a).increasing(np.square)
    else:
        product = a * b
    if not is_float(step.node.dtype):
        return step.wrapped(product)
    exact = either(_is_power_of_two(a), _is_power_of_two(b), _is_settled(step, product))
    underflow: np.ndarray | float = _lost_factor(step)
    if underflow and (is_zero := product.magnitude == 0).any():
        underflow = underflow * ~is_zero
    relative = ~exact * (step.unit + step.division * step.allows("division_by_constant"))
    if step.allows("backward_division"):
        relative = relative + step.division
    return step.rounded(product, relative, underflow)


def _lost_factor(step: Step) -> float:
    """What a backward product may lose if the kernel's saved factor is a subnormal."""
    if not step.allows("subnormal_saved_factor"):
        return 0.0
    # That need not be a factor of JAX's own formula, so it is scaled by the largest cotangent, and
    # doubled since a difference of two cotangents may be twice that.
    lost = step.range.least if step.range.tiny > FLOAT32.tiny else step.range.tiny
    return 2 * lost * max(step.cotangent_size, 1) * step.tolerance.slack


def _divide(step: Step, a: Interval, b: Interval) -> Interval:
    if not is_float(step.node.dtype):
        quotient = (a * b.reciprocal()).widened(_FLOAT64_ERROR).increasing(np.trunc)
        return choose(b.contains(0), whole_range(step.node.dtype), step.wrapped(quotient))
    relative = ~_is_power_of_two(b) * (step.division + step.storage)
    inverse = b.reciprocal()
    is_huge = not max(-b.least, b.most) < 1 / FLOAT32.tiny
    if is_huge and step.node.dtype != np.float64:  # fast division flushes such a divisor's inverse
        low = np.where((inverse.low > 0) & (inverse.low < FLOAT32.tiny), 0.0, inverse.low)
        high = np.where((inverse.high < 0) & (inverse.high > -FLOAT32.tiny), -0.0, inverse.high)
        inverse = Interval(low, high, inverse.nan)
    return step.rounded(a * inverse, relative)


def _quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if is_float(a.dtype):
        return a / b
    return np.where(b == 0, ~np.zeros_like(a), (a - np.fmod(a, b)) // b)  # toward zero, as in C


def _remainder(step: Step, a: Interval, b: Interval) -> Interval:
    point = np.fmod(a.low, b.low)
    limit = np.minimum(a.magnitude, b.magnitude)
    anywhere = Interval(np.where(a.low < 0, -limit, 0), np.where(a.high > 0, limit, 0))
    turns = (a * b.reciprocal()).widened(_FLOAT64_ERROR).increasing(np.trunc)
    result = choose(turns.is_point & np.isfinite(b.magnitude), a + -(turns * b), anywhere)
    result = choose(a.is_point & b.is_point, Interval.of(point), result)
    if not is_float(step.node.dtype):
        return choose(b.contains(0), whole_range(step.node.dtype), result)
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
    return step.rounded(result.reciprocal(), -exponent * (step.division + step.storage))


def _one_minus_square(step: Step, x: Interval) -> Interval:
    return _add(step, Interval.of(np.ones(())), -_power(step, x, 2))


def _nearest(node: Node, x: np.ndarray) -> np.ndarray:
    if node.params["rounding_method"].name == "TO_NEAREST_EVEN":
        return np.rint(x)
    return np.copysign(np.floor(np.abs(x) + 0.5), x)


def _increasing(function: np.ufunc) -> Rule:
    return Rule(computed(function), lambda step, x: x.increasing(function), always)


def _wrapped(step: Step, x: Interval) -> Interval:
    return x if is_float(step.node.dtype) else step.wrapped(x)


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
    "neg": Rule(computed(np.negative), lambda step, x: _wrapped(step, -x), always),
    "abs": Rule(computed(np.abs), lambda step, x: _wrapped(step, abs(x)), always),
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
