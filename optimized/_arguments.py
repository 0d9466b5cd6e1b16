"""Argument checks that read tensors' metadata alone, so that none waits on the device."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations, product
from types import SimpleNamespace

import numpy as np
import torch
import triton
from torch import Tensor

FLOATS = (torch.bfloat16, torch.float16, torch.float32)

Shape = tuple[int, ...]


def require(
    name: str, tensor: Tensor, shape: Sequence[int | None], dtypes: Collection[torch.dtype] = ()
) -> None:
    """Raise unless `tensor` has this shape (None is any size) and one of `dtypes`, if given."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, not {type(tensor).__name__}")
    if dtypes and tensor.dtype not in dtypes:
        raise TypeError(f"{name} must be {' or '.join(map(str, dtypes))}, not {tensor.dtype}")
    if tensor.shape == shape:
        return
    if tensor.ndim != len(shape) or any(
        wanted not in (None, size) for wanted, size in zip(shape, tensor.shape, strict=True)
    ):
        expected = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(f"{name} must have shape [{expected}], not {list(tensor.shape)}")


def outputs(
    inputs: Mapping[str, Tensor],
    wanted: Mapping[str, tuple[Shape, torch.dtype]],
    out: Tensor | Sequence[Tensor] | None,
) -> Sequence[Tensor]:
    """The tensors that a kernel writes: new ones, or the caller's once they prove to fit."""
    device = common_device(inputs)
    if out is None:
        return [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in wanted.values()]

    buffers = out if isinstance(out, Sequence) else [out]
    if len(buffers) != len(wanted):
        raise ValueError(f"out must be ({', '.join(wanted)}), not {len(buffers)} of them")
    names = ["out"] if len(wanted) == 1 else [f"out's {name}" for name in wanted]
    given = dict(zip(names, buffers, strict=True))
    for (name, buffer), (shape, dtype) in zip(given.items(), wanted.values(), strict=True):
        require(name, buffer, shape, [dtype])
        if overlaps_itself(buffer):
            raise ValueError(f"{name} overlaps itself: its strides are {buffer.stride()}")
    tensors = {**inputs, **given}
    common_device(tensors)
    spans = {name: _span(tensor) for name, tensor in tensors.items()}
    for a, b in (*product(given, inputs), *combinations(given, 2)):
        near = spans[a].start < spans[b].stop and spans[b].start < spans[a].stop
        # Column blocks of one buffer interleave without touching, so nearness settles nothing.
        if near and np.shares_memory(_addresses(tensors[a]), _addresses(tensors[b])):
            raise ValueError(f"{a} overlaps {b} in memory")
    torch.autograd.graph.increment_version(buffers)  # in case a backward pass has saved one
    return buffers


def common_device(tensors: Mapping[str, Tensor]) -> torch.device:
    (first, tensor), *others = tensors.items()
    device = tensor.device
    for name, other in others:
        if other.device != device:
            raise ValueError(f"{name} is on {other.device}, but {first} is on {device}")
    if device.type != "cuda" and not (device.type == "cpu" and triton.knobs.runtime.interpret):
        raise ValueError(f"{first} is on {device}, but this kernel needs a CUDA device")
    return device


def _span(tensor: Tensor) -> range:
    """The addresses from a tensor's first byte to its last."""
    start = tensor.data_ptr()
    if tensor.is_contiguous():
        return range(start, start + tensor.nbytes)
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return range(start, start + (last + 1) * tensor.element_size())


def overlaps_itself(tensor: Tensor) -> bool:
    if tensor.is_contiguous():
        return False
    reach = 0
    for step, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and step <= reach:
            return True
        reach += (size - 1) * step
    return False


def _addresses(tensor: Tensor) -> np.ndarray:
    """An array at the tensor's addresses, for NumPy's overlap solver. It must never be read."""
    width = tensor.element_size()
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), True),
        "typestr": f"|V{width}",
        "shape": tuple(tensor.shape),
        "strides": tuple(step * width for step in tensor.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
