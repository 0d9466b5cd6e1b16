"""What the accuracy section of the WGSL specification allows, where that is more than CUDA's."""

from collections.abc import Callable

import numpy as np

from oracle.graph import Node
from oracle.model.dtypes import float_format

from ..interval import Interval, choose, hull
from ..precision import FLOAT32, ULP, Step
from ..rules.casts import narrows, truncated

# For a function of x in a type with unit roundoff u: its error in ulps, and its absolute error.
Bound = Callable[[np.ndarray, float], tuple[np.ndarray | float, np.ndarray | float]]


def _either(single: tuple[float, float], half: tuple[float, float]) -> Bound:
    return lambda x, u: single if u == FLOAT32.unit else half


def _like_exp(absolute: float = 0, roundings: float = 0) -> Bound:
    """exp's bound, with an absolute error where the formula subtracts values near 1."""
    return lambda x, u: (4 + 2 * np.fmin(x, 100), max(absolute, roundings * u))


def _acosh(x: np.ndarray, u: float) -> tuple[float, np.ndarray]:
    """As log(x + sqrt(x * x - 1)), whose root magnifies the rounding of x * x near 1."""
    return 3, 32 * u + np.fmin(4 * u / np.sqrt(np.abs(1 - 1 / (x * x))), 3 * np.sqrt(u))


_ANGLE = _either((4096, 0), (5, 0))
_ARC = _either((4096, 6.81e-5), (16, 3.91e-3))
_WAVE = _either((0, 2.0**-11), (0, 2.0**-7))
_LOG = _either((0, 0), (3, 2.0**-7))
FUNCTIONS: dict[str, Bound] = {
    "atan": _ANGLE, "atan2": _ANGLE, "asin": _ARC, "acos": _ARC, "sin": _WAVE, "cos": _WAVE,
    "tan": lambda x, u: (3, 0),  # and see `built_in`
    "log": _LOG, "log2": _LOG, "log1p": _LOG,
    "exp": _like_exp(), "exp2": _like_exp(), "cosh": _like_exp(), "logistic": _like_exp(),
    "sinh": _like_exp(roundings=8), "expm1": _like_exp(roundings=8), "tanh": _like_exp(1e-5, 8),
    "acosh": _acosh,
    "asinh": lambda x, u: (3, 32 * u * (1 + x * x)),  # as log(x + sqrt(x * x + 1)), which cancels
    "atanh": lambda x, u: (3, 16 * u),
    "div": _either((0, 0), (2.5, 0)), "sqrt": _either((0, 0), (4.5, 0)),
    "rsqrt": _either((0, 0), (2, 0)), "pow": _either((0, 0), (32, 0)),
}  # fmt: skip


def is_native(node: Node) -> bool:
    """Whether WGSL has the node's type."""
    return node.dtype in (np.float32, np.float16)


def is_cast_to_half(node: Node) -> bool:
    return narrows(node) and node.dtype == np.float16


def built_in(step: Step, result: Interval, x: Interval, *_: Interval) -> Interval:
    name, unit, slack = (
        step.node.primitive,
        float_format(step.node.dtype).unit,
        step.tolerance.slack,
    )
    ulps, absolute = FUNCTIONS[name](x.magnitude, unit)
    if name == "tan":  # a sine over a cosine, each with its absolute error
        wave, size = _WAVE(x.magnitude, unit)[1], result.magnitude
        secant = np.hypot(1, size)
        absolute = wave * secant * (1 + size) / np.fmax(1 - wave * secant, 1e-9)
    return result.widened(ulps * ULP * unit * slack, absolute * slack)


def remainder(step: Step, result: Interval, x: Interval, y: Interval) -> Interval:
    """x - y * trunc(x / y), whose quotient may land on either side of a whole number."""
    unit = ULP * float_format(step.node.dtype).unit * step.tolerance.slack
    turns = (x * y.reciprocal()).widened(2.5 * unit).increasing(np.trunc)
    formula = (x + -(turns * y).widened(unit)).widened(unit)
    return choose(np.isfinite(formula.magnitude), hull(result, formula), result)


def either_neighbour(step: Step, result: Interval, x: Interval) -> Interval:
    """A cast that may round up or down."""
    node, format = step.node, float_format(step.node.dtype)

    def outward(end: np.ndarray, side: int) -> np.ndarray:
        inner = truncated(node, end)
        gap = np.maximum(np.ldexp(format.unit, np.frexp(end)[1]), format.least)
        is_beyond = (side * end > side * inner) & (np.abs(inner) < format.largest)
        return np.where(is_beyond, inner + side * gap, inner)

    return hull(result, Interval(outward(x.low, -1), outward(x.high, 1), x.nan))
