"""How near a reference's intermediate values come to the ends of their types."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from oracle.envelope.evaluate import Inputs, run_whole
from oracle.envelope.precision import FLOAT32
from oracle.envelope.rules import RULES
from oracle.envelope.rules.functions import LARGEST_LOGIT
from oracle.graph import Graph, Node
from oracle.model.dtypes import float_format, is_float

HEADROOM = 2**8  # a right kernel's intermediates may be so much larger than the reference's

_PRODUCTS = {"mul", "square", "integer_pow", "dot_general"}
_UNCHANGED = {"broadcast_in_dim", "reshape", "neg"}
# Where an integer may wrap. Worked out again in float64, these show whether it does.
_GROWING = {"add", "add_any", "sub", "mul", "div", "neg", "abs", "square", "integer_pow"}
_GROWING |= {"reduce_sum", "reduce_prod", "cumsum", "cumprod", "reduce_window_sum"}
_GROWING |= {"dot_general", "conv_general_dilated", "scatter-add", "scatter-sub", "scatter-mul"}


def crowded(graph: Graph, inputs: Inputs) -> Counter[Node]:
    """For each step, how many elements are floats without `HEADROOM`, or integers that wrap.

    A float is as large as a right kernel's other formula may make it: see `_OtherFormulas`.
    """
    found, formulas = Counter[Node](), _OtherFormulas(has_gradients=bool(graph.cotangents))
    halves = (_finite_magnitude(x) for x in inputs.values() if x.dtype == np.float16)
    largest_half = max(halves, default=0.0)

    def apply(node: Node, operands: list[Any]) -> np.ndarray:
        value = np.asarray(RULES[node.primitive].point(node, *operands)).astype(node.dtype)
        if is_float(node.dtype):
            fits = formulas.size(node, operands, value) <= _limit(node.dtype, largest_half)
            if _is_in_softplus(node):
                fits = fits & (np.abs(operands[0].astype(np.float64)) <= LARGEST_LOGIT)
            found[node] = int(np.count_nonzero(~fits))
        elif (whole := _unwrapped(node, operands)) is not None:
            ends = np.iinfo(node.dtype)
            found[node] = int(np.count_nonzero(~((ends.min <= whole) & (whole < ends.max + 1.0))))
        return value

    run_whole(apply, graph, inputs)
    return found


@dataclass
class _OtherFormulas:
    """The values that right kernels commonly form, where the reference forms a smaller one.

    They multiply brackets out, as when a running variance starts from a mean of 0, and take a
    product's factors in another order. In a gradient they cube a square root, and bring a mean and
    its neighbours over one denominator. They do none of this in float16.
    """

    has_gradients: bool
    _as_factor: dict[Node, np.ndarray] = field(default_factory=dict)  # where it passes the value

    def size(self, node: Node, operands: list[Any], value: np.ndarray) -> np.ndarray:
        size = np.abs(value.astype(np.float64))
        if node.dtype == np.float16:
            return size
        pairs = zip(node.operands, operands, strict=True)
        is_enlarged = any(x in self._as_factor for x in node.operands)
        if node.primitive in ("sub", "div", *_PRODUCTS, *_UNCHANGED):
            factors = [self._as_factor.get(x, np.abs(own.astype(np.float64))) for x, own in pairs]
        match node.primitive:
            case "sub":
                self._as_factor[node] = np.maximum(*(np.abs(x.astype(float)) for x in operands))
            case "mul":
                self._as_factor[node] = np.fmax(np.fmax(*factors), factors[0] * factors[1])
                return self._as_factor[node]
            case "div":
                self._as_factor[node] = np.fmax(factors[0], size)
            case name if is_enlarged and name in _UNCHANGED:
                self._as_factor[node] = np.abs(_in_float64(node, factors))
            case name if is_enlarged and name in _PRODUCTS:
                return np.fmax(size, np.abs(_in_float64(node, factors)))
            case "sqrt" | "rsqrt" if self.has_gradients:
                return np.fmax(size, operands[0].astype(np.float64) ** 1.5)
            case "reduce_sum" if node.phase == "backward" and size.size:
                largest = np.abs(operands[0].astype(np.float64)).max(node.params["axes"], initial=0)
                return np.fmax(size, largest * (operands[0].size / size.size))
        return size


def largest_input(dtype: np.dtype) -> float:
    """Kernels work on types of a narrow range in float32, so those need no headroom themselves."""
    largest = float_format(dtype).largest
    return largest / HEADROOM if largest > FLOAT32.largest / 2 else largest


def _is_in_softplus(node: Node) -> bool:
    """A kernel may take softplus(-t) as softplus(t) - t. The envelope allows that only so far."""
    if node.primitive != "exp" or all(user.primitive != "log1p" for user in node.users):
        return False
    source = node.operands[0].origin(("neg", "abs"))
    return source.primitive != "sub" or any(x.primitive == "constant" for x in source.operands)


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
    return _in_float64(node, operands) if node.primitive in _GROWING else None


def _in_float64(node: Node, operands: list[np.ndarray]) -> np.ndarray:
    wide = [x.astype(np.float64) for x in operands]
    if node.primitive.startswith("scatter"):
        wide[1] = operands[1]  # the indices
    return RULES[node.primitive].point(replace(node, dtype=np.dtype(np.float64)), *wide)
