"""How large the huge values of a case may be before the reference comes near to overflow."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import jax
import numpy as np

from oracle.declare.op import DeclaredOp
from oracle.declare.subject import Subject
from oracle.envelope.evaluate import run_whole
from oracle.envelope.precision import FLOAT32
from oracle.envelope.reference import graph_of
from oracle.envelope.rules import RULES
from oracle.envelope.rules.functions import LARGEST_LOGIT
from oracle.errors import OracleError
from oracle.graph import Graph, Node
from oracle.model.case import Case
from oracle.model.dtypes import bit_width, float_format, integer_limits, is_float

_HEADROOM = 2**8  # a right kernel's intermediates may be this many times the reference's
_BYTE_EXPONENT = 8  # the integers of the families that are not huge stay below 2 to this power
_PRODUCTS = {"mul", "square", "integer_pow", "dot_general"}
_UNCHANGED = {"broadcast_in_dim", "reshape", "neg"}
# Where an integer may wrap. Worked out again in float64, these show whether it does.
_GROWING = {"add", "add_any", "sub", "mul", "div", "neg", "abs", "square", "integer_pow"}
_GROWING |= {"reduce_sum", "reduce_prod", "cumsum", "cumprod", "reduce_window_sum"}
_GROWING |= {"dot_general", "conv_general_dilated", "scatter-add", "scatter-sub", "scatter-mul"}


def largest_exponent(dtype: np.dtype) -> int:
    """Huge values of this type stay below 2 to this power."""
    if is_float(dtype):
        return math.frexp(_largest_input(dtype))[1]
    return 0 if dtype == np.bool_ else integer_limits(dtype)[1].bit_length()


def huge_exponent(
    op: DeclaredOp, subject: Subject, huge: Collection[str], case_at: Callable[[int], Case]
) -> int:
    """The greatest exponent for the `huge` inputs that brings no more elements near overflow."""
    near_one = case_at(0)
    graph = graph_of(op, subject.grad, near_one)
    if any(node.primitive == "while" for node in graph.every_node):
        return 0  # huge values may keep a loop from ending
    usual = cache(lambda graph: _near_overflow(graph, near_one))

    def fits(exponent: int) -> bool:
        try:
            own = graph_of(op, subject.grad, case := case_at(exponent))
            more = _near_overflow(own, case) - usual(own)
        except OracleError:  # a Derived input, or JAX's int32, cannot be made of such values
            return False
        return all(is_modular and _is_wide_integer(node) for node in more)

    dtypes = [near_one.arrays[name].dtype for name in huge if name in near_one.arrays]
    most = max(map(largest_exponent, dtypes), default=0)
    # A JAX subject reads int64 as int32, and an `out` buffer for an integer result is int32 too.
    if (subject.framework == "jax" or subject.out) and not jax.enable_x64.value:
        longs = (x for x in dtypes if not is_float(x) and bit_width(x) == 64)
        most = min([most, *(largest_exponent(x) - 32 for x in longs)])
    with np.errstate(all="ignore"):
        is_modular = False  # a reference that wraps on small integers, as a hash does, is meant to
        if not all(map(is_float, dtypes)):
            with suppress(OracleError):
                wrapping = +_near_overflow(graph, case_at(_BYTE_EXPONENT))
                is_modular = any(map(_is_wide_integer, wrapping))
        if most == 0 or fits(most):
            return most
        return most - bisect_left(range(most, 0, -1), True, 1, key=fits)


def _near_overflow(graph: Graph, case: Case) -> Counter[Node]:
    """For each step, how many elements are floats without `_HEADROOM`, or integers that wrap.

    A float is as large as a right kernel's other formula may make it: see `_OtherFormulas`.
    """
    inputs = case.inputs
    found, formulas = Counter[Node](), _OtherFormulas(has_gradients=bool(graph.cotangents))
    halves = (np.abs(x) for x in inputs.values() if x.dtype == np.float16)
    largest_half = max((float(x.max(initial=0, where=np.isfinite(x))) for x in halves), default=0.0)

    def apply(node: Node, operands: list[Any]) -> np.ndarray:
        value = np.asarray(RULES[node.primitive].point(node, *operands)).astype(node.dtype)
        if is_float(node.dtype):
            fits = formulas.magnitude(node, operands, value) <= _limit(node.dtype, largest_half)
            if _is_in_softplus(node):
                fits = fits & (np.abs(operands[0].astype(np.float64)) <= LARGEST_LOGIT)
            found[node] += int(np.count_nonzero(~fits))
        elif (whole := _unwrapped(node, operands)) is not None:
            least, most = integer_limits(node.dtype)
            found[node] += int(np.count_nonzero(~((least <= whole) & (whole < most + 1.0))))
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
    # A step's magnitude as a factor of a later product, where that may exceed its value.
    _as_factor: dict[Node, np.ndarray] = field(default_factory=dict)

    def magnitude(self, node: Node, operands: list[Any], value: np.ndarray) -> np.ndarray:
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


def _largest_input(dtype: np.dtype) -> float:
    """A type's largest value, less headroom. Types of a narrow range are worked on in float32."""
    largest = float_format(dtype).largest
    return largest / _HEADROOM if largest > FLOAT32.largest / 2 else largest


def _is_wide_integer(node: Node) -> bool:
    """Whether it is an integer of 32 bits or more that is worked out from integers alone."""
    is_integer = not any(is_float(x.dtype) for x in (node, *node.operands))
    return is_integer and bit_width(node.dtype) >= 32


def _is_in_softplus(node: Node) -> bool:
    """Whether it is a softplus's exp. softplus(t) - t may stand for softplus(-t) only so far."""
    if node.primitive != "exp" or all(user.primitive != "log1p" for user in node.users):
        return False
    source = node.operands[0].origin(("neg", "abs"))
    return source.primitive != "sub" or any(x.primitive == "constant" for x in source.operands)


def _limit(dtype: np.dtype, largest_half: float) -> float:
    """The most that a step may hold. float16 may match its largest input; FP8 is only stored."""
    if dtype == np.float16:
        return max(float_format(dtype).largest / _HEADROOM, largest_half)
    return _largest_input(dtype)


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
