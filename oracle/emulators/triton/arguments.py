"""A launch's arguments, as the values of its IR's parameters."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from oracle.model.dtypes import is_float

from .ir import Value
from .ops.descriptors import PADS_WITH_NAN, ROUNDS_TO_TF32
from .values import Owner, Pointers
from .watch import extent_of


class Arguments:
    """`signature` has Triton's name for each argument's type, by the parameter's name."""

    def __init__(
        self, signature: dict[str, Any], given: Sequence[Any], parameters: Sequence[Value]
    ) -> None:
        self.tensors: list[Owner] = []
        self._copies: dict[int, tuple[Any, Any]] = {}  # storages on a device, and on the host
        named = zip(signature.items(), given, strict=False)
        flat = [(name, x) for (name, type), own in named for x in _flattened(type, own)]
        self.values = [self._value(*own, x) for own, x in zip(flat, parameters, strict=True)]

    def copy_back(self) -> None:
        for storage, on_host in self._copies.values():
            storage.copy_(on_host)

    def _value(self, name: str, given: Any, parameter: Value) -> Any:
        dtype = parameter.type.dtype
        if not parameter.type.is_pointer:
            return np.array([given], float if is_float(dtype) else None).astype(dtype)
        if not parameter.type.shape:
            return self._pointer(name, given, dtype.itemsize)
        options = PADS_WITH_NAN * (given.padding == "nan")
        options += ROUNDS_TO_TF32 * getattr(given, "round_f32_to_tf32", False)
        numbers = (np.array([own]) for own in (given.shape, given.strides, options))
        return self._pointer(name, given.base, dtype.itemsize), *numbers

    def _pointer(self, name: str, given: Any, width: int) -> Pointers:
        tensor = given if isinstance(given, torch.Tensor) else getattr(given, "base", None)
        if not isinstance(tensor, torch.Tensor):  # an address, and nothing more
            address = given.data_ptr() if hasattr(given, "data_ptr") else given or 0
            return Pointers.to(np.array([address]), width)
        with torch._C.DisableTorchFunction():
            tensor = tensor if tensor.is_cpu else self._on_host(tensor)
            self.tensors.append(owner := Owner(extent_of(tensor), name))
            return Pointers.to(np.array([tensor.data_ptr()]), width, (owner,))

    def _on_host(self, tensor: torch.Tensor) -> torch.Tensor:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._copies:
            self._copies[storage.data_ptr()] = storage, storage.cpu()
        on_host, copy = self._copies[storage.data_ptr()][1], tensor.new_empty(0, device="cpu")
        return copy.set_(on_host, tensor.storage_offset(), tensor.shape, tensor.stride())


def _flattened(type: Any, given: Any) -> Iterator[Any]:
    if isinstance(type, tuple):
        for own in zip(type, given, strict=True):
            yield from _flattened(*own)
    elif type.startswith("tensordesc"):
        yield from (given, *given.shape, *given.strides)
    elif type != "constexpr":
        yield given
