"""Holding up a GPU's stream, by a sleep on the host that its later work waits for.

A kernel that spins on `clock64` would not do. Multiprocessors' counters drift apart by about 0.1%
of the time since the GPU started, and where processes share it, a block may resume on another one.
"""

import ctypes

from oracle.model.problem import Kind, Stop


class StreamDelay:
    """Call it with a stream's handle, and the seconds."""

    def __init__(self, is_amd: bool) -> None:
        library, prefix = ("libamdhip64.so", "hip") if is_amd else ("libcuda.so.1", "cu")
        try:
            self._launch = ctypes.CDLL(library)[f"{prefix}LaunchHostFunc"]
        except (OSError, AttributeError) as error:
            raise Stop(Kind.MISSING, f"the guard on streams cannot work here: {error}") from None
        self._launch.argtypes = [ctypes.c_void_p] * 3
        self._sleep = ctypes.CDLL(None).usleep  # which takes the user's pointer as microseconds

    def __call__(self, stream: int, seconds: float) -> None:
        if status := self._launch(stream, self._sleep, int(seconds * 1e6)):
            raise RuntimeError(f"CUDA error {status}, when the guard on streams held one up")
