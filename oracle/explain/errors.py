"""Experiments on the shape of the error: they undo a suspected one, and judge the result again."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from oracle.dtypes import as_bits, float_format, is_float
from oracle.envelope.interval import Interval
from oracle.judge.compare import admits
from oracle.judge.signal import Levels
from oracle.trial import Attempt

from .lab import Hint, Lab

ENOUGH = 6  # wrong elements, for a fit to be no chance
KNOWN_FACTORS = {"ln 2": np.log(2), "log2(e)": 1 / np.log(2), "ln 2 squared": np.log(2) ** 2}
NUDGE = 2.0**-6  # past a bfloat16 step, and too little to move a smooth error much


class _Output:
    """The judged elements of one output of one attempt, in a row."""

    def __init__(self, attempt: Attempt, name: str) -> None:
        allowed, counts = attempt.expected.allowed[name], attempt.expected.counts(name)
        assert not isinstance(allowed, Levels)
        self.allowed = Interval.of(allowed).moved(lambda end: end[counts])
        self.values = attempt.result[name].period[counts]
        self.got = self.values.astype(np.float64)
        self.true = attempt.expected.true[name].astype(np.float64)[counts]
        self.wrong = ~admits(self.allowed, self.values)


def _outputs(witnesses: Sequence[Attempt], name: str | None) -> list[_Output]:
    first = witnesses[0].expected
    if name is None or first.selections or first.before_choice:
        return []
    has_bounds = first.tolerances[name].rule != "signal"
    return [_Output(attempt, name) for attempt in witnesses if has_bounds]


def constant_factor(witnesses: Sequence[Attempt], name: str | None) -> Iterator[Hint]:
    outputs = [x for x in _outputs(witnesses, name) if is_float(x.values.dtype)]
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


def truncated_output(witnesses: Sequence[Attempt], name: str | None) -> Iterator[Hint]:
    outputs = _outputs(witnesses, name)
    if sum(x.wrong.sum() for x in outputs) < ENOUGH or not is_float(outputs[0].values.dtype):
        return
    for x in outputs:
        outward = (as_bits(x.values) + 1).view(x.values.dtype)
        if (x.wrong & ~admits(x.allowed, outward)).any():
            return
    what = "the result" if name == "out" else name
    text = f"rounds toward zero: each wrong element of {what} is one {outputs[0].values.dtype} step"
    yield Hint(f"{text} too small in size: look for a cast that drops bits", "rounds_toward_zero")


def is_smooth(lab: Lab, attempt: Attempt, name: str) -> bool:
    """Whether the error stays when the inputs move a little. One from rounding does not."""
    op, rng = lab.trial.check.op, np.random.default_rng(0)
    floats = [n for n, x in attempt.case.arrays.items() if is_float(x.dtype)]
    free = [n for n, spec in op.filled.items() if n in floats and not spec.range]
    if not free or op.filled.keys() != op.arrays.keys() or not _outputs([attempt], name):
        return False  # other inputs may have been made to fit these

    def nudged(x: np.ndarray) -> np.ndarray:
        return (x.astype(float) * (1 - NUDGE * rng.uniform(0.5, 1.5, x.shape))).astype(x.dtype)

    arrays = {n: nudged(x) if n in free else x for n, x in attempt.case.arrays.items()}
    cotangents = {n: nudged(x) for n, x in attempt.case.cotangents.items()}
    other = lab.trial.attempt(replace(attempt.case, arrays=arrays, cotangents=cotangents))
    if name not in other.result:
        return False
    before, after = _Output(attempt, name), _Output(other, name)
    if before.got.shape != after.got.shape or not before.wrong.any():
        return False
    error, moved = ((x.got - x.true)[before.wrong] for x in (before, after))
    return bool(np.quantile(np.abs(moved / error - 1), 0.75) < 0.25)
