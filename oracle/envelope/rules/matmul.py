"""Matrix products, which are sums whose operands a matrix unit may round, and convolutions.

A convolution is bounded as the matrix product of its windows and its filters.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from oracle.graph import Node
from oracle.model.dtypes import float_format, is_float

from ..interval import ANYTHING, Interval, Value, choose
from ..precision import FLOAT32, Step, within
from .moves import OF_ONE_OPERAND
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
LEAST_SCALE = 1 / 32  # of attention's scores: 1 / sqrt(head size), for a head of 1,024
# The bits that an operand keeps, and its error. TF32 drops the low bits rather than round them.
OPERANDS = {"tf32": (11, 2.0**-10), "float16": (11, 2.0**-11), "bfloat16": (8, 2.0**-8)}
Arrange = Callable[[Node, np.ndarray], np.ndarray]


def _product_rule(left: Arrange, right: Arrange, result: Arrange) -> Rule:
    """The rule for a primitive whose operands can be arranged as [batch, free, summed]."""

    def point(node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        wide = np.float64 if is_float(node.dtype) else np.int64
        return result(node, _product(left(node, a.astype(wide)), right(node, b.astype(wide))))

    def bounds(step: Step, a: Interval, b: Interval) -> Interval:
        a = _as_operand(step, 0, a).moved(partial(left, step.node))
        b = _as_operand(step, 1, b).moved(partial(right, step.node))
        return _product_bounds(step, a, b).moved(partial(result, step.node))

    return Rule(point, on_intervals(bounds), follows=whole)


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a @ b.swapaxes(1, 2)


def _product_bounds(step: Step, a: Interval, b: Interval) -> Interval:
    node = step.node
    p, q = finite_part(a), finite_part(b)
    p_middle, q_middle = ((x.low + x.high) / 2 for x in (p, q))
    p_radius, q_radius = ((x.high - x.low) / 2 for x in (p, q))
    middle = _product(p_middle, q_middle)
    radii = _product(p_radius, q.magnitude) + _product(np.abs(p_middle), q_radius)
    result = Interval(middle - radii, middle + radii)
    if not is_float(node.dtype):
        return step.wrapped(result)

    bits = step.tolerance.accumulate_bits
    unit = 2.0**-bits * step.tolerance.slack if bits else step.accumulator
    magnitudes = _product(p.magnitude, q.magnitude)
    lifted = [_as_aligned(step, side, x.magnitude) for side, x in enumerate((p, q))]
    is_plain = lifted[0] is p.magnitude and lifted[1] is q.magnitude
    aligned = magnitudes if is_plain else _product(*lifted)
    grid = _coarsest_grid(p_middle)[:, :, None] * _coarsest_grid(q_middle)[:, None, :]
    representable = grid >= finest_exact_grid(aligned, unit / step.tolerance.slack)
    # A unit that keeps so few bits drops the rest, which loses twice what rounding would.
    error = order_error(
        step, 2 * unit if bits else unit, p.low.shape[2], aligned, radii, representable
    )
    if step.allows("half_vector_terms"):
        largest = p.magnitude.max(2, initial=0)[:, :, None] * q.magnitude.max(2, initial=0)[:, None]
        error = error + (grid < finest_exact_grid(largest, step.unit)) * step.unit * magnitudes
        error = error + (magnitudes > 0) * p.low.shape[2] * float_format(node.dtype).least / 2
    if step.allows("half_partial_sums"):
        is_exact = grid >= finest_exact_grid(magnitudes, step.half_format.unit)
        error = error + ~is_exact * step.half_unit * magnitudes
    if step.allows("half_backward"):
        error = error + BACKWARD_PRODUCT * step.unit * magnitudes
    # Each product may underflow.
    error = error + (magnitudes > 0) * p.low.shape[2] * float_format(step.wide).tiny
    result = finished_sum(step, result, error, magnitudes)
    if not (a.finite and b.finite) or a.nan.any() or b.nan.any():
        result = with_non_finite(result, *_non_finite_products(a, b))
    return result


def _as_operand(step: Step, side: int, x: Interval) -> Interval:
    """Widen an operand by its rounding for a matrix unit: to 16 bits, or as the tolerance says."""
    if not (width := step.node.operands[side].float_bits):
        return x
    # An operand that the narrower type holds exactly loses nothing, unless it is scaled first.
    scaled = side == 0 and step.allows("scaled_queries")
    if step.half is not None and (scaled or (width > 16 and step.allows("half_matmul_operands"))):
        rounding = (scaled | ~x.is_exactly(step.half)) * step.half_unit
        underflow = scaled * (x.magnitude > 0) * step.half_format.least / 2 / LEAST_SCALE
        x = within(step.half_format, x.widened(rounding, underflow))
    elif scaled:
        x = x.widened(2 * step.fine)  # the scale's own rounding, and the product's
    if not (narrower := step.tolerance.operands or step.tolerance.compute):
        return x
    bits, unit = OPERANDS[narrower]
    significands = np.ldexp(np.frexp(x.low)[0], bits)
    is_held = x.is_point & (significands == np.rint(significands))
    return x.widened(unit * step.tolerance.slack * ~is_held)


def least_aligned(step: Step, side: int) -> float:
    """The least size that a matrix unit takes an operand to have, or 0 if that is of no account.

    It lines products up by their factors' exponents, so a subnormal counts as a normal value.
    """
    source = step.node.operands[side]
    types = source.origin((*OF_ONE_OPERAND, "convert_element_type")).dtype, source.dtype, step.half
    tiny = max((float_format(x).tiny for x in types if x is not None and is_float(x)), default=0)
    return tiny if tiny > FLOAT32.tiny else 0


def _as_aligned(step: Step, side: int, magnitude: np.ndarray) -> np.ndarray:
    tiny = least_aligned(step, side)
    if not tiny or not (is_subnormal := (magnitude > 0) & (magnitude < tiny)).any():
        return magnitude
    return np.where(is_subnormal, tiny, magnitude)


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
        """Find what may be, if `top` takes an interval's high end, or else what must be."""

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
    """Cut a product only along a batch axis: a block of rows needs all of the other matrix."""
    left, right = node.params["dimension_numbers"][1]
    return [left[axis], right[axis]] if axis < len(left) else None


def _conv_groups(node: Node) -> int:
    return node.params["feature_group_count"] * node.params["batch_group_count"]


def _conv_windows(node: Node, x: np.ndarray) -> np.ndarray:
    params, (batch, feature, *space) = node.params, node.params["dimension_numbers"].lhs_spec
    x = np.transpose(x, (batch, *space, feature))
    sizes = [node.operands[1].shape[axis] for axis in params["dimension_numbers"].rhs_spec[2:]]
    view = windows(
        x, 0, (1, *sizes, 1), (1, *params["window_strides"], 1),
        ((0, 0), *params["padding"], (0, 0)),
        (1, *params["lhs_dilation"], 1), (1, *params["rhs_dilation"], 1),
    )  # fmt: skip
    rows, groups = math.prod(view.shape[: x.ndim - 1]), _conv_groups(node)
    terms = x.shape[-1] * math.prod(sizes)
    if params["batch_group_count"] > 1:
        return view.reshape(groups, rows // groups, terms)
    return view.reshape(rows, groups, terms // groups).swapaxes(0, 1)


def _conv_filters(node: Node, w: np.ndarray) -> np.ndarray:
    w = np.transpose(w, node.params["dimension_numbers"].rhs_spec)
    return w.reshape(_conv_groups(node), len(w) // _conv_groups(node), math.prod(w.shape[1:]))


def _conv_image(node: Node, products: np.ndarray) -> np.ndarray:
    batch, feature, *space = node.params["dimension_numbers"].out_spec
    axes = (batch, *space, feature)
    image = products.swapaxes(0, 1).reshape([node.shape[axis] for axis in axes])
    return np.transpose(image, np.argsort(axes))


_CONVOLUTION = _product_rule(_conv_windows, _conv_filters, _conv_image)
_DOT = _product_rule(
    partial(_dot_operand, 0), partial(_dot_operand, 1), lambda node, x: x.reshape(node.shape)
)


def _convolution_bounds(step: Step, x: Value, w: Value) -> Value:
    """Allow anything where padding meets an infinite weight: a kernel may skip the padding."""
    result = Interval.of(_CONVOLUTION.bounds(step, x, w))
    return result if Interval.of(w).finite else choose(result.nan, ANYTHING, result)


RULES = {
    "dot_general": replace(_DOT, follows=_dot_follows),
    "conv_general_dilated": replace(_CONVOLUTION, bounds=_convolution_bounds),
}
