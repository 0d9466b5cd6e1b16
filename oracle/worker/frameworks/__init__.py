"""What a worker needs of an array library. Only its own worker imports a `NAME_adapter`."""

import operator
import os
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from importlib import import_module
from typing import Any, Protocol
from unittest.mock import patch

import numpy as np

from oracle.errors import extra
from oracle.model.dtypes import as_bits, is_sub_byte, stands_for
from oracle.model.memory import Shape, host_memory
from oracle.model.packing import name_in_torch
from oracle.model.problem import Kind, Problem, Stop

Arrays = Mapping[str, Any]
Names = Sequence[str]
Forward = Callable[[Arrays], dict[str, Any]]
# From cotangents to gradients. It is told whether another backward pass will follow.
Pullback = Callable[[Arrays, bool], dict[str, Any]]
BothPasses = Callable[[Arrays, Arrays], object]  # of inputs and cotangents
Captured = tuple[dict[str, Any], Callable[[], None]]  # a CUDA graph's outputs, and its replay

_LIBRARIES = {"torch", "numpy", "numba", "scipy", "jax", "oracle"}  # whose own calls stay unguarded


class ImportedNames:
    """Replaces a library's functions in modules that import them: `from torch import empty`."""

    def __init__(self, replacements: Mapping[Any, Any]) -> None:
        self._by_id = {id(function): own for function, own in replacements.items()}
        self._searched: set[str] = set()
        self._patches: list[Any] = []

    @contextmanager
    def replaced(self) -> Iterator[None]:
        if len(sys.modules) != len(self._searched):
            new, self._searched = sys.modules.keys() - self._searched, set(sys.modules)
            for module in (sys.modules[x] for x in new if x.partition(".")[0] not in _LIBRARIES):
                held = list(getattr(module, "__dict__", {}).items())
                if found := {n: self._by_id[id(x)] for n, x in held if id(x) in self._by_id}:
                    self._patches.append(patch.multiple(module, **found))
        with ExitStack() as stack:
            for own in self._patches:
                stack.enter_context(own)
            yield


class Streams(Protocol):
    """A GPU's streams. Delays make work that is on the wrong one run out of order every time."""

    def as_caller(self) -> AbstractContextManager[Any]:
        """Make a stream current that neither waits for the default one, nor is waited for by it."""

    def delay(self, seconds: float) -> None:
        """Keep the current stream busy for about so long."""

    def seconds_for(self, call: Callable[[], object]) -> float:
        """The device's time between two events on the current stream, around a call."""

    def on_other_streams(self, action: Callable[[], None]) -> AbstractContextManager[None]:
        """Call `action` on each other stream that the subject makes current or makes wait."""


class Framework:
    """An array library on one device. The defaults keep arrays on the host, in NumPy.

    The guards hold every array as signed integers of its width: its "bits".
    """

    device = "cpu"  # as reports show it
    device_type = "cpu"  # the library's own word for it
    accelerated = False
    is_emulated = False  # whether all its kernels run in software that stands in for other hardware
    capability: int | None = None  # of an NVIDIA device, such as 90
    captures = False  # whether it can capture a CUDA graph here
    packs = False  # whether it holds a 4-bit type two to a byte, and FP6 in plain bytes
    streams: Streams | None = None  # where a subject can choose among them

    @property
    def device_kinds(self) -> frozenset[str]:
        """The names of devices that this one satisfies, as in `requires` and `--require`."""
        kinds = {"gpu": self.accelerated, "cuda": self.capability, self.device_type: True}
        return frozenset(kind for kind, is_met in kinds.items() if is_met)

    def adopt(self, value: Any) -> Any:
        """Bring to the device an array or a module that a subject holds, or that it is."""
        return value

    def allocate(self, count: int, width: int, sparse: bool) -> Any:
        return host_memory(count, width, sparse)

    def view(self, memory: Any, shape: Shape, strides: Shape, offset: int) -> Any:
        width = memory.itemsize
        return np.ndarray(shape, memory.dtype, memory, offset * width, [s * width for s in strides])

    def label(self, elements: Any, name: str) -> None:
        """Tell an emulator that the kernel may access only these elements of their memory."""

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
        if self.packs and is_sub_byte(wanted):
            return found in ("uint8", "int8", name_in_torch(wanted))
        return stands_for(found, wanted)

    def snapshot(self, array: Any) -> tuple[Any, str]:
        """A copy of a subject's array as bits, and the name of its dtype."""
        copy = np.array(array, order="C")
        return (as_bits(copy) if copy.itemsize <= 8 else copy), copy.dtype.name

    def seed(self, seed: int) -> None:
        """Seed the global random generators."""
        random.seed(seed)
        np.random.seed(seed)

    def call(self, function: Forward, inputs: Arrays) -> dict[str, Any]:
        """Run the subject, and return its outputs by name."""
        return function(inputs)

    def differentiate(
        self, function: Forward, inputs: Arrays, grad: Names, outputs: Names, writable: Names
    ) -> tuple[dict[str, Any], Pullback]:
        """Call under autograd. Return the results, and a pullback from `outputs` to `grad`.

        The `writable` inputs may be changed in place.
        """
        raise NotImplementedError

    def wait(self) -> None:
        """Wait until all the work on the device is done, whichever stream it is on."""

    def capture(self, call: Callable[[], dict[str, Any]]) -> Captured:
        """Record a call in a CUDA graph. Each replay refreshes the arrays that it returned."""
        raise NotImplementedError

    def watch_allocations(self, poison: int) -> AbstractContextManager[None]:
        """Poison the memory that a subject allocates for itself."""
        return nullcontext()

    def without_data(self) -> AbstractContextManager[Any]:
        """Within it, an operation on a huge array only reserves addresses for its result."""
        raise Stop(Kind.TOO_LARGE, "it needs the Triton emulator")

    def source_of_poison(self) -> Problem | None:
        """The fault in the last call that explains results which depend on the poison, if any."""
        return None

    def lacks(self, error: Exception) -> str | None:
        """What this machine lacks, if that and not a fault caused the exception."""
        return None

    def classify(self, error: Exception) -> Kind:
        """The kind of problem that an exception shows."""
        return Kind.OUT_OF_MEMORY if isinstance(error, MemoryError) else Kind.EXCEPTION

    def release(self) -> None:
        """Give back what a case held."""

    # The rest is for timing.

    def keep_on_device(self, arrays: Arrays) -> dict[str, Any]:
        """A subject's arrays, kept on the device for calls that do not go through `call`."""
        return dict(arrays)

    def is_deleted(self, array: Any) -> bool:
        """Whether a subject has taken over the memory of an array that was kept for it."""
        return False

    def with_gradients(
        self, function: Forward, grad: Names, outputs: Names, writable: Names
    ) -> BothPasses:
        """Both passes under autograd as one function, of arrays that are kept on the device."""

        def both_passes(inputs: Arrays, cotangents: Arrays) -> object:
            results, pullback = self.differentiate(function, inputs, grad, outputs, writable)
            return results, pullback(cotangents, False)

        return both_passes

    def interprets(self, call: Callable[[], object]) -> bool:
        """Whether a call would run a kernel in the library's own interpreter."""
        return False

    def finish(self, results: object) -> None:
        """Wait for what a call on kept arrays has returned, and for its other work."""
        self.wait()

    def copier(self, size: int) -> Callable[[], object]:
        """A call that copies so many bytes on the device."""
        source, target = (self.allocate(-(-size // 8), 8, False) for _ in range(2))
        source[...] = 1  # untouched pages all map to one page of zeros, which stays cached
        return partial(operator.setitem, target, ..., source)


def keep_jax_off_the_accelerator(name: str) -> None:
    """Hold JAX to the CPU in another framework's worker, where the check file imports it too."""
    if name != "jax":
        os.environ["JAX_PLATFORMS"] = "cpu"


def start(name: str, device: str | None, is_guarded: bool = True) -> Framework:
    """Start a framework on the given device, or on its best one. Unguarded, it patches nothing."""
    keep_jax_off_the_accelerator(name)
    try:
        module = import_module(f".{name}_adapter", __name__)
    except ImportError as error:
        needs = f"a CUDA device, and {extra(name)}" if name == "cupy" else extra(name)
        raise Stop(Kind.MISSING, f"it needs {needs} ({error})") from None
    return module.Adapter(device, is_guarded)
