"""Comparing two results that should have the same bits."""

from collections.abc import Iterator, Mapping

import numpy as np

from oracle.dtypes import as_bits, is_float
from oracle.run.messages import Sample


def differences(
    ours: Mapping[str, Sample], theirs: Mapping[str, Sample], whose: str
) -> Iterator[tuple[str, str]]:
    """Each output that both have and that differs, and how."""
    for name in (name for name in ours if name in theirs):
        here, there = ours[name].period, theirs[name].period
        if (differs := _differs(here, there)).any():
            at = tuple(int(i) for i in np.argwhere(differs)[0])
            message = (
                f"{differs.sum()} of {differs.size} elements of {name} differ from those of "
                f"{whose}; first at {list(at)}\n  got {here[at]}   and there {there[at]}"
            )
            yield name, message


def _differs(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Any NaN stands for any other, and int64 for int32."""
    if not is_float(ours.dtype):
        return np.asarray(ours != theirs)
    with np.errstate(invalid="ignore"):
        return np.asarray((as_bits(ours) != as_bits(theirs)) & ~(np.isnan(ours) & np.isnan(theirs)))
