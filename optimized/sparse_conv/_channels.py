"""Channel counts as kernel arguments, so that a few compiled kernels serve them all."""

import triton

VECTOR = 8  # elements in the widest load of 16-bit values
NARROWEST = 16  # that tl.dot takes


def in_units(channels: int) -> tuple[int, int]:
    """(count, unit). The unit is a constant, from which the compiler knows a row's alignment."""
    return (channels, 1) if channels % VECTOR else (channels // VECTOR, VECTOR)


def tile_width(channels: int, widest: int) -> int:
    """A power of two: the widest that leaves at most a quarter of the lanes idle, if any does."""
    width = min(max(triton.next_power_of_2(channels), NARROWEST), widest)
    while width > 64 and -channels % width * 3 > channels:
        width //= 2
    return width
