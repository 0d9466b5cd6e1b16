"""Running a shader in one call, and a self-test that a write past an array shows in its band."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from oracle.model.memory import host_memory

from .arrays import BAND, USAGE, DeviceArray, download

_WRITES_PAST_THE_END = """
@group(0) @binding(0) var<storage, read_write> y: array<i32>;
@compute @workgroup_size(1) fn main() { y[arrayLength(&y)] = 1; }
"""


def dispatch_wgsl(
    source: str,
    bindings: Sequence[DeviceArray | np.ndarray | np.generic | None],
    workgroups: int | Sequence[int],
    *,
    entry_point: str | None = None,
    constants: Mapping[str, float] | None = None,
) -> None:
    """Run a WGSL compute shader, from a `wgpu` subject. Its pipeline is compiled once.

    bindings: those of group 0, by number: the subject's arrays, NumPy values such as sizes, which
        are copied to the device, or None for a number that the entry point does not use.
    workgroups: how many, in up to three dimensions.
    entry_point: its name, if the source has several.
    constants: values for its `override` declarations.
    """
    device = next((x.device for x in bindings if isinstance(x, DeviceArray)), None)
    if device is None:
        raise TypeError("dispatch_wgsl needs one of a wgpu subject's arrays among its bindings")
    pipeline = _pipeline(device, source, entry_point, tuple((constants or {}).items()))
    entries = [
        {"binding": number, "resource": _resource(device, value)}
        for number, value in enumerate(bindings)
        if value is not None
    ]
    group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
    encoder = device.create_command_encoder()
    compute = encoder.begin_compute_pass()
    compute.set_pipeline(pipeline)
    compute.set_bind_group(0, group)
    compute.dispatch_workgroups(*np.atleast_1d(workgroups).tolist())
    compute.end()
    device.queue.submit([encoder.finish()])


def find_flaw(device: Any) -> str | None:
    """Why shaders cannot be judged on this intercepted device, if they cannot."""
    memory = host_memory(1 + BAND // 4, 4, sparse=False)
    memory[:] = 0
    array = DeviceArray(device, memory[:1])
    dispatch_wgsl(_WRITES_PAST_THE_END, [array], 1)
    download([array])
    return None if memory.nonzero()[0].tolist() == [1] else "a write out of bounds does not show"


@cache
def _pipeline(
    device: Any, source: str, entry_point: str | None, constants: tuple[tuple[str, float], ...]
) -> Any:
    module = device.create_shader_module(code=source)
    stage = {"module": module, "entry_point": entry_point, "constants": dict(constants)}
    return device.create_compute_pipeline(layout="auto", compute=stage)


def _resource(device: Any, value: object) -> dict[str, Any]:
    if isinstance(value, DeviceArray):
        return value.binding
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"a binding needs a dtype, as in np.uint32(...); {value!r} has none")
    data = value.tobytes() or bytes(16)
    return {"buffer": device.create_buffer_with_data(data=data, usage=USAGE)}
