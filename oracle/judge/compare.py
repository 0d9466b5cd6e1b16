"""Finding the elements of a result that no right kernel could give."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from oracle.dtypes import as_bits, float_format, is_float
from oracle.envelope.interval import Interval, Value
from oracle.run.messages import Sample

from .expected import Expected, WrongChoice
from .signal import Levels, WrongLevel

_HOW = {
    "exact": "differ from the reference",
    "sampled": "are outside the sampled bounds, which are statistical",
}


@dataclass(frozen=True)
class Miss:
    """The wrong elements of one output, and the worst of them."""

    output: str
    wrong: int
    total: int
    index: tuple[int, ...]
    got: str
    allowed: str
    rule: str
    where: np.ndarray = field(compare=False)

    def __str__(self) -> str:
        what = "outputs" if self.output == "out" else f"elements of {self.output}"
        how = _HOW.get(self.rule, "are outside the envelope")
        return (
            f"{self.wrong} of {self.total} {what} {how}; worst at {list(self.index)}\n"
            f"  got {self.got}   allowed {self.allowed}"
        )


def first_miss(
    expected: Expected, result: Mapping[str, Sample]
) -> Miss | WrongChoice | WrongLevel | None:
    followed = expected.following(result)
    if isinstance(followed, WrongChoice):
        return followed
    with np.errstate(all="ignore"):
        misses = (_compare(followed, name, sample) for name, sample in result.items())
        return next((miss for miss in misses if miss), None)


def overflowed(allowed: Interval) -> np.ndarray:
    """Where the reference itself may overflow or divide by zero. Any sign of that passes there."""
    return (allowed.low < allowed.high) & np.isinf(allowed.magnitude)


def admits(allowed: Value, got: np.ndarray, signed_zeros: bool = False) -> np.ndarray:
    """Any NaN stands for any other."""
    if isinstance(allowed, np.ndarray) and not is_float(got.dtype):
        return allowed == got
    if isinstance(allowed, np.ndarray) and signed_zeros:
        return (as_bits(allowed) == as_bits(got)) | np.isnan(allowed) & np.isnan(got)
    interval, values = Interval.of(allowed), got.astype(np.float64)
    largest = float_format(got.dtype).largest if is_float(got.dtype) else np.inf
    overflows = overflowed(interval) & ~(np.abs(values) < largest)
    return interval.contains(values) | interval.nan & np.isnan(values) | overflows


def _compare(expected: Expected, name: str, sample: Sample) -> Miss | WrongLevel | None:
    allowed, counts, got = expected.allowed[name], expected.counts(name), sample.values
    if isinstance(allowed, Levels):
        return allowed.miss(name, sample, counts)
    if sample.indices is not None:
        allowed = _repeated(allowed, sample.indices, sample.axis)
        counts = np.take(counts, sample.indices, sample.axis, mode="wrap")
    wrong = counts & ~admits(allowed, got, expected.zeros_have_signs(name))
    if not wrong.any():
        return None

    interval, values = Interval.of(allowed), got.astype(np.float64)
    beyond = np.maximum(interval.low - values, values - interval.high)
    # In widths of the envelope, where a single allowed value counts as one rounding wide.
    unit = float_format(got.dtype).unit if is_float(got.dtype) else 1.0
    width = np.maximum(interval.high - interval.low, unit * interval.magnitude + 1e-45)
    badness = np.where(wrong, np.nan_to_num(beyond / width, nan=np.inf), -1)
    at = np.unravel_index(np.argmax(badness), got.shape)
    index = [int(i) for i in at]
    if sample.indices is not None:
        index[sample.axis] = int(sample.indices[index[sample.axis]])
    low, high = (np.asarray(end)[at] for end in (interval.low, interval.high))
    text = _number(low, got.dtype) + (f" .. {_number(high, got.dtype)}" if low < high else "")
    if np.broadcast_to(interval.nan, got.shape)[at] and not np.isnan(low):
        text += ", or nan"
    return Miss(
        name,
        int(wrong.sum()),
        int(counts.sum()),
        tuple(index),
        _number(values[at], got.dtype),
        text,
        expected.tolerances[name].rule,
        wrong,
    )


def _repeated(allowed: Value, indices: np.ndarray, axis: int) -> Value:
    def take(array: np.ndarray) -> np.ndarray:
        return np.take(array, indices % array.shape[axis], axis)

    return allowed.moved(take) if isinstance(allowed, Interval) else take(allowed)


def _number(value: float, dtype: np.dtype) -> str:
    return f"{value:.{17 if dtype.itemsize == 8 else 9 if is_float(dtype) else 12}g}"
