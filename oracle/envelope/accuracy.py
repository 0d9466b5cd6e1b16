"""How far a result is from the true values, whether or not that is allowed."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from oracle.model.case import Sample
from oracle.model.dtypes import DTYPES, float_format, is_float
from oracle.model.error_size import ErrorSize
from oracle.model.problem import WrongOutput
from oracle.model.result import Accuracy

from .depth import depth_of
from .expected import Expected
from .noise.spread import Spread

# An error is slight up to this share of the values' size or, in a 16-bit op, so many roundings.
SLIGHT, SLIGHT_ROUNDINGS = 2.0**-7, 24
FLUSHED = 2.0**-126  # a smaller value may become zero, so no step counts as smaller


def accuracy(expected: Expected, name: str, got: np.ndarray) -> Accuracy:
    """A float output's error. Under the default rule that takes the noise model's runs."""
    tolerance, counts = expected.tolerances[name], expected.judged_mask(name)
    errors, sizes = _errors(expected, name, got)
    measured = Accuracy(
        got.dtype.name, int(counts.sum()), _rounded(_steps(errors, sizes, got.dtype))
    )
    if tolerance.rule != "envelope" or depth_of(expected.bounded).bars_noise:
        return measured
    if not isinstance(spread := expected.spreads(tolerance)[name], Spread):
        return measured
    sigmas = np.abs(spread.sigmas_off(got))
    usual = math.sqrt(np.square(sigmas).sum() / max(measured.elements, 1))
    most = _rounded(sigmas.max(initial=0))
    widening = _rounded(spread.leeway.widening)
    return replace(measured, rms_sigmas=_rounded(usual), most_sigmas=most, widening=widening)


def error_sizes(expected: Expected, result: Mapping[str, Sample]) -> dict[str, ErrorSize]:
    """The error of each float output that may be rounded. How a tie is broken is no error."""
    if isinstance(followed := expected.following(result), WrongOutput):
        return {}
    sizes = {}
    for name in (name for name in followed.bounded.outputs if name in result):
        got = result[name].period
        if is_float(got.dtype) and followed.tolerances[name].rule != "exact":
            true = np.asarray(followed.unrounded[name], np.float64)
            counts = followed.judged_mask(name) & (np.abs(true) <= float_format(got.dtype).largest)
            if counts.any() and (moves := followed.open_by_ties.get(name)) is not None:
                counts &= ~(moves > float_format(got.dtype).unit * np.abs(true[counts]).max())
            if counts.any():
                sizes[name] = _error_size(got[counts], true[counts])
    return sizes


@np.errstate(all="ignore")
def _error_size(got: np.ndarray, true: np.ndarray) -> ErrorSize:
    """Rare elements count for little, so that other roundings of the same case give the same."""
    format, errors = float_format(got.dtype), np.abs(got.astype(np.float64) - true)
    least = max(format.least, min(format.tiny, FLUSHED))

    def in_steps(sizes: np.ndarray) -> np.ndarray:
        step = np.maximum(np.ldexp(format.unit, np.frexp(sizes)[1]) * (sizes > 0), least)
        return np.sort(np.fmin(errors / step, 1 / format.unit))  # which is all of the value

    usual = in_steps(np.maximum(np.abs(true), np.sqrt(np.mean(true * true))))
    usual = usual[: len(usual) - len(usual) // 1000]
    relative = in_steps(np.abs(true))[-1 - len(true) // 100]
    return ErrorSize(float(np.sqrt(np.mean(usual * usual))), float(relative))


def severity(expected: Expected, name: str, got: np.ndarray, wrong: np.ndarray) -> str:
    """Say whether wrong elements are off by no more than a lower precision might make them."""
    if not is_float(got.dtype):
        return "plainly wrong"
    errors, sizes = _errors(expected, name, got)
    errors = np.where(wrong, errors, 0) if wrong.shape == errors.shape else errors
    with np.errstate(all="ignore"):
        worst = float(np.max(errors / sizes, initial=0, where=errors > 0))
    if not worst < 1:
        return "plainly wrong"
    unit = float_format(expected.graph.half or got.dtype).unit
    limit = max(SLIGHT, SLIGHT_ROUNDINGS * min(unit, float_format(DTYPES["bfloat16"]).unit))
    steps = _steps(errors, sizes, got.dtype)
    is_slight = worst <= limit or steps <= 1
    verdict = "a little imprecise" if is_slight else "plainly wrong"
    share = f"{_rounded(100 * worst):g}% of the values' size"
    return f"{verdict}: off by up to {share}, or {_rounded(steps):g} steps of {got.dtype}"


def _errors(expected: Expected, name: str, got: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each element's error, and its size: its true value, or the output's usual one if larger."""
    true, counts = np.asarray(expected.true[name], np.float64), expected.judged_mask(name)
    with np.errstate(all="ignore"):
        values, known = got.astype(np.float64), true[counts & np.isfinite(true)]
        usual = np.sqrt(np.mean(known * known)) if known.size else 0
        is_same = (values == true) | np.isnan(values) & np.isnan(true) | ~counts
        errors = np.nan_to_num(np.abs(values - true), nan=np.inf, posinf=np.inf)
        return np.where(is_same, 0, errors), np.fmax(np.nan_to_num(np.abs(true)), usual)


def _steps(errors: np.ndarray, sizes: np.ndarray, dtype: np.dtype) -> float:
    """The largest finite error, in steps between neighbouring values of that size."""
    format = float_format(dtype)
    steps = errors / np.maximum(
        np.ldexp(format.unit, np.frexp(sizes)[1]) * (sizes > 0), format.least
    )
    return float(np.max(steps, initial=0, where=np.isfinite(steps)))


def _rounded(figure: float) -> float:
    return float(f"{figure:.2g}")
