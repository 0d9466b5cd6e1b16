"""What this machine, or its container, lets a process use."""

import ctypes
import os
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path
from typing import TypeVar

_CGROUP = Path("/sys/fs/cgroup")
SANITIZED = "KERNEL_ORACLE_SANITIZED"  # set for a worker under compute-sanitizer
IS_SANITIZED = SANITIZED in os.environ
LEAST_FOR_A_THREAD = 2**17  # elements
_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3  # glibc's

A = TypeVar("A")
B = TypeVar("B")


def cores() -> int:
    """The cores that this process may use. A container may see more than its quota allows."""
    affinity = getattr(os, "sched_getaffinity", None)  # which macOS lacks
    seen = len(affinity(0)) if affinity else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, (_CGROUP / "cpu.max").read_text().split())
        return min(seen, -(-quota // period))
    return seen


def memory() -> int:
    """The bytes of RAM that this process may use."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        return min(total, int((_CGROUP / "memory.max").read_text()))
    return total


def memory_of(process: int) -> int:
    """The bytes of RAM that a process holds and no file backs. 0 if the system does not tell."""
    with suppress(OSError, ValueError):
        _, resident, shared, *_ = map(int, Path(f"/proc/{process}/statm").read_text().split())
        return (resident - shared) * os.sysconf("SC_PAGE_SIZE")
    return 0


def side_by_side(work: Callable[[A], B], items: Collection[A], elements: int) -> list[B]:
    """NumPy's work on each item, in threads if their arrays have enough `elements` in all."""
    if len(items) < 2 or elements < LEAST_FOR_A_THREAD * len(items):
        return [*map(work, items)]
    with ThreadPoolExecutor(cores()) as pool:
        jobs = [pool.submit(copy_context().run, work, item) for item in items]
    return [job.result() for job in jobs]


def keep_freed_memory() -> None:
    """Have glibc keep 256 MB for reuse. In a virtual machine, a new array's page faults take
    longer than the arithmetic that fills it."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TOP_PAD, 2**28)
