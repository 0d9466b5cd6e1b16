"""Experiments on the shape of the error: they undo a suspected one, and judge the result again."""

from collections.abc import Iterator, Sequence

import numpy as np

from oracle.envelope.admission import admits
from oracle.envelope.interval import Interval
from oracle.envelope.signal import Levels
from oracle.gate.attempt import Attempt
from oracle.model.dtypes import as_bits, float_format, is_float

from .experiments import Hint

ENOUGH = 6  # wrong elements, for a fit to be no chance
NEARLY_ALL = 0.9
KNOWN_FACTORS = {"ln 2": np.log(2), "log2(e)": 1 / np.log(2), "ln 2 squared": np.log(2) ** 2}


class JudgedOutput:
    """The judged elements of one output of one attempt, as flat arrays."""

    def __init__(self, attempt: Attempt, name: str) -> None:
        allowed, counts = attempt.expected.allowed[name], attempt.expected.judged_mask(name)
        assert not isinstance(allowed, Levels)
        self.allowed = Interval.of(allowed).moved(lambda end: end[counts])
        self.values = attempt.result[name].period[counts]
        self.got = self.values.astype(np.float64)
        self.true = attempt.expected.true[name].astype(np.float64)[counts]
        self.wrong = ~admits(self.allowed, self.values)
        problem = attempt.problem
        if (
            not self.wrong.any()
            and problem
            and problem.output == name
            and problem.where is not None
            and problem.where.shape == counts.shape
        ):
            self.wrong = problem.where[counts]  # a region that is wrong as a whole


def judged_outputs(attempts: Sequence[Attempt], name: str | None) -> list[JudgedOutput]:
    """One output of each attempt. None for a signal or after a choice, which lack bounds."""
    first = attempts[0].expected
    if name is None or first.is_open or first.before_choice:
        return []
    has_bounds = first.tolerances[name].rule != "signal"
    return [JudgedOutput(attempt, name) for attempt in attempts if has_bounds]


def constant_factor(attempts: Sequence[Attempt], name: str | None) -> Iterator[Hint]:
    """Give a hint if every attempt passes once its output is divided by the same number."""
    outputs = [x for x in judged_outputs(attempts, name) if is_float(x.values.dtype)]
    if sum(x.wrong.sum() for x in outputs) < ENOUGH:
        return
    finest = [x for x in outputs if x.values.dtype == outputs[0].values.dtype]
    format = float_format(finest[0].values.dtype)
    ratios = np.concatenate([(x.got / x.true)[x.wrong] for x in finest])
    factor = np.median(ratios)
    if not np.isfinite(factor) or factor == 0 or abs(factor - 1) < 3 * format.unit:
        return
    doubt = 3 * format.unit + 2 * np.median(np.abs(ratios / factor - 1))
    if doubt > abs(1 - 1 / factor) / 2:
        return
    for x in outputs:
        own = float_format(x.values.dtype)
        allowed = x.allowed.widened(doubt + 2 * own.unit, own.least / abs(factor))
        if not (admits(allowed, x.got / factor) | np.isinf(x.got) & (abs(factor) > 1)).all():
            return
    known = [f" ({n})" for n, own in KNOWN_FACTORS.items() if abs(factor / own - 1) < doubt + 1e-4]
    digits = int(np.clip(-np.log10(doubt), 3, 6))
    text = f"wrong by a constant factor: it passes when divided by {factor:.{digits}g}"
    yield Hint(text + "".join(known), "constant_factor")


def truncated_output(attempts: Sequence[Attempt], name: str | None) -> Iterator[Hint]:
    """Give a hint if every wrong element passes once it is moved one step away from zero."""
    outputs = judged_outputs(attempts, name)
    if sum(x.wrong.sum() for x in outputs) < ENOUGH or not is_float(outputs[0].values.dtype):
        return
    for attempt, x in zip(attempts, outputs, strict=True):
        outward = (as_bits(x.values) + 1).view(x.values.dtype)
        if name in attempt.expected.noise:  # whose bounds are many steps wide
            is_between = (abs(x.got) <= abs(x.true)) & (abs(x.true) <= abs(outward.astype(float)))
            if x.wrong.any() and is_between.mean() < NEARLY_ALL:
                return
        elif (x.wrong & ~admits(x.allowed, outward)).any():
            return
    what = "the result" if name == "out" else name
    text = f"rounds toward zero: each wrong element of {what} is one {outputs[0].values.dtype} step"
    advice = "look for a cast that drops bits, or a factor a little under 1"
    yield Hint(f"{text} too small in size: {advice}", "rounds_toward_zero")
