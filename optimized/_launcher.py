"""Launching a Triton kernel without Triton's own lookup, which can outlast the kernel."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from triton import knobs
from triton.runtime import JITFunction, driver

ALIGNMENT = 16  # bytes. Triton compiles one kernel for pointers that have it, and one for others.


class Launcher:
    """Decorates a kernel that takes tensors, then integers in `do_not_specialize`, then constants.

    It runs on the first tensor's device. The caller has checked that all are on that one.
    """

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._compiled: dict[Hashable, tuple[Any, list[Any]]] = {}

    def __call__(
        self, programs: int, tensors: Sequence[Tensor], numbers: Sequence[int], **constants: Any
    ) -> None:
        device, addresses = tensors[0].get_device(), [x.data_ptr() for x in tensors]
        key = (
            device,
            *[x.dtype for x in tensors],
            *[address % ALIGNMENT for address in addresses],
            *[number >> 31 for number in numbers],
            *constants.items(),
        )
        if (known := self._compiled.get(key)) and device == torch.cuda.current_device():
            compiled, fixed = known
            stream = driver.active.get_current_stream(device)
            compiled[programs, 1, 1](*addresses, *numbers, *fixed, stream=stream)
            return
        with torch.cuda.device(device):
            compiled = self._kernel[(programs,)](*tensors, *numbers, **constants)
        if isinstance(self._kernel, JITFunction):  # and not in Triton's interpreter
            rest = self._kernel.params[len(tensors) :]
            assert all(number.do_not_specialize for number in rest[: len(numbers)])
            if device >= 0 and not knobs.runtime.interpret:
                self._compiled[key] = compiled, [constants[p.name] for p in rest[len(numbers) :]]
