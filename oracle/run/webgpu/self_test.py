"""A shader that writes past its array, which the guard band must show before any other is run."""

from typing import Any

from ..frameworks.base import host_memory
from .arrays import BAND, DeviceArray, download
from .dispatch import dispatch_wgsl

_SOURCE = """
@group(0) @binding(0) var<storage, read_write> y: array<i32>;
@compute @workgroup_size(1) fn main() { y[arrayLength(&y)] = 1; }
"""


def find_flaw(device: Any) -> str | None:
    """Why shaders cannot be judged on this watched device, if they cannot."""
    memory = host_memory(1 + BAND // 4, 4, sparse=False)
    memory[:] = 0
    array = DeviceArray(device, memory[:1])
    dispatch_wgsl(_SOURCE, [array], 1)
    download([array])
    return None if memory.nonzero()[0].tolist() == [1] else "a write out of bounds does not show"
