"""How near a passing result came to the edge of what is allowed."""

from collections.abc import Mapping

import numpy as np

from oracle.dtypes import float_format, is_float
from oracle.envelope.interval import Interval
from oracle.run.messages import Sample

from .expected import Expected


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
        shares.append(np.max(share, initial=0, where=expected.counts(name) & np.isfinite(share)))
    return min(1.0, float(max(shares)))
