"""What the benchmarks measure on a CUDA device, beyond the times that `oracle bench` gives."""

from collections.abc import Callable
from functools import cache

import torch

from oracle.worker.frameworks import Framework, start
from oracle.worker.timing.stopwatch import Stopwatch

ROUNDS = 60


@cache
def on_cuda() -> tuple[Framework, Stopwatch]:
    """Torch with no guards, and the stopwatch of `oracle bench` for it."""
    framework = start("torch", "cuda", is_guarded=False)
    return framework, Stopwatch(framework)


def kernel_microseconds(call: Callable[[], object]) -> dict[str, float]:
    """What each kernel takes in one call, from torch's profiler: the mean over calls in a row."""
    call()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(ROUNDS):
            call()
        torch.cuda.synchronize()
    kernels = (e for e in profile.key_averages() if e.device_type == torch.autograd.DeviceType.CUDA)
    return {kernel.key: kernel.self_device_time_total / ROUNDS for kernel in kernels}


def peak_megabytes(call: Callable[[], object]) -> float:
    """The most device memory that a call holds beyond what was held before, results included."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return (torch.cuda.max_memory_allocated() - before) / 1e6
