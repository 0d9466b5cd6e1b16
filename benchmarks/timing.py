"""Timing calls on a CUDA device, side by side."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch
from triton.testing import do_bench

ROUNDS = 60
FLUSH_BYTES = 2**28  # several times the L2 cache
HEAD_START_CYCLES = 500_000  # for each call


def copy_of(moved: int) -> Callable[[], object]:
    """A device copy that reads and writes `moved` bytes in all: the floor for a streaming op."""
    source = torch.randint(0, 256, [moved // 2], dtype=torch.uint8, device="cuda")
    target = torch.empty_like(source)
    return lambda: target.copy_(source)


def median_microseconds(calls: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """Device time from a cold cache. The calls take turns, so that drift falls on all alike."""
    flush = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    events: dict[str, list[tuple[torch.cuda.Event, torch.cuda.Event]]] = {n: [] for n in calls}
    for call in calls.values():
        call()
    for _ in range(ROUNDS):
        # The device waits while the host queues a round, so that launch time is not counted.
        torch.cuda._sleep(HEAD_START_CYCLES * len(calls))
        for name, call in calls.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            flush.zero_()
            start.record()
            call()
            end.record()
            events[name].append((start, end))
        torch.cuda.synchronize()
    return {
        name: 1000 * statistics.median(start.elapsed_time(end) for start, end in pairs)
        for name, pairs in events.items()
    }


def queued_microseconds(calls: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """`do_bench`: calls in a row, so the slower of host and device. The series take turns."""
    series = [{n: do_bench(f, return_mode="median") for n, f in calls.items()} for _ in range(7)]
    return {name: 1000 * statistics.median(own[name] for own in series) for name in calls}


def wall_microseconds(calls: Mapping[Any, Callable[[], object]]) -> dict[Any, float]:
    """From a call's start on the host until the device is idle again. The calls take turns."""
    times: dict[Any, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            call()
            torch.cuda.synchronize()
            times[name].append(time.perf_counter() - start)
    return {name: 1e6 * statistics.median(own) for name, own in times.items()}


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
