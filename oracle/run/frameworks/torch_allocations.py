"""Guard bands around the tensors that a torch subject allocates, and poison in the empty ones."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ..extents import extent_of, label
from ..messages import Stop
from ..poison import GUARD, MOST_WATCHED

_FILLS = ("empty", "zeros", "ones", "full")
_ALLOCATORS: list[tuple[Any, str]] = [
    (torch, name) for fill in _FILLS for name in (fill, f"{fill}_like")
]
_ALLOCATORS += [(Tensor, f"new_{fill}") for fill in _FILLS] + [(torch, "empty_strided")]
_REPLACED = [*_ALLOCATORS, (Tensor, "resize_"), (Tensor, "resize_as_")]


class Allocations:
    def __init__(self, device: torch.device, stands_in: bool) -> None:
        """With `stands_in`, what is asked for on "cuda" is made on this device instead."""
        self._device, self._stands_in, self._poison = device, stands_in, 0
        self._bands: list[Tensor] = []
        self._originals = [getattr(owner, name) for owner, name in _REPLACED]
        self._full = torch.full
        # Made once, so that torch.compile sees the same functions at every call.
        self._wrappers = [
            _moving(original) if "resize" in name else self._wrap(original, "empty" not in name)
            for original, (_, name) in zip(self._originals, _REPLACED, strict=True)
        ]

    @contextmanager
    def watched(self, poison: int) -> Iterator[None]:
        self._poison = poison
        _put(self._wrappers)
        try:
            yield
        finally:
            _put(self._originals)
            bands, self._bands = self._bands, []
        if bands and (torch.cat(bands) != poison).any():
            raise Stop("out_of_bounds", "it wrote outside a tensor that it allocated")

    def _wrap(self, allocate: Callable[..., Tensor], keeps_values: bool) -> Callable[..., Tensor]:
        def wrapper(*args: Any, **kwargs: Any) -> Tensor:
            if self._stands_in and str(kwargs.get("device")).startswith("cuda"):
                kwargs["device"] = self._device
            tensor = allocate(*args, **kwargs)
            if torch.compiler.is_compiling() or "out" in kwargs or not self._is_plain(tensor):
                return tensor
            size, band = tensor.nbytes, GUARD * tensor.element_size()
            memory = self._full(
                [size + 2 * band], self._poison, dtype=torch.uint8, device=self._device
            )
            if len(self._bands) < 2 * MOST_WATCHED:
                self._bands += [memory[:band], memory[band + size :]]
            with torch.no_grad():
                values = tensor.detach()
                tensor.set_(memory.untyped_storage(), GUARD, tensor.shape, tensor.stride())
                label(tensor)
                return tensor.copy_(values) if keeps_values else tensor

        return wrapper

    def _is_plain(self, tensor: Tensor) -> bool:
        """Whether it is an ordinary tensor that fills its own storage."""
        ordinary = type(tensor) is Tensor and tensor.layout == torch.strided
        if (
            not ordinary
            or tensor.device != self._device
            or torch._C._are_functorch_transforms_active()
        ):
            return False
        return 0 < tensor.nbytes == tensor.untyped_storage().nbytes()


def _moving(resize: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A tensor that grows must leave its storage, or it would grow into a band."""

    def wrapper(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not torch.compiler.is_compiling() and tensor.numel():
            wanted = resize(tensor.new_empty(0, device="meta"), *args, **kwargs).nbytes
            if tensor.data_ptr() + wanted > extent_of(tensor).stop and tensor.storage_offset():
                own = tensor.clone()
                tensor.set_(own.untyped_storage(), 0, own.shape, own.stride())
        return resize(tensor, *args, **kwargs)

    return wrapper


def _put(functions: list[Callable[..., Tensor]]) -> None:
    for (owner, name), function in zip(_REPLACED, functions, strict=True):
        setattr(owner, name, function)
