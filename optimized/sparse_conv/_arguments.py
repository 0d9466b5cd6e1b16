"""The small arguments: windows and grids from a caller, and tables of numbers for a kernel."""

import operator
from collections.abc import Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor

INDICES = (torch.int32, torch.int64)

Triple = tuple[int, int, int]
PerAxis = int | Sequence[int]


def per_axis(name: str, given: PerAxis, least: int) -> Triple:
    """One integer stands for all three axes."""
    try:
        listed = given.tolist() if hasattr(given, "tolist") else given
        a, b, c = map(operator.index, listed if isinstance(listed, Sequence) else [listed] * 3)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be an integer, or three of them, not {given!r}") from None
    if min(a, b, c) < least:
        raise ValueError(f"{name} must be at least {least} on every axis, not {(a, b, c)}")
    return a, b, c


def upload(numbers: ArrayLike, device: torch.device, dtype: torch.dtype = torch.int32) -> Tensor:
    """`torch.tensor(numbers, device=...)` would wait for the device."""
    return torch.tensor(numbers, dtype=dtype).to(device, non_blocking=True)
