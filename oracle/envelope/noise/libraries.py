"""The array libraries on which the noise model can run: NumPy, or torch or CuPy on a GPU."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from oracle.errors import TooLarge

Array = Any  # of the library in use
Function = Callable[[Sequence[Array]], Sequence[Array]]

MOST_BYTES, MOST_SHARE = 8e9, 1 / 8  # of a GPU's memory: the smaller of the two
_HELD_IN_A_PIECE = 13  # values at once, with those inside a step


@dataclass(frozen=True)
class Library:
    """NumPy, and what a library with its functions, `xp`, must provide beyond those."""

    xp: Any = np
    most_in_a_piece: int = 2**18  # elements, in one value
    most_stored: int = 2**23  # elements, in all the values that are kept whole at one time

    def upload(self, array: np.ndarray) -> Array:
        return self.xp.asarray(array)

    def download(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def empty(self, shape: Sequence[int], like: Array) -> Array:
        return self.xp.empty(shape, like.dtype)

    def unfolded(self, values: Array, shape: Sequence[int], steps: Sequence[int]) -> Array:
        """The whole of a folded array, from its strip's values."""
        strides = [step * values.itemsize for step in steps]
        return self.xp.lib.stride_tricks.as_strided(values, shape, strides).copy()

    def add_at(self, totals: Array, places: Array, terms: Array) -> None:
        """Add each column of `terms` to that column of `totals` which `places` names."""
        for total, own in zip(totals, terms, strict=True):
            total += self.xp.bincount(places, own, len(total))

    def repeatable(self, function: Function, arrays: Sequence[Array]) -> Function:
        """The function, in the form that is quickest to call many times on arrays like these."""
        return function

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with np.errstate(all="ignore"):
            yield


class CuPy(Library):
    def download(self, array: Array) -> np.ndarray:
        return np.asarray(self.xp.asnumpy(array))

    def add_at(self, totals: Array, places: Array, terms: Array) -> None:
        on_host = self.download(totals)  # atomic additions would come in a new order on each run
        Library().add_at(on_host, self.download(places), self.download(terms))
        totals[...] = self.upload(on_host)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        try:
            with super().in_use():
                yield
        except self.xp.cuda.memory.OutOfMemoryError:
            raise TooLarge("the GPU has too little free memory to judge this case") from None
        finally:
            self.xp.get_default_memory_pool().free_all_blocks()


@dataclass(frozen=True)
class Torch(Library):
    device: str = "cuda"

    def upload(self, array: np.ndarray) -> Array:
        return self.xp.from_numpy(np.require(array, requirements=["C", "W"])).to(self.device)

    def download(self, array: Array) -> np.ndarray:
        return np.asarray(array.cpu().numpy())

    def empty(self, shape: Sequence[int], like: Array) -> Array:
        return like.new_empty(shape)

    def unfolded(self, values: Array, shape: Sequence[int], steps: Sequence[int]) -> Array:
        return values.as_strided(shape, steps).contiguous()

    def add_at(self, totals: Array, places: Array, terms: Array) -> None:
        totals.T.index_put_((places,), terms.T, accumulate=True)  # which sorts, so it repeats

    def repeatable(self, function: Function, arrays: Sequence[Array]) -> Function:
        """Record the function's launches as a CUDA graph, since each costs more than its work."""
        if self.device == "cpu":
            return function
        cuda, held = self.xp.cuda, [array.clone() for array in arrays]
        graph, stream = cuda.CUDAGraph(), _side_stream(self.xp, cuda.current_device())
        stream.wait_stream(cuda.current_stream())
        with cuda.stream(stream):
            function(held)  # cuBLAS sets itself up for a stream on first use
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                results = function(held)
            finally:
                graph.capture_end()
        cuda.current_stream().wait_stream(stream)

        # The graph reads the arrays that the function holds, so the function must live as long.
        def replay(given: Sequence[Array], recorded: Function = function) -> Sequence[Array]:
            for place, array in zip(held, given, strict=True):
                place.copy_(array)
            graph.replay()
            return [result.clone() for result in results]

        return replay

    @contextmanager
    def in_use(self) -> Iterator[None]:
        torch = self.xp
        # A user's test may have set this. It forbids cumsum, which repeats as it is used here.
        is_strict = torch.are_deterministic_algorithms_enabled()
        warns = torch.is_deterministic_algorithms_warn_only_enabled()
        try:
            if is_strict:
                torch.use_deterministic_algorithms(False)
            with super().in_use():
                yield
        except torch.OutOfMemoryError:
            raise TooLarge("the GPU has too little free memory to judge this case") from None
        finally:
            if is_strict:
                torch.use_deterministic_algorithms(True, warn_only=warns)
            torch.cuda.empty_cache()  # for the kernel that is being judged


@cache
def _side_stream(torch: Any, device: int) -> Any:
    return torch.cuda.Stream(device)


@cache
def on_a_gpu() -> Library | None:
    """The installed library that has a GPU, if one has."""
    if not any(map(shutil.which, ("nvidia-smi", "rocm-smi"))):  # importing one takes seconds
        return None
    if find_spec("torch") and (torch := import_module("torch")).cuda.is_available():
        memory = torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory
        return Torch(torch, *_limits(memory))
    if find_spec("cupy") and (cupy := import_module("cupy")).is_available():
        return CuPy(cupy, *_limits(cupy.cuda.Device().mem_info[1]))
    return None


def _limits(memory: int) -> tuple[int, int]:
    """They follow from all of the memory, not what is free, so each run is cut in the same way."""
    elements = int(min(MOST_BYTES, MOST_SHARE * memory)) // (9 * 8) // 2  # in nine runs, for each
    return elements // _HELD_IN_A_PIECE, elements
