"""Guard bands around the tensors that a torch subject allocates, and poison in the empty ones.

Each tensor's storage covers only the memory between its bands, so the subject finds its offset
and its size as they would be without them.

The allocators are replaced as attributes, in torch and in each module that imports one by name.
torch's own hooks serve worse (measured with torch 2.13). Neither mode is active in a custom op or a
new thread, nor a `TorchFunctionMode` in a backward pass. Under a `TorchDispatchMode`, torch.compile
runs eager code. They slow a small `a + b` 2 to 5 times.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from oracle.emulators.cuda.tensors import forwards
from oracle.errors import describe
from oracle.model.memory import GUARD, MOST_WATCHED
from oracle.model.problem import Kind, Stop

from . import ImportedNames

_FILLS = ("empty", "zeros", "ones", "full")
_ALLOCATORS: list[tuple[Any, str]] = [
    (torch, name) for fill in _FILLS for name in (fill, f"{fill}_like")
]
_ALLOCATORS += [(Tensor, f"new_{fill}") for fill in _FILLS] + [(torch, "empty_strided")]
_MEMORY = "kernel_oracle_memory"  # on a storage: the allocation that holds it and its bands


class Allocations:
    """Guards the tensors that are allocated on one device while it is `watched`."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._poison, self._full = device, 0, torch.full
        self._bands: list[Tensor] = []
        # Made once, so that torch.compile sees the same functions at every call.
        self._wrappers = {
            (owner, name): self._guarding(getattr(owner, name), "empty" not in name)
            for owner, name in _ALLOCATORS
        }
        for name in "resize_", "resize_as_":
            self._wrappers[Tensor, name] = _moving(getattr(Tensor, name))
        self._wrappers[UntypedStorage, "resize_"] = _keeping(UntypedStorage.resize_)
        if device.type == "cuda":
            self._wrappers[Tensor, "record_stream"] = _recording(Tensor.record_stream)
            self._filling_stream = torch.cuda.Stream(device, priority=-1)
            # Taken now, since the guard on streams replaces it to delay those of the subject.
            self._set_stream = torch.cuda.set_stream
        self._originals = {(owner, name): getattr(owner, name) for owner, name in self._wrappers}
        self._imported = ImportedNames({x: self._wrappers[at] for at, x in self._originals.items()})

    @contextmanager
    def watched(self, poison: int) -> Iterator[None]:
        self._poison = poison
        _put(self._wrappers)
        try:
            with self._imported.replaced():
                yield
        except RuntimeError as error:
            if "storage that is not resizable" not in str(error):
                raise
            why = "a storage between guard bands cannot grow through `out=`; give it its size first"
            raise Stop(Kind.UNSUPPORTED, f"{why}: {describe(error)}") from None
        finally:
            _put(self._originals)
            bands, self._bands = self._bands, []
        if bands and (torch.cat(bands) != poison).any():
            raise Stop(Kind.OUT_OF_BOUNDS, "it wrote outside a tensor that it allocated")

    def _guarding(self, allocate: Callable[..., Tensor], keeps_values: bool) -> Callable[..., Any]:
        @forwards
        def wrapper(*args: Any, **kwargs: Any) -> Tensor:
            tensor = allocate(*args, **kwargs)
            if not torch.compiler.is_compiling() and "out" not in kwargs and self._is_plain(tensor):
                self._move_between_bands(tensor, keeps_values)
            return tensor

        return wrapper

    def _move_between_bands(self, tensor: Tensor, keeps_values: bool) -> None:
        size, band = tensor.nbytes, GUARD * tensor.element_size()
        memory = self._poisoned(size + 2 * band)
        if len(self._bands) < 2 * MOST_WATCHED:
            self._bands += [memory[:band], memory[band + size :]]
        inner = memory.untyped_storage()[band : band + size]
        with torch.no_grad():
            values = tensor.detach()
            tensor.set_(inner, 0, tensor.shape, tensor.stride())
            if keeps_values:
                tensor.copy_(values)
        setattr(tensor.untyped_storage(), _MEMORY, memory)

    def _poisoned(self, size: int) -> Tensor:
        """New memory, whose fill is complete before any stream of the subject's can touch it.

        On CUDA it is made on a stream of its own. Waiting for the subject's stream instead would
        finish the subject's earlier work too, and hide a `wait_stream` that it has left out.
        """
        options: dict[str, Any] = {"dtype": torch.uint8, "device": self._device}
        if self._device.type != "cuda":
            return self._full([size], self._poison, **options)
        current = torch.cuda.current_stream(self._device)
        with torch.cuda.device(self._device):  # setting a stream selects its device too
            self._set_stream(self._filling_stream)
            try:
                memory = self._full([size], self._poison, **options)
            finally:
                self._set_stream(current)
        self._filling_stream.synchronize()
        memory.record_stream(current)
        return memory

    def _is_plain(self, tensor: Tensor) -> bool:
        """Whether it is an ordinary tensor that fills an unguarded storage, outside a graph."""
        ordinary = type(tensor) is Tensor and tensor.layout == torch.strided
        if (
            not ordinary
            or tensor.device != self._device
            or torch._C._are_functorch_transforms_active()
            or (self._device.type == "cuda" and torch.cuda.is_current_stream_capturing())
        ):
            return False
        storage = tensor.untyped_storage()  # a torch function mode makes a method's call twice
        return 0 < tensor.nbytes == storage.nbytes() and not hasattr(storage, _MEMORY)


def _recording(record: Callable[[Tensor, Any], None]) -> Callable[..., None]:
    """Wrap `record_stream` to name the whole allocation, the only one that CUDA's pool knows."""

    def wrapper(tensor: Tensor, s: Any) -> None:
        if not torch.compiler.is_compiling():
            tensor = getattr(tensor.untyped_storage(), _MEMORY, tensor)
        record(tensor, s)

    return wrapper


def _moving(resize: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Wrap a resize to give a growing tensor a new storage: one between bands cannot grow."""

    def wrapper(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not torch.compiler.is_compiling() and hasattr(old := tensor.untyped_storage(), _MEMORY):
            offset = int(tensor.storage_offset())
            wanted = resize(tensor.new_empty(0, device="meta"), *args, **kwargs).nbytes
            if offset * tensor.element_size() + wanted > old.nbytes():
                tensor.set_(old.clone(), offset, tensor.shape, tensor.stride())
        return resize(tensor, *args, **kwargs)

    return wrapper


def _keeping(resize: Callable[[UntypedStorage, int], Any]) -> Callable[..., Any]:
    """Wrap a storage's resize to keep what it would free: one between bands cannot shrink."""

    def wrapper(storage: UntypedStorage, size: int) -> Any:
        fits = hasattr(storage, _MEMORY) and size <= storage.nbytes()
        return storage if fits else resize(storage, size)

    return wrapper


def _put(functions: dict[tuple[Any, str], Callable[..., Any]]) -> None:
    for (owner, name), function in functions.items():
        setattr(owner, name, function)
