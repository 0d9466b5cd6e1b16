"""What this machine, or its container, lets a process use."""

import os
from contextlib import suppress
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
SANITIZED = "KERNEL_ORACLE_SANITIZED"  # set for a worker under compute-sanitizer
IS_SANITIZED = SANITIZED in os.environ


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
