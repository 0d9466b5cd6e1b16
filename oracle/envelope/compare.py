"""Comparing a kernel's result with what is allowed: its wrong elements, or how near it came."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from oracle.machine import side_by_side
from oracle.model.case import Sample
from oracle.model.dtypes import float_format, is_float
from oracle.model.problem import WrongOutput

from .accuracy import severity
from .admission import admits, allowed_text, number_text
from .expected import Expected
from .interval import Interval, Value, moved
from .noise.spread import Spread
from .signal import Levels

_HOW = {
    "exact": "differ from the reference",
    "sampled": "are outside the sampled bounds, which are statistical",
    "noise": "are further off than rounding explains",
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
    expected: Expected = field(compare=False)
    result: np.ndarray = field(compare=False)

    def __str__(self) -> str:
        what = "outputs" if self.output == "out" else f"elements of {self.output}"
        how = _HOW.get(self.rule, "are outside the envelope")
        return (
            f"{self.wrong} of {self.total} {what} {how}; worst at {list(self.index)}\n"
            f"  got {self.got}   allowed {self.allowed}"
            f"{beside_true(self.expected, self.output, self.index)}\n"
            f"  {severity(self.expected, self.output, self.result, self.where)}"
        )


def first_miss(expected: Expected, result: Mapping[str, Sample]) -> Miss | WrongOutput | None:
    return next(misses(expected, result), None)


def misses(expected: Expected, result: Mapping[str, Sample]) -> Iterator[Miss | WrongOutput]:
    """Yield a miss for each wrong output. After a wrong selection, no others can be judged."""
    followed = expected.following(result)
    if isinstance(followed, WrongOutput):
        yield followed
        return
    _ = followed.allowed  # once, before the threads ask for it
    elements = sum(sample.values.size for sample in result.values())
    found = side_by_side(lambda name: _compare(followed, name, result[name]), result, elements)
    yield from filter(None, found)


def beside_true(expected: Expected, output: str, index: tuple[int, ...]) -> str:
    """The text that gives a wrong element's true value. For a signal, it is empty."""
    if output not in expected.bounded.outputs:
        return ""
    true = np.asarray(expected.true[output])
    value = true[tuple(np.mod(index, true.shape))]  # the kernel's output may repeat the reference's
    return f"   true {number_text(float(value), expected.graph.outputs[output].dtype)}"


def envelope_used(expected: Expected, result: Mapping[str, Sample]) -> float:
    """The greatest share, from 0 to 1, of the way from an element's true value to its bound.

    One step of the output's type is free. Else any element that may round either way would use all.
    """
    shares = [0.0]
    for name, sample in result.items():
        allowed, got = expected.allowed[name], sample.period
        if not isinstance(allowed, Interval) or not is_float(got.dtype):
            continue
        with np.errstate(all="ignore"):
            true, format = expected.true[name].astype(np.float64), float_format(got.dtype)
            error = got.astype(np.float64) - true
            room = np.where(error > 0, allowed.high - true, true - allowed.low)
            share = (np.abs(error) - 2 * format.unit * np.abs(true) - format.tiny) / room
        shares.append(
            np.max(share, initial=0, where=expected.judged_mask(name) & np.isfinite(share))
        )
    return min(1.0, float(max(shares)))


@np.errstate(all="ignore")
def _compare(expected: Expected, name: str, sample: Sample) -> Miss | WrongOutput | None:
    if sample.indices is not None and (undrawn := expected.before_choice) and undrawn.draws:
        # Draws do not repeat with the inputs, and only those of the first period were followed.
        has_tokens = expected.graph.outputs[name] in expected.graph.drawn
        miss = _compare(expected, name, Sample(sample.period))
        return miss if miss or has_tokens else _compare(undrawn, name, sample)
    allowed, counts, got = expected.allowed[name], expected.judged_mask(name), sample.values
    if isinstance(allowed, Levels):
        return allowed.miss(name, sample, counts)
    if sample.indices is not None:
        allowed = _repeated(allowed, sample.indices, sample.axis)
        counts = np.take(counts, sample.indices, sample.axis, mode="wrap")
    wrong = counts & ~admits(allowed, got, expected.zeros_have_signs(name))
    if not wrong.any():
        return _off_region(expected, name, sample.period)

    interval, values = Interval.of(allowed), got.astype(np.float64)
    beyond = np.maximum(interval.low - values, values - interval.high)
    # In widths of the envelope, where a single allowed value counts as one rounding wide.
    unit = float_format(got.dtype).unit if is_float(got.dtype) else 1.0
    width = np.maximum(interval.high - interval.low, unit * interval.magnitude + 1e-45)
    badness = np.where(wrong, np.nan_to_num(beyond / width, nan=np.inf), -1)
    at = tuple(int(i) for i in np.unravel_index(np.argmax(badness), got.shape))
    index = list(at)
    if sample.indices is not None:
        index[sample.axis] = int(sample.indices[index[sample.axis]])
    return Miss(
        name,
        int(wrong.sum()),
        int(counts.sum()),
        tuple(index),
        number_text(values[at], got.dtype),
        allowed_text(interval, at, got.dtype),
        expected.judges(name)[-1],
        wrong,
        expected,
        sample.period,
    )


def _off_region(expected: Expected, name: str, got: np.ndarray) -> WrongOutput | None:
    spread = expected.noise.get(name)
    if not (isinstance(spread, Spread) and (region := spread.off_region(got))):
        return None
    text = f"{name}{region.text}\n  {severity(expected, name, got, region.where)}"
    return WrongOutput(name, text, region.where)


def _repeated(allowed: Value, indices: np.ndarray, axis: int) -> Value:
    return moved(allowed, lambda array: np.take(array, indices % array.shape[axis], axis))
