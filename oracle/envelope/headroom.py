"""How near a reference's intermediate values come to the ends of their types."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from oracle.dtypes import float_format, is_float

from .evaluate import Inputs, run_whole
from .graph import Graph, Node
from .precision import FLOAT32
from .rules import RULES

HEADROOM = 2**8  # a right kernel's intermediates may be so much larger than the reference's

# Where an integer may wrap. Worked out again in float64, these show whether it does.
_GROWING = {"add", "add_any", "sub", "mul", "div", "neg", "abs", "square", "integer_pow"}
_GROWING |= {"reduce_sum", "reduce_prod", "cumsum", "cumprod", "reduce_window_sum"}
_GROWING |= {"dot_general", "conv_general_dilated", "scatter-add", "scatter-sub", "scatter-mul"}


def crowded(graph: Graph, inputs: Inputs) -> Counter[Node]:
    """For each step, how many elements are floats without `HEADROOM`, or integers that wrap."""
    found = Counter[Node]()
    halves = (_finite_magnitude(x) for x in inputs.values() if x.dtype == np.float16)
    largest_half = max(halves, default=0.0)

    def apply(node: Node, operands: list[Any]) -> np.ndarray:
        value = np.asarray(RULES[node.primitive].point(node, *operands)).astype(node.dtype)
        if is_float(node.dtype):
            fits = np.abs(value.astype(np.float64)) <= _limit(node.dtype, largest_half)
            found[node] = int(np.count_nonzero(~fits))
        elif (whole := _unwrapped(node, operands)) is not None:
            ends = np.iinfo(node.dtype)
            found[node] = int(np.count_nonzero(~((ends.min <= whole) & (whole <= ends.max))))
        return value

    run_whole(apply, graph, inputs)
    return found


def largest_input(dtype: np.dtype) -> float:
    """Kernels work on types of a narrow range in float32, so those need no headroom themselves."""
    largest = float_format(dtype).largest
    return largest / HEADROOM if largest > FLOAT32.largest / 2 else largest


def _limit(dtype: np.dtype, largest_half: float) -> float:
    """A float16 value that is no larger than an input has not grown. FP8 is only stored."""
    if dtype == np.float16:
        return max(float_format(dtype).largest / HEADROOM, largest_half)
    return largest_input(dtype)


def _finite_magnitude(array: np.ndarray) -> float:
    return float(np.abs(array).max(initial=0, where=np.isfinite(array)))


def _unwrapped(node: Node, operands: list[np.ndarray]) -> np.ndarray | None:
    """An integer step's result if its type had no ends. None for a step that cannot pass them."""
    if node.dtype == np.bool_:
        return None
    if node.primitive == "convert_element_type":
        return np.trunc(operands[0].astype(np.float64))
    if node.primitive == "shift_left":
        return operands[0] * 2.0 ** operands[1].astype(np.float64)
    if node.primitive not in _GROWING:
        return None
    wide = [x.astype(np.float64) for x in operands]
    if node.primitive.startswith("scatter"):
        wide[1] = operands[1]  # the indices
    return RULES[node.primitive].point(replace(node, dtype=np.dtype(np.float64)), *wide)
