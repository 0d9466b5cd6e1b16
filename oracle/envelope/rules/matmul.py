"""Matrix products: sums whose operands a matrix unit may round."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from oracle.graph import Node
from oracle.model.dtypes import float_format, is_float

from ..interval import ANYTHING, Interval, Value, choose
from ..precision import Step, within
from . import moves
from .reductions import (
    finest_exact_grid,
    finished_sum,
    finite_part,
    order_error,
    windows,
    with_non_finite,
)
from .rule import Rule, Sources, on_intervals, whole

BACKWARD_PRODUCT = 3  # 16-bit roundings: of each operand, and of the result
LEAST_SCALE = 1 / 32  # of attention's scores, for a head of 1,024
_LINEAR = {*moves.RULES, "mul", "div", "add", "sub", "select_n"}
_TO_SCORES = {*_LINEAR, "convert_element_type", "tanh"}
Arrange = Callable[[Node, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Matrices:
    """How a primitive's operands become [batch, free, summed], and their product its result."""

    left: Arrange
    right: Arrange
    result: Arrange


def product_rule(matrices: Matrices, follows: Callable[[Node, int], Sources] = whole) -> Rule:
    def point(node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        wide = np.float64 if is_float(node.dtype) else np.int64
        a, b = matrices.left(node, a.astype(wide)), matrices.right(node, b.astype(wide))
        return matrices.result(node, _product(a, b))

    def bounds(step: Step, a: Interval, b: Interval) -> Interval:
        node = step.node
        a = _as_operand(step, 0, a).moved(partial(matrices.left, node))
        b = _as_operand(step, 1, b).moved(partial(matrices.right, node))
        return _product_bounds(step, a, b).moved(partial(matrices.result, node))

    return Rule(point, on_intervals(bounds), follows=follows)


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a @ b.swapaxes(1, 2)


def _product_bounds(step: Step, a: Interval, b: Interval) -> Interval:
    node = step.node
    p, q = finite_part(a), finite_part(b)
    (p_middle, p_radius), (q_middle, q_radius) = (
        ((x.low + x.high) / 2, (x.high - x.low) / 2) for x in (p, q)
    )
    middle = _product(p_middle, q_middle)
    radii = _product(p_radius, q.magnitude) + _product(np.abs(p_middle), q_radius)
    result = Interval(middle - radii, middle + radii)
    if not is_float(node.dtype):
        return step.wrapped(result)

    bits = step.tolerance.accumulate_bits
    unit = 2.0**-bits * step.tolerance.slack if bits else step.accumulator
    magnitudes = _product(p.magnitude, q.magnitude)
    grid = _coarsest_grid(p_middle)[:, :, None] * _coarsest_grid(q_middle)[:, None, :]
    representable = grid >= finest_exact_grid(magnitudes, unit / step.tolerance.slack)
    error = order_error(step, unit, p.low.shape[2], magnitudes, radii, representable)
    if node.dtype.itemsize == 2 and 1 in middle.shape[1:] and step.other_formulas:
        # A vector's product needs no matrix unit, so each term may be rounded to 16 bits.
        largest = p.magnitude.max(2, initial=0)[:, :, None] * q.magnitude.max(2, initial=0)[:, None]
        error = error + (grid < finest_exact_grid(largest, step.unit)) * step.unit * magnitudes
        error = error + (magnitudes > 0) * p.low.shape[2] * float_format(node.dtype).least / 2
    if step.in_half_backward:
        error = error + BACKWARD_PRODUCT * step.unit * magnitudes
    # Each product may underflow.
    error = error + (magnitudes > 0) * p.low.shape[2] * float_format(step.wide).tiny
    result = finished_sum(step, result, error, magnitudes)
    if not (a.finite and b.finite) or a.nan.any() or b.nan.any():
        result = with_non_finite(result, *_non_finite_products(a, b))
    return result


def _as_operand(step: Step, side: int, x: Interval) -> Interval:
    """A matrix unit takes narrow operands: those of a 16-bit op, or as the tolerance says."""
    dtype = step.node.operands[side].dtype
    if not is_float(dtype):
        return x
    # An operand that the narrower type holds exactly loses nothing, unless it is scaled first.
    scaled = (
        side == 0 and step.other_formulas and dtype.itemsize > 1 and _leads_to_a_product(step.node)
    )
    if step.half is not None and step.other_formulas and (scaled or dtype.itemsize > 2):
        format = float_format(step.half)
        rounding = (scaled | ~x.is_exactly(step.half)) * format.unit * step.tolerance.slack
        underflow = scaled * (x.magnitude > 0) * format.least / 2 / LEAST_SCALE
        x = within(format, x.widened(rounding, underflow))
    elif scaled:
        x = x.widened(2 * step.fine)
    if not step.matmul_operands:
        return x
    bits, unit = step.matmul_operands
    significands = np.ldexp(np.frexp(x.low)[0], bits)
    return x.widened(unit * ~(x.is_point & (significands == np.rint(significands))))


def _leads_to_a_product(node: Node) -> bool:
    """Whether it is the first of attention's two products, with or without a softmax between.

    A kernel may fold the scale, and exp2's log2(e), into the queries before it rounds them. With
    no softmax it may round k'v instead of qk'. Either acts as a rounding of the queries.
    """
    exps = (user for user in node.uses(_TO_SCORES) if user.primitive in ("exp", "exp2"))
    later = chain(node.uses(_LINEAR), *(exp.uses(_TO_SCORES) for exp in exps))
    return node.phase == "forward" and any(
        user.primitive == "dot_general" and user.phase == "forward" for user in later
    )


def _coarsest_grid(matrices: np.ndarray) -> np.ndarray:
    """For each row, the largest power of two that all its elements are multiples of."""
    fraction, exponent = np.frexp(matrices)
    whole = np.rint(np.ldexp(fraction, 44)).astype(np.int64)  # sheds float64's own rounding
    grids = np.where(whole == 0, np.inf, np.ldexp((whole & -whole).astype(float), exponent - 44))
    return grids.min(axis=2, initial=np.inf)


def _non_finite_products(a: Interval, b: Interval) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Where some product may be, and where one must be, -inf, +inf and NaN."""

    def meet(*pairs: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        counts = [_product(x.astype(np.float32), y.astype(np.float32)) for x, y in pairs]
        return np.sum(counts, axis=0) > 0

    def classify(top: Callable[[Interval], np.ndarray]) -> list[np.ndarray]:
        """`top` is an interval's high end for what may be, and its low end for what must."""

        def rises(x: Interval, y: Interval) -> np.ndarray:
            pairs = [(top(x), top(y)), (top(-x), top(-y))]
            return meet(
                *((s == np.inf, t > 0) for s, t in pairs), *((s > 0, t == np.inf) for s, t in pairs)
            )

        def parts(x: Interval) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            up, down = top(x), top(-x)
            return (up >= 0) & (down >= 0), (up == np.inf) | (down == np.inf), np.isnan(up)

        (a_zero, a_inf, a_nan), (b_zero, b_inf, b_nan) = parts(a), parts(b)
        nan = meet((a_zero, b_inf), (a_inf, b_zero)) | _either_row(a_nan, b_nan)
        return [rises(a, -b), rises(a, b), nan]

    may, must = classify(lambda x: x.high), classify(lambda x: x.low)
    may[2] = may[2] | _either_row(*(np.broadcast_to(x.nan, x.low.shape) for x in (a, b)))
    return may, must


def _either_row(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.expand_dims(a.any(axis=2), 2) | np.expand_dims(b.any(axis=2), 1)


def _dot_operand(side: int, node: Node, x: np.ndarray) -> np.ndarray:
    contracted, batch = (list(axes[side]) for axes in node.params["dimension_numbers"])
    free = [axis for axis in range(x.ndim) if axis not in contracted + batch]
    sizes = [int(np.prod([x.shape[axis] for axis in axes])) for axes in (batch, free, contracted)]
    return np.transpose(x, batch + free + contracted).reshape(sizes)


def _dot_follows(node: Node, axis: int) -> Sources:
    """Only along a batch axis: each strip of rows would need all of the other matrix."""
    left, right = node.params["dimension_numbers"][1]
    return [left[axis], right[axis]] if axis < len(left) else None


_DOT = Matrices(
    partial(_dot_operand, 0), partial(_dot_operand, 1), lambda node, x: x.reshape(node.shape)
)


def _groups(node: Node) -> int:
    return node.params["feature_group_count"] * node.params["batch_group_count"]


def _windows(node: Node, x: np.ndarray) -> np.ndarray:
    params, (batch, feature, *space) = node.params, node.params["dimension_numbers"].lhs_spec
    x = np.transpose(x, (batch, *space, feature))
    sizes = [node.operands[1].shape[axis] for axis in params["dimension_numbers"].rhs_spec[2:]]
    view = windows(
        x, 0, (1, *sizes, 1), (1, *params["window_strides"], 1),
        ((0, 0), *params["padding"], (0, 0)),
        (1, *params["lhs_dilation"], 1), (1, *params["rhs_dilation"], 1),
    )  # fmt: skip
    rows, groups = math.prod(view.shape[: x.ndim - 1]), _groups(node)
    terms = x.shape[-1] * math.prod(sizes)
    if params["batch_group_count"] > 1:
        return view.reshape(groups, rows // groups, terms)
    return view.reshape(rows, groups, terms // groups).swapaxes(0, 1)


def _filters(node: Node, w: np.ndarray) -> np.ndarray:
    w = np.transpose(w, node.params["dimension_numbers"].rhs_spec)
    return w.reshape(_groups(node), len(w) // _groups(node), math.prod(w.shape[1:]))


def _image(node: Node, products: np.ndarray) -> np.ndarray:
    batch, feature, *space = node.params["dimension_numbers"].out_spec
    axes = (batch, *space, feature)
    return np.transpose(
        products.swapaxes(0, 1).reshape([node.shape[axis] for axis in axes]), np.argsort(axes)
    )


_AS_PRODUCT = product_rule(Matrices(_windows, _filters, _image))


def _bounds(step: Step, x: Value, w: Value) -> Value:
    """Padding times an infinite weight is NaN, but a kernel may skip the padding."""
    result = Interval.of(_AS_PRODUCT.bounds(step, x, w))
    return result if Interval.of(w).finite else choose(result.nan, ANYTHING, result)


RULES = {
    "dot_general": product_rule(_DOT, _dot_follows),
    "conv_general_dilated": replace(_AS_PRODUCT, bounds=_bounds),
}
