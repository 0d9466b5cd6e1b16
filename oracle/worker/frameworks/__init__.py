"""What the guards need of an array library. Each `NAME_adapter` is imported only by its own worker."""

import os
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any, Protocol

import numpy as np

from oracle.errors import extra
from oracle.model.dtypes import as_bits, stands_for
from oracle.model.memory import host_memory
from oracle.model.problem import Kind, Problem, Stop

Arrays = Mapping[str, Any]
Forward = Callable[[Arrays], dict[str, Any]]
# From cotangents to gradients. It is told whether another backward pass will follow.
Pullback = Callable[[Arrays, bool], dict[str, Any]]
Captured = tuple[dict[str, Any], Callable[[], None]]
__all__ = ["Framework", "keep_jax_off_the_accelerator", "start"]


class Streams(Protocol):
    """A GPU's streams. Delays make work that is on the wrong one run out of order every time."""

    def as_caller(self) -> AbstractContextManager[None]:
        """Make a stream current that neither waits for the default one, nor is waited for by it."""

    def delay(self, seconds: float) -> None:
        """Keep the current stream busy for about so long."""

    def on_other_streams(self, action: Callable[[], None]) -> AbstractContextManager[None]:
        """Whenever the subject turns to another stream, call `action` with that one current."""


class Framework:
    """The guard holds every array as signed integers of its width: its "bits"."""

    device = "cpu"
    accelerated = False
    capability: int | None = None  # of an NVIDIA device, such as 90
    captures = False  # whether it can capture a CUDA graph here
    streams: Streams | None = None  # where a subject can choose among them

    def allocate(self, count: int, width: int, sparse: bool) -> Any:
        return host_memory(count, width, sparse)

    def view(
        self, memory: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int
    ) -> Any:
        width = memory.itemsize
        return np.ndarray(shape, memory.dtype, memory, offset * width, [s * width for s in strides])

    def label(self, elements: Any, name: str) -> None:
        """Tell whatever checks accesses that only these are the kernel's, of all their memory."""

    def upload(self, array: np.ndarray) -> Any:
        return array

    def download(self, array: Any) -> np.ndarray:
        return np.asarray(array)

    def typed(self, bits: Any, dtype: np.dtype) -> Any:
        """Bits as the array that a subject is given."""
        return bits.view(dtype)

    def is_array(self, value: Any) -> bool:
        return hasattr(value, "__array__") and hasattr(value, "dtype")

    def stands_for(self, found: str, wanted: np.dtype) -> bool:
        """Whether an output has the dtype that it should."""
        return stands_for(found, wanted)

    def snapshot(self, array: Any) -> tuple[Any, str]:
        """A copy of a subject's array as bits, and the name of its dtype."""
        copy = np.array(array, order="C")
        return (as_bits(copy) if copy.itemsize <= 8 else copy), copy.dtype.name

    def call(self, function: Forward, inputs: Arrays) -> dict[str, Any]:
        """Its outputs by name."""
        return function(inputs)

    def differentiate(
        self,
        function: Forward,
        inputs: Arrays,
        grad: tuple[str, ...],
        outputs: Collection[str],
        writable: Collection[str],
    ) -> tuple[dict[str, Any], Pullback]:
        """A call under autograd, and its backward pass from `outputs` to the inputs in `grad`.

        The `writable` inputs may be changed in place.
        """
        raise NotImplementedError

    def wait(self) -> None:
        """Until all the work on the device is done, whichever stream it is on."""

    def capture(self, call: Callable[[], dict[str, Any]]) -> Captured:
        """Record a call in a CUDA graph. Each replay refreshes the arrays that it returned."""
        raise NotImplementedError

    def watch_allocations(self, poison: int) -> AbstractContextManager[None]:
        """Poison the memory that a subject allocates for itself."""
        return nullcontext()

    def source_of_poison(self) -> Problem | None:
        """What in the last call is to blame, should its results depend on the poison."""
        return None

    def lacks(self, error: Exception) -> str | None:
        """Why it cannot run here, if the exception shows that and no fault."""
        return None

    def classify(self, error: Exception) -> Kind:
        """The kind of problem that an exception shows."""
        return Kind.OUT_OF_MEMORY if isinstance(error, MemoryError) else Kind.EXCEPTION

    def release(self) -> None:
        """Give back what a case held."""


def keep_jax_off_the_accelerator(name: str) -> None:
    """The check file imports JAX, whichever framework its subject uses."""
    if name != "jax":
        os.environ["JAX_PLATFORMS"] = "cpu"


def start(name: str, device: str | None) -> Framework:
    """The framework on the given device, or on its best one."""
    keep_jax_off_the_accelerator(name)
    try:
        module = import_module(f".{name}_adapter", __name__)
    except ImportError as error:
        needs = f"{'a CUDA device, and ' * (name == 'cupy')}{extra(name)}"
        raise Stop(Kind.MISSING, f"it needs {needs} ({error})") from None
    return module.Adapter(device)
