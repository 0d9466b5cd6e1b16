"""Constants, casts, comparisons and arithmetic on each element."""

import operator
from typing import Any

import numpy as np
import scipy

from oracle.model.dtypes import as_bits, is_float

from ..ir import Op, Value
from ..values import Pointers, moved
from .floats import exp2, fused_multiply_add, rounded, to_integer, widened
from .kinds import Builder, Function


def unsigned(x: np.ndarray) -> np.ndarray:
    return x if x.dtype.kind == "b" else x.view(f"u{x.itemsize}")


def _signed(x: np.ndarray) -> np.ndarray:
    """An integer of one bit is -1 where it is set."""
    return -x.view(np.int8) if x.dtype.kind == "b" else x


def _constant(op: Op) -> Function:
    text, dtype = op.text("value").removeprefix("dense<").removesuffix(">"), op.type.dtype
    if text in ("true", "false"):
        value = np.array(text == "true")
    elif text.startswith("0x") or not is_float(dtype):
        value = np.array(int(text, 0) % 256**dtype.itemsize, f"u{dtype.itemsize}").view(dtype)
    else:
        value = np.array(float(text)).astype(dtype)
    return lambda: value.reshape((1,) * (len(op.type.shape) + 1))


def _undefined(op: Op) -> Function:
    zero = np.zeros((1,) * (len(op.type.shape) + 1), np.int64)
    width = op.type.dtype.itemsize
    return lambda: Pointers.to(zero, width) if op.type.is_pointer else zero.astype(op.type.dtype)


def _on_floats(function: Function) -> Builder:
    def build(op: Op) -> Function:
        if op.type.dtype.itemsize >= 4:
            return function
        return lambda *xs: rounded(function(*map(widened, xs)), op.type.dtype)

    return build


def _on_integers(function: Function, read: Function) -> Builder:
    """`read` says whether its operands have signs."""

    def build(op: Op) -> Function:
        dtype = op.type.dtype
        if dtype.kind == "b":
            return lambda *xs: (function(*[read(x).view(np.int8) for x in xs]) & 1).astype(bool)
        if read is unsigned:
            return lambda *xs: function(*map(unsigned, xs)).view(dtype)
        return function

    return build


def _quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """It is truncated, as in C."""
    return a // b if a.min() >= 0 <= b.min() else (a - np.fmod(a, b)) // b


def _high_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    wide = object if a.itemsize == 8 else np.uint64
    return (a.astype(wide) * b.astype(wide) >> 8 * a.itemsize).astype(a.dtype)


def _clamp(op: Op) -> Function:
    if op.number("propagateNan"):
        return _on_floats(lambda x, low, high: np.minimum(np.maximum(x, low), high))(op)
    if op.type.dtype.name in ("float16", "float32") and _are_opposite(*op.operands[1:]):
        # Hopper has one instruction for this, which gives NaN the bound of its own sign.
        return _on_floats(lambda x, _, high: np.copysign(np.fmin(np.abs(x), high), x))(op)
    return _on_floats(lambda x, low, high: np.fmin(np.fmax(x, low), high))(op)


def _are_opposite(low: Value, high: Value) -> bool:
    """Whether the compiler can see that one bound is the other's negative."""
    if low.constant is not None and high.constant is not None:
        return low.constant.size == 1 and bool((low.constant == -high.constant).all())
    if low.op and high.op and low.op.name == high.op.name == "tt.splat":
        return _are_opposite(low.op.operands[0], high.op.operands[0])
    if not low.op or low.op.name not in ("arith.negf", "arith.subf"):
        return False
    *zero, negated = low.op.operands
    return negated is high and all(x.constant is not None and not x.constant.any() for x in zero)


_ORDERS = operator.lt, operator.le, operator.gt, operator.ge
_FLOAT_TESTS: list[Function] = [  # the first eight of MLIR's predicates; the others negate them
    lambda a, b: (a < a) & (b < b),
    operator.eq,
    operator.gt,
    operator.ge,
    operator.lt,
    operator.le,
    lambda a, b: (a < b) | (a > b),
    lambda a, b: (a == a) & (b == b),
]
_NEGATED = {8: 6, 9: 5, 10: 4, 11: 3, 12: 2, 13: 1, 14: 7, 15: 0}


def _compare_floats(op: Op) -> Function:
    predicate = op.number("predicate")
    test = _FLOAT_TESTS[_NEGATED.get(predicate, predicate)]
    if predicate in _NEGATED:
        return lambda a, b: ~test(widened(a), widened(b))
    return lambda a, b: test(widened(a), widened(b))


def _compare_integers(op: Op) -> Function:
    predicate = op.number("predicate")
    test = (operator.eq, operator.ne, *_ORDERS, *_ORDERS)[predicate]
    if predicate < 6 and op.operands[0].type.dtype.kind != "b":
        return test
    read = _signed if predicate < 6 else unsigned
    return lambda a, b: test(read(a), read(b))


def _select(condition: np.ndarray, a: Any, b: Any) -> Any:
    if (chosen := np.count_nonzero(condition)) in (0, condition.size):
        return a if chosen else b

    def choose(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        where = condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim))
        bits, others = as_bits(x), as_bits(y)  # masking them is far quicker than np.where
        return ((bits ^ others) & -where.astype(bits.dtype) ^ others).view(x.dtype)

    return moved(choose, a, b)


def _to_float(op: Op) -> Function:
    toward_zero = op.name == "tt.fp_to_fp" and op.has("rounding") and not op.number("rounding")
    return lambda x: rounded(widened(x), op.type.dtype, toward_zero)


def _integer_to_float(read: Function) -> Builder:
    def build(op: Op) -> Function:
        dtype = op.type.dtype
        exact = dtype if dtype.itemsize >= 4 else np.float64
        return lambda x: rounded(read(x).astype(exact), dtype)

    return build


def _float_to_integer(kind: str) -> Builder:
    """A GPU converts to no fewer than 16 bits, so a cast to 8 saturates there and then wraps."""

    def build(op: Op) -> Function:
        converted = np.dtype(f"{kind}{max(op.type.dtype.itemsize, 2)}")
        return lambda x: to_integer(widened(x), converted).astype(op.type.dtype)

    return build


def _truncate(op: Op) -> Function:
    dtype = op.type.dtype
    return lambda x: (x & 1 if dtype.kind == "b" else x).astype(dtype)


def _bitcast(op: Op) -> Function:
    dtype = op.type.dtype
    if op.type.is_pointer:
        width = dtype.itemsize
        return lambda x: x if x.width == width else Pointers.to(x.addresses, width, x.owners)
    return lambda x: x.view(dtype)


def _contiguous(function: Function) -> Function:
    """NumPy's last bit may depend on an array's strides, and a kernel's must not."""
    return lambda x: function(np.ascontiguousarray(x))


ON_FLOATS: dict[str, Function] = {
    "arith.addf": np.add,
    "arith.divf": np.divide,
    "arith.maximumf": np.maximum,
    "arith.maxnumf": np.fmax,
    "arith.minimumf": np.minimum,
    "arith.minnumf": np.fmin,
    "arith.mulf": np.multiply,
    "arith.negf": np.negative,
    "arith.remf": np.fmod,
    "arith.subf": np.subtract,
    "math.absf": np.abs,
    "math.ceil": np.ceil,
    "math.erf": lambda x: scipy.special.erf(x),
    "math.floor": np.floor,
    "math.rsqrt": lambda x: 1 / np.sqrt(x),
    "math.sqrt": np.sqrt,
    "tt.approx_divf": np.divide,
    "tt.precise_divf": np.divide,
    "tt.precise_sqrt": np.sqrt,
    "math.exp2": _contiguous(exp2),
    **{f"math.{f}": _contiguous(getattr(np, f)) for f in ("cos", "exp", "log", "log2", "sin")},
}
ON_SIGNED: dict[str, Function] = {
    "arith.addi": np.add,
    "arith.divsi": _quotient,
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
    "arith.muli": np.multiply,
    "arith.remsi": np.fmod,
    "arith.shli": np.left_shift,
    "arith.shrsi": np.right_shift,
    "arith.subi": np.subtract,
    "math.absi": np.abs,
}
_ON_UNSIGNED: dict[str, Function] = {
    "arith.divui": np.floor_divide,
    "arith.maxui": np.maximum,
    "arith.minui": np.minimum,
    "arith.remui": np.fmod,
    "arith.shrui": np.right_shift,
    "tt.mulhiui": _high_product,
}
ON_BITS: dict[str, Function] = {
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
}

PURE: dict[str, Builder] = {
    **{name: _on_floats(function) for name, function in ON_FLOATS.items()},
    **{name: _on_integers(function, _signed) for name, function in ON_SIGNED.items()},
    **{name: _on_integers(function, unsigned) for name, function in _ON_UNSIGNED.items()},
    **dict.fromkeys(ON_BITS, lambda op: ON_BITS[op.name]),
    **dict.fromkeys(["arith.bitcast", "tt.bitcast"], _bitcast),
    **dict.fromkeys(["arith.extf", "arith.truncf", "tt.fp_to_fp"], _to_float),
    "arith.cmpf": _compare_floats,
    "arith.cmpi": _compare_integers,
    "arith.constant": _constant,
    "arith.extsi": lambda op: lambda x: _signed(x).astype(op.type.dtype),
    "arith.extui": lambda op: lambda x: unsigned(x).astype(op.type.dtype),
    "arith.fptosi": _float_to_integer("i"),
    "arith.fptoui": _float_to_integer("u"),
    "arith.select": lambda op: _select,
    "arith.sitofp": _integer_to_float(_signed),
    "arith.trunci": _truncate,
    "arith.uitofp": _integer_to_float(unsigned),
    "math.fma": lambda op: fused_multiply_add,
    "tt.addptr": lambda op: lambda x, step: x.plus(_signed(step)),
    "tt.clampf": _clamp,
    "tt.int_to_ptr": lambda op: lambda x: Pointers.to(x, op.type.dtype.itemsize),
    "tt.ptr_to_int": lambda op: lambda x: x.addresses,
    "ub.poison": _undefined,
}
