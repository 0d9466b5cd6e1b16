"""Casts. A cast is part of the meaning, so it rounds both ends and adds no allowance."""

import numpy as np

from oracle.errors import DeclarationError
from oracle.graph import Node
from oracle.model.dtypes import (
    E8M0,
    as_bits,
    bit_width,
    every_value,
    float_format,
    is_float,
    is_fp8,
    is_sub_byte,
)

from ..interval import ANYTHING, NOWHERE, Interval, Value, choose, hull, whole_range
from ..precision import Step
from .rule import Rule, Sources, always, on_intervals, widen


def narrows(node: Node) -> bool:
    """Whether this node is a cast that rounds one float type to another."""
    is_float_cast = node.primitive == "convert_element_type" and node.float_bits
    if not (is_float_cast and node.operands[0].float_bits):
        return False
    old, new = float_format(node.operands[0].dtype), float_format(node.dtype)
    return new.unit > old.unit or new.largest < old.largest


def is_implied(node: Node) -> bool:
    """Whether it is a cast that torch makes by itself, which a fused kernel may skip."""
    return "implied" in node.params and node.primitive == "convert_element_type"


def rounds(node: Node) -> bool:
    return narrows(node) or node.primitive == "round"


def _loses(node: Node) -> bool:
    return bool(node.users) and (narrows(node) or not node.operands[0].float_bits)


def truncated(node: Node, x: np.ndarray) -> np.ndarray:
    """What a node that `rounds` would give if it did so toward zero, in float64."""
    if node.primitive == "round":
        return np.trunc(x)
    format = float_format(node.dtype)
    step = np.maximum(np.ldexp(format.unit, np.frexp(x)[1]), format.least)
    finite = np.clip(np.trunc(x / step) * step, -format.largest, format.largest)
    return np.where(np.isfinite(x), finite, x)


def _cast(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    x = np.asarray(x)
    if not is_float(x.dtype):
        return x.astype(np.float64).astype(dtype) if is_float(dtype) else widen(x).astype(dtype)
    if is_float(dtype) or dtype == np.bool_:
        return (x if bit_width(x.dtype) >= 32 else x.astype(np.float32)).astype(dtype)
    ends = whole_range(dtype)  # XLA and GPUs saturate, and turn NaN to 0
    return np.clip(np.nan_to_num(x.astype(np.float64)), ends.low, ends.high).astype(dtype)


def _convert(step: Step, value: Value) -> Value:
    node, x = step.node, Interval.of(value)
    if node.dtype == np.bool_:
        surely = ~x.contains(0)
        return Interval(surely * 1.0, (surely | x.nan | (x.magnitude != 0)) * 1.0)
    if not is_float(node.dtype):
        if not is_float(node.operands[0].dtype):
            return step.wrapped(x)
        whole = x.increasing(lambda end: _cast(end, node.dtype).astype(np.float64))
        return choose(x.nan, whole_range(node.dtype), Interval(whole.low, whole.high))
    if is_float(node.operands[0].dtype) and not narrows(node):
        return x

    ends, nan = [x.low, x.high], x.nan
    format = float_format(node.dtype)
    if node.dtype == E8M0:  # which has no zero and no sign
        ends, nan = _saturate(x, node.dtype, format.least)
    elif is_fp8(node.dtype) and not max(-x.least, x.most) <= format.largest:
        ends, nan = _saturate(x, node.dtype, -format.largest)
    elif format.saturates and nan.any():  # libraries and GPUs make different numbers of NaN
        ends, nan = [np.where(nan, -np.inf, x.low), np.where(nan, np.inf, x.high)], NOWHERE
    if node.operands[0].dtype == np.float32:  # from which ml_dtypes casts ten times as fast
        ends = [end.astype(np.float32) for end in ends]
    low, high = (np.asarray(_cast(end, node.dtype)) for end in ends)
    rounded = Interval(low.astype(np.float64), high.astype(np.float64), nan)
    # A cast inside a coarse computation need not be where we put it.
    if node.users and (step.allows("half_backward") or step.tolerance.compute or is_implied(node)):
        return hull(rounded, x)
    if np.array_equal(as_bits(low), as_bits(high)) and not (nan & ~rounded.must_be_nan).any():
        return low
    return rounded


def _saturate(x: Interval, dtype: np.dtype, lowest: float) -> tuple[list[np.ndarray], np.ndarray]:
    """The ends and NaNs of an FP8 cast, which may saturate or overflow past the type's ends."""
    largest = float_format(dtype).largest
    ends, nan = [], x.nan
    for end, outward in (x.low, -np.inf), (x.high, np.inf):
        plain = _cast(end, dtype).astype(np.float64)
        ends.append(np.where(plain == outward, outward, np.clip(end, lowest, largest)))
        nan = nan | np.isnan(plain)
    return ends, nan


def _reinterpret(node: Node, x: np.ndarray) -> np.ndarray:
    x = np.asarray(x).astype(node.operands[0].dtype, copy=False)
    return np.ascontiguousarray(x).reshape(-1).view(node.dtype).reshape(node.shape)


def _bitcast(step: Step, x: Interval) -> Interval:
    """Bound a bitcast by its ends: among values of one sign, bit patterns are in order of size."""
    node = step.node
    source = node.operands[0].dtype
    if source.itemsize != node.dtype.itemsize:
        raise DeclarationError(
            f"{node.source}: a bitcast between widths needs exact values, but rounding leaves "
            "these open. Bitcast to a type of the same width, or judge it with `rule: exact`."
        )
    if E8M0 in (source, node.dtype) or is_sub_byte(source):
        return _reread(x, source, node.dtype)
    patterns = [as_bits(np.asarray(end).astype(source)) for end in (x.low, x.high)]
    a, b = (pattern.view(node.dtype).astype(np.float64) for pattern in patterns)
    unordered = x.nan | ((patterns[0] < 0) != (patterns[1] < 0)) | np.isnan(a) | np.isnan(b)
    anything = ANYTHING if is_float(node.dtype) else whole_range(node.dtype)
    return choose(unordered, anything, Interval(np.minimum(a, b), np.maximum(a, b)))


def codes_between(low: int, high: int, dtype: np.dtype) -> np.ndarray:
    """The bits of each value from one to another, of a type of up to 8 bits. -0 is below +0."""
    values = every_value(dtype).astype(np.float64)
    places = values + np.copysign(2.0**-200, values)
    first, last = sorted(places[[low, high]])
    return np.flatnonzero((first <= places) & (places <= last)).astype(np.uint8)


def end_codes(x: Interval, dtype: np.dtype) -> list[np.ndarray]:
    """The bits of an interval's ends, in a type of up to 8 bits. Infinite ends are brought in."""
    values = every_value(dtype).astype(np.float64)
    ends = (np.clip(end, np.nanmin(values), np.nanmax(values)) for end in (x.low, x.high))
    return [np.asarray(end).astype(dtype).view(np.uint8) for end in ends]


def _reread(x: Interval, source: np.dtype, dtype: np.dtype) -> Interval:
    """Bound a bitcast of a few bits by trying each value of the source."""
    low, high = np.broadcast_arrays(*end_codes(x, source))
    pairs, places = np.unique(low.astype(np.int32) << 8 | high, return_inverse=True)
    found = np.full((3, len(pairs)), np.nan)
    for index, pair in enumerate(pairs):
        values = codes_between(pair >> 8, pair & 255, source).view(dtype).astype(np.float64)
        if values.size:
            found[:, index] = np.fmin.reduce(values), np.fmax.reduce(values), np.isnan(values).any()
    least, most, nan = found[:, places.reshape(low.shape)]
    result = Interval(least, most, nan == 1)
    if not x.nan.any():
        return result
    nans = np.flatnonzero(np.isnan(every_value(source))).astype(np.uint8).view(dtype).astype(float)
    of_nan = Interval(nans.min(), nans.max()) if nans.size and not is_float(dtype) else ANYTHING
    return choose(x.nan, hull(result, of_nan), result)


def _encode(step: Step, x: Interval) -> Interval:
    """Bound a reference's own steps from a float32 to the bits of its nearest FP4 or FP6 value."""
    node = step.node
    codes = _reread(Interval(x.low, x.high), node.params["format"], np.dtype(np.uint8))
    return choose(x.nan, whole_range(node.dtype), codes)


def _bitcast_follows(node: Node, axis: int) -> Sources:
    return [axis] if axis < len(node.operands[0].shape) else None


def _reduce_precision(node: Node, x: np.ndarray) -> np.ndarray:
    """Round to nearest even, in a format with no subnormals."""
    bits, most = node.params["mantissa_bits"] + 1, 2 ** (node.params["exponent_bits"] - 1)
    fraction, exponent = np.frexp(widen(x))
    rounded = np.ldexp(np.rint(np.ldexp(fraction, bits)), exponent - bits)
    if 2.0 ** (2 - most) <= float_format(node.dtype).tiny:
        return rounded
    size = np.abs(rounded)
    return rounded * np.where(size >= 2.0**most, np.inf, size >= 2.0 ** (2 - most))


def _next_after(node: Node, x: np.ndarray, toward: np.ndarray) -> np.ndarray:
    return np.nextafter(np.asarray(x).astype(node.dtype), np.asarray(toward).astype(node.dtype))


def _next_after_bounds(step: Step, x: Interval, to: Interval) -> Interval:
    low, high = _next_after(step.node, x.low, to.low), _next_after(step.node, x.high, to.high)
    return Interval(widen(low), widen(high), x.nan | to.nan)


RULES = {
    "convert_element_type": Rule(
        lambda node, x: _cast(x, node.dtype),
        _convert,
        lambda node: not (0 < node.float_bits <= 8 or (is_implied(node) and _loses(node))),
        computes=False,
    ),
    "bitcast_convert_type": Rule(_reinterpret, _bitcast, always, _bitcast_follows),
    "encode": Rule(lambda node, x: node.params["function"](x), _encode, always),  # see packing.py
    "reduce_precision": Rule(
        _reduce_precision,
        lambda step, x: x.increasing(lambda end: _reduce_precision(step.node, end)),
        always,
    ),
    "nextafter": Rule(_next_after, on_intervals(_next_after_bounds), always),
}
