"""How large a right kernel's error is, as `oracle tighten` records it and bisection follows it."""

from collections.abc import Mapping
from typing import NamedTuple

ONE_ROUNDING = 0.5  # steps: the error of a result that is correctly rounded


class ErrorSize(NamedTuple):
    """One output's error on one case, in steps between neighbouring values of its dtype."""

    usual: float  # the root mean square, where a small element counts as one of the usual size
    relative: float  # the 99th percentile, with each element's own true value as its size


class Measured(NamedTuple):
    """What a recorded error belongs to, within one subject."""

    device: str  # its kind, such as "sm90"
    dtype: str  # of the first float input
    output: str
    family: str  # of values


Limits = Mapping[Measured, ErrorSize]
MEASURES = "usual error", "error relative to each element"  # the fields of `ErrorSize`, in words
