"""False promises of alignment.

`tl.multiple_of` lets the compiler use vector loads, which fault on a GPU if the promise is false.
The interpreter loads one element at a time, so it would never notice.
"""

from typing import Any

import numpy as np
import triton.language as tl

from ..messages import Stop

VECTOR_BYTES = 16

_broken: tuple[int, bool] | None = None  # a false promise in this launch, and if it was in bytes


def forget() -> None:
    global _broken
    _broken = None


def multiple_of(x: Any, values: Any, **ignored: Any) -> Any:
    """The promise is about the first of each run of consecutive values."""
    global _broken
    multiple = int(values[-1] if isinstance(values, list | tuple | tl.tuple) else values)
    if isinstance(x, tl.tensor) and multiple > 1:
        is_address = x.dtype.is_ptr()
        step = _width(x.handle) if is_address else 1
        if (x.handle.data[_run_starts(x.handle.data, step)] % multiple).any():
            _broken = multiple, is_address
    return x


def check_access(addresses: Any, mask: Any) -> None:
    if _broken is None or addresses.data.shape[-1:] in ((), (1,)):
        return
    (multiple, in_bytes), width = _broken, _width(addresses)
    vector = min(VECTOR_BYTES, multiple if in_bytes else multiple * width)
    starts = _run_starts(addresses.data, width)
    live = np.broadcast_to(mask.data, starts.shape)
    leads_a_run = starts[..., :-1] & ~starts[..., 1:] & live[..., :-1] & live[..., 1:]
    if (addresses.data[..., :-1][leads_a_run] % vector).any():
        raise Stop(
            "crash",
            f"misaligned address: tl.multiple_of promised a multiple of {multiple}, which is "
            f"false here, so a GPU's {vector}-byte access would fault",
        )


def _run_starts(values: np.ndarray, step: int) -> np.ndarray:
    starts = np.ones(values.shape, bool)
    if values.ndim:
        starts[..., 1:] = values[..., 1:] != values[..., :-1] + step
    return starts


def _width(addresses: Any) -> int:
    return max(addresses.get_element_ty().primitive_bitwidth // 8, 1)
