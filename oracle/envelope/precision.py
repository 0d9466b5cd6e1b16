"""How much rounding a right kernel may commit at one step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from oracle.declare.tolerances import Tolerance
from oracle.graph import Node
from oracle.model.dtypes import DTYPES, Format, float_format

from .interval import Interval, choose, once, whole_range
from .rounding_samples import SPREADS

FLOAT32 = float_format(DTYPES["float32"])
ULP = 2  # an ulp is at most two unit roundoffs
DIVISION_ULPS = 2.5  # WGSL's bound; CUDA's fast division is within 2

# The intervals are float64 themselves, so a float64 step must cover their rounding too.
_FLOAT64_UNIT = 2.0**-51


@dataclass(frozen=True)
class Step:
    """A node, with all that decides how much it may round."""

    node: Node
    tolerance: Tolerance
    half: np.dtype | None  # the op's 16-bit type
    cotangent_size: float  # the largest magnitude among the cotangents
    allowances: Mapping[str, Sequence[int]]  # the node's, less those that are not in force

    def allows(self, allowance: str) -> bool:
        return allowance in self.allowances

    @property
    def half_format(self) -> Format:
        return float_format(self.half)

    @property
    def half_unit(self) -> float:
        return self.half_format.unit * self.tolerance.slack

    @property
    def division(self) -> float:
        """The relative error of a fast division."""
        return DIVISION_ULPS * ULP * self.fine

    @once
    def formats(self) -> list[Format]:
        """The formats that this step's result may be held in."""
        return self._formats(self.node.dtype, self.tolerance.compute)

    @property
    def range(self) -> Format:
        """Of the result's formats, the one that overflows and underflows first."""
        return min(self.formats, key=lambda format: format.largest)

    @once
    def fine(self) -> float:
        """The unit roundoff of the arithmetic inside a step: float32's, or float64's."""
        unit = _FLOAT64_UNIT if self.node.dtype == np.float64 else FLOAT32.unit
        return unit * self.tolerance.slack

    @once
    def unit(self) -> float:
        """The unit roundoff of the step's result."""
        coarsest = max(format.unit for format in self.formats) * self.tolerance.slack
        return max(self.fine, coarsest) * self._directed

    @property
    def _directed(self) -> int:
        """2 if it may round either way. Sampled bounds reach six roundings, so they allow it."""
        return 2 if self.allows("wgsl_rounding") and self.tolerance.rule != "sampled" else 1

    @property
    def storage(self) -> float:
        """The rounding of a result that is worked out finely, then held in a coarser format."""
        return self.unit if self.unit > self.fine else 0.0

    @property
    def accumulator(self) -> float:
        """The unit roundoff of a running sum, unless the reference's own type is coarser."""
        if self.tolerance.accumulate:
            return float_format(DTYPES[self.tolerance.accumulate]).unit * self.tolerance.slack
        # The few gradients that overlapping windows send to an element are added where it lies.
        is_pooling = "window_dimensions" in self.node.params
        return (
            self.unit if is_pooling and self.allows("half_backward") else self.fine * self._directed
        )

    @property
    def wide(self) -> np.dtype:
        """The type that sums and products are held in, by default."""
        return np.dtype(np.float64 if self.node.dtype == np.float64 else np.float32)

    @property
    def largest_sum(self) -> float:
        """The size past which a partial sum may overflow."""
        return min(x.largest for x in self._formats(self.wide, self.tolerance.accumulate))

    def roundings(self, terms: np.ndarray | int) -> np.ndarray | int:
        """How many of a sum's roundings go the same way: at worst, all.

        `rule: sampled` takes the usual square root, but never so few that it misses the worst.
        """
        if self.tolerance.rule != "sampled":
            return terms
        return np.maximum(np.sqrt(terms), terms / SPREADS)

    def rounded(
        self, exact: Interval, relative: np.ndarray | float, absolute: np.ndarray | float = 0
    ) -> Interval:
        """Widen an exact result by these errors, and by what overflow and underflow make of it."""
        return within(self.range, exact.widened(relative, absolute))

    def wrapped(self, exact: Interval) -> Interval:
        """Widen an integer result to its whole type wherever it may overflow."""
        anything = whole_range(self.node.dtype)
        return choose((exact.low < anything.low) | (exact.high > anything.high), anything, exact)

    def _formats(self, own: np.dtype, from_tolerance: str | None) -> list[Format]:
        formats = [float_format(own)]
        if from_tolerance:
            formats.append(float_format(DTYPES[from_tolerance]))
        return [*formats, self.half_format] if self.allows("half_backward") else formats


def within(format: Format, value: Interval) -> Interval:
    """Add what `format` does to values out of its range. A kernel that works wider keeps them."""
    if format.saturates and value.nan.any():
        value = choose(value.nan, Interval(-format.largest, format.largest), value)
    low, high = value.low, value.high
    if not -format.largest <= value.least <= value.most <= format.largest:
        low = np.where(low < -format.largest, -np.inf, low)
        high = np.where(high > format.largest, np.inf, high)
        if format.saturates:
            low, high = np.minimum(low, format.largest), np.maximum(high, -format.largest)
    elif value.least >= format.tiny or min(np.abs(low).min(), np.abs(high).min()) >= format.tiny:
        return value
    small_low = (np.abs(low) < format.tiny) & (low != 0)
    small_high = (np.abs(high) < format.tiny) & (high != 0)
    if small_low.any() or small_high.any():
        if format.tiny > FLOAT32.tiny:  # rounded to the format's subnormals
            low = np.where(small_low, np.floor(low / format.least) * format.least, low)
            high = np.where(small_high, np.ceil(high / format.least) * format.least, high)
        else:  # or, this far down, flushed to zero
            low = np.where(small_low, np.where(low > 0, 0.0, -format.tiny), low)
            high = np.where(small_high, np.where(high < 0, -0.0, format.tiny), high)
    return value if low is value.low and high is value.high else Interval(low, high, value.nan)
