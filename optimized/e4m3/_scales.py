"""Group scales: how each rule chooses them, and where they are stored."""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from optimized._arguments import Shape

from ._tiles import store_tile

# Added to the bits of a group's largest magnitude, this carries into the exponent exactly when
# the rule takes the next power of two.
CARRY = {"floor": 0, "ceil": 0x7FFFFF, "even": 0x080000, "rceil": 0x1FFFFF, "float32": 0}

INFINITY_BITS = tl.constexpr(0x7F800000)
NAN_BITS = tl.constexpr(0x7FC00000)


@dataclass(frozen=True)
class ScaleLayout:
    """The scales of a rows x cols matrix: one for each `group` columns, plain or blocked."""

    rows: int
    cols: int
    group: int
    blocked: bool

    def __post_init__(self) -> None:
        if not isinstance(self.group, int) or self.group not in (32, 128):
            raise ValueError(f"group must be 32 or 128, not {self.group!r}")
        if self.cols % self.group:
            raise ValueError(f"the width, {self.cols}, must be a multiple of {self.group}")

    @property
    def shape(self) -> Shape:
        groups = self.cols // self.group
        if self.blocked:
            return -(-self.rows // 128), -(-groups // 4), 512
        return self.rows, groups

    @property
    def stored_rows(self) -> int:
        """Blocked scales are padded with zeros to whole blocks, which a kernel must write too."""
        return self.shape[0] * 128 if self.blocked else self.rows

    @property
    def narrowest_tile(self) -> int:
        return 4 * self.group if self.blocked else self.group

    def results(self, rule: str) -> dict[str, tuple[Shape, torch.dtype]]:
        if rule not in CARRY:
            raise ValueError(f"rule must be one of {', '.join(CARRY)}, not {rule!r}")
        return {
            "codes": ((self.rows, self.cols), torch.float8_e4m3fn),
            "scales": (self.shape, torch.float32 if rule == "float32" else torch.uint8),
        }


@triton.jit
def scale_offsets(
    strides: tl.tuple, row: tl.tensor, group: tl.tensor, BLOCKED: tl.constexpr
) -> tl.tensor:
    if BLOCKED:
        down = (row >> 7) * strides[0] + ((row & 31) * 16 + ((row >> 5) & 3) * 4) * strides[2]
        along = group // 4 * strides[1] + group % 4 * strides[2]
    else:
        down = row * strides[0]
        along = group * strides[1]
    return down[:, None] + along[None, :]


@triton.jit
def largest_magnitude_bits(groups: tl.tensor) -> tl.tensor:
    """Bit patterns order as magnitudes do, with NaN on top, where a float max would drop it."""
    return tl.max(groups.to(tl.int32, bitcast=True) & 0x7FFFFFFF, axis=2)


@triton.jit
def scale_byte(largest: tl.tensor, carry: tl.tensor) -> tl.tensor:
    """The E8M0 byte that brings a finite magnitude, given as bits, into E4M3's top binade."""
    return tl.maximum(((largest + carry) >> 23) - 8, 0)


@triton.jit
def power_of_two(biased_exponent: tl.tensor, valid: tl.tensor) -> tl.tensor:
    """2^(biased_exponent - 127) for exponents from 1 to 254, and NaN where not `valid`."""
    return tl.where(valid, biased_exponent << 23, NAN_BITS).to(tl.float32, bitcast=True)


@triton.jit
def _divide(x: tl.tensor, divisor: tl.tensor) -> tl.tensor:
    """x / divisor, rounded as IEEE division is, for one division a group.

    The signs are arranged so that -0 stays -0; Triton's unary minus is 0 - x, which loses it.
    """
    inverse = tl.div_rn(1.0, divisor)[:, :, None]
    estimate = x * inverse
    excess = tl.fma(estimate, divisor[:, :, None], x * -1.0)
    return tl.fma(excess, inverse * -1.0, estimate)


@triton.jit
def store_quantized(
    values: tl.tensor,
    codes: tl.tensor,
    code_strides: tl.tuple,
    scales: tl.tensor,
    scale_strides: tl.tuple,
    row: tl.tensor,
    left: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    carry: tl.tensor,
    GROUP: tl.constexpr,
    BLOCKED: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Quantise a tile that starts at column `left`, and store it to the rows `row`."""
    grouped = tl.reshape(values.to(tl.float32), (HEIGHT, WIDTH // GROUP, GROUP))
    largest = largest_magnitude_bits(grouped)
    finite = largest < INFINITY_BITS
    if scales.dtype.element_ty == tl.float32:
        scale = tl.div_rn(tl.maximum(largest.to(tl.float32, bitcast=True), 1e-10), 448.0)
        scale = tl.where(finite, scale, float("nan"))
        scaled = _divide(grouped, scale)
    else:
        byte = scale_byte(largest, carry)
        scaled = grouped * power_of_two(254 - byte, finite)[:, :, None]
        scale = tl.where(finite, byte, 255).to(tl.uint8)
    rounded = tl.reshape(scaled, (HEIGHT, WIDTH)).to(tl.float8e4nv)  # saturates at 448
    store_tile(codes, code_strides, row, left + tl.arange(0, WIDTH), rows, cols, rounded)

    group = left // GROUP + tl.arange(0, WIDTH // GROUP)
    groups = cols // GROUP
    inside = ((row >= 0) & (row < rows))[:, None] & (group < groups)[None, :]
    if BLOCKED:
        scale = tl.where(inside, scale, 0)
        stored_row = (row >= 0) & (row >> 7 <= (rows - 1) >> 7)
        inside = stored_row[:, None] & (group < (groups + 3) // 4 * 4)[None, :]
    tl.store(scales + scale_offsets(scale_strides, row, group, BLOCKED), scale, inside)
