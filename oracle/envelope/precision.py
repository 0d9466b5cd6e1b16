"""How much rounding a right kernel may commit at one step."""

from dataclasses import dataclass

import numpy as np

from oracle.declare.tolerances import Tolerance
from oracle.graph import Node
from oracle.model.dtypes import DTYPES, Format, float_format

from .interval import Interval, choose, whole_range
from .rounding_samples import SPREADS

FLOAT32 = float_format(DTYPES["float32"])
ULP = 2  # an ulp is at most two unit roundoffs
DIVISION_ULPS = 2.5  # WGSL's bound; CUDA's fast division is within 2

# For TF32, matrix units drop the low bits of a float32 rather than round them.
_OPERANDS = {"tf32": (11, 2.0**-10), "float16": (11, 2.0**-11), "bfloat16": (8, 2.0**-8)}
# The intervals are float64 themselves, so a float64 step must cover their rounding too.
_FLOAT64_UNIT = 2.0**-51


@dataclass(frozen=True)
class Step:
    """A node, with all that decides its allowance. `half` is the op's 16-bit type, if any."""

    node: Node
    tolerance: Tolerance
    half: np.dtype | None
    cotangent_size: float

    @property
    def other_formulas(self) -> bool:
        """Whether the kernel may use another formula for the same function."""
        return not self.tolerance.as_written

    @property
    def in_half_backward(self) -> bool:
        """A 16-bit op may save forward values, and work its backward pass, in that type."""
        return self.node.phase != "forward" and self.half is not None and self.other_formulas

    @property
    def quotient(self) -> float:
        """A gradient's formula may divide where JAX's does not, as y / x is that of a product."""
        return (
            DIVISION_ULPS
            * ULP
            * self.fine
            * (self.node.phase == "backward" and self.other_formulas)
        )

    @property
    def saved_underflow(self) -> float:
        """What a backward product may lose if the kernel's saved factor is a subnormal.

        That factor need not be one that JAX's own formula reads, such as a softmax's output.
        """
        if self.node.phase != "backward" or not self.other_formulas:
            return 0.0
        lost = self.range.least if self.range.tiny > FLOAT32.tiny else self.range.tiny
        return 2 * lost * max(self.cotangent_size, 1) * self.tolerance.slack

    @property
    def formats(self) -> list[Format]:
        """The formats that this step's result may be held in."""
        dtypes = [self.node.dtype]
        dtypes += [DTYPES[self.tolerance.compute]] if self.tolerance.compute else []
        dtypes += [self.half] if self.half is not None and self.in_half_backward else []
        return [float_format(dtype) for dtype in dtypes]

    @property
    def range(self) -> Format:
        """The one among them that overflows and underflows first."""
        return min(self.formats, key=lambda format: format.largest)

    @property
    def fine(self) -> float:
        """The unit roundoff of functions' insides: float32's, or finer."""
        unit = _FLOAT64_UNIT if self.node.dtype == np.float64 else FLOAT32.unit
        return unit * self.tolerance.slack

    @property
    def unit(self) -> float:
        """The unit roundoff of the step's result."""
        return max(self.fine, max(format.unit for format in self.formats) * self.tolerance.slack)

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
        return self.unit if is_pooling and self.in_half_backward else self.fine

    @property
    def wide(self) -> np.dtype:
        """The type that sums and products are held in, by default."""
        return np.dtype(np.float64 if self.node.dtype == np.float64 else np.float32)

    @property
    def largest_sum(self) -> float:
        """Past this, a partial sum may overflow."""
        dtypes = [self.wide]
        dtypes += [DTYPES[self.tolerance.accumulate]] if self.tolerance.accumulate else []
        dtypes += [self.half] if self.half is not None and self.in_half_backward else []
        return min(float_format(dtype).largest for dtype in dtypes)

    @property
    def matmul_operands(self) -> tuple[int, float] | None:
        """The bits that the tolerance entry lets a matmul's operands keep, and their error."""
        name = self.tolerance.operands or self.tolerance.compute
        if name is None:
            return None
        bits, unit = _OPERANDS[name]
        return bits, unit * self.tolerance.slack

    def roundings(self, terms: np.ndarray | int) -> np.ndarray | int:
        """How many of a sum's roundings go the same way: at worst, all.

        A sample takes the usual square root, but never so few that its bounds miss the worst.
        """
        if self.tolerance.rule != "sampled":
            return terms
        return np.maximum(np.sqrt(terms), terms / SPREADS)

    def rounded(
        self, exact: Interval, relative: np.ndarray | float, absolute: np.ndarray | float = 0
    ) -> Interval:
        """An exact result with its allowance, and with what overflow and underflow make of it."""
        result = exact.widened(relative, absolute)
        return within(self.range, result)

    def wrapped(self, exact: Interval) -> Interval:
        """An integer result. One that may overflow could be anything."""
        anything = whole_range(self.node.dtype)
        return choose((exact.low < anything.low) | (exact.high > anything.high), anything, exact)


def within(format: Format, value: Interval) -> Interval:
    """Add what `format` does to values out of its range. A kernel that works wider keeps them."""
    low, high = value.low, value.high
    if not -format.largest <= value.least <= value.most <= format.largest:
        low = np.where(low < -format.largest, -np.inf, low)
        high = np.where(high > format.largest, np.inf, high)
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
