"""Telling an error that comes of rounding from a fault in the logic, by its size and its kind."""

from dataclasses import dataclass, replace

import numpy as np

from oracle.declare.inputs import Array
from oracle.dtypes import is_float
from oracle.generate.case import Case
from oracle.trial import Attempt

from .errors import judged_outputs
from .lab import Lab

RUNS = 5  # on inputs that are moved a little
FEW_ELEMENTS = 128  # an output with fewer gets three times the runs
MOST_MOVED = 0.25  # of each value. It takes several 16-bit steps to change how a long sum rounds.


@dataclass(frozen=True)
class Error:
    """What the wrong elements of an output are off by.

    size: its root mean square, relative to their true values, or to the usual one if that is more.
    steadiness: when the inputs move a little, how much of it stays, over how much changes.
        Rounding to nearest gives less than 1, and a term that is missing or extra gives several.
    leaning: how far each element keeps to one side of its true value as the inputs move. Rounding
        to nearest gives about 0, and a factor that is off gives 1, however little it is off.
    """

    size: float
    steadiness: float
    leaning: float


def measure_error(lab: Lab, attempt: Attempt, name: str) -> Error | None:
    """None if it cannot be measured."""
    if not (outputs := judged_outputs([attempt], name)) or not outputs[0].wrong.any():
        return None
    first, errors = outputs[0], []
    rng = np.random.default_rng(0)
    for _ in range(RUNS if first.got.size >= FEW_ELEMENTS else 3 * RUNS):
        other = lab.trial.attempt(_moved(lab, attempt.case, rng), decoy=False)
        moved = judged_outputs([other], name) if name in other.result else []
        if not moved or moved[0].got.shape != first.got.shape:
            return None
        errors.append(moved[0].got - moved[0].true)
    scale = np.maximum(np.abs(first.true), _rms(first.true[np.isfinite(first.true)]))[first.wrong]
    relative = np.array(errors)[:, first.wrong] / scale
    return Error(
        size=_rms((first.got - first.true)[first.wrong] / scale),
        steadiness=_rms(relative.mean(0)) / _rms(relative.std(0, ddof=1)),
        leaning=_leaning(np.nan_to_num(np.sign(errors))),
    )


def _leaning(signs: np.ndarray) -> float:
    """Among pairs of runs in which one element errs: the share that agree, less the rest."""
    counts = np.abs(signs).sum(0)
    agreeing, pairs = (signs.sum(0) ** 2 - counts).sum(), (counts * (counts - 1)).sum()
    return float(agreeing / pairs) if pairs else 1.0


def _moved(lab: Lab, case: Case, rng: np.random.Generator) -> Case:
    """Each float moves toward zero, and stays in its declared range."""

    def moved(x: np.ndarray, spec: object = None) -> np.ndarray:
        if not is_float(x.dtype):
            return x
        values = x.astype(float) * (1 - MOST_MOVED * rng.random(x.shape))
        if isinstance(spec, Array) and spec.range:
            low, high = spec.at({**case.dims, **case.scalars}).range
            values = np.where((low <= values) & (values <= high), values, x.astype(float))
        return np.asarray(values).astype(x.dtype)

    specs = lab.trial.check.op.arrays
    return replace(
        case,
        arrays={name: moved(x, specs.get(name)) for name, x in case.arrays.items()},
        cotangents={name: moved(x) for name, x in case.cotangents.items()},
    )


def _rms(values: np.ndarray) -> np.float64:
    return np.sqrt(np.mean(np.square(values)))
