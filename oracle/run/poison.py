"""The bytes that fill memory which a kernel must neither rely on nor touch."""

import os

SANITIZED = "KERNEL_ORACLE_SANITIZED"  # set for a worker under compute-sanitizer
IS_SANITIZED = SANITIZED in os.environ

# NaN in most float types, then a huge finite number: a max drops NaN, and would hide the first.
POISONS = (0xFF, 0x7B)

GUARD = 0 if IS_SANITIZED else 8192  # elements on each side of an array
MOST_WATCHED = 64  # allocations in one call; watching one keeps its memory from being reused


def pattern(poison: int, width: int) -> int:
    """The signed integer whose `width` bytes are all `poison`."""
    return int.from_bytes(bytes([poison]) * width, "little", signed=True)
