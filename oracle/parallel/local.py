"""Sharing this machine's GPUs and cores among jobs."""

import os
import subprocess
from collections.abc import Sequence

from oracle import machine
from oracle.declare.targets import Check

from . import Job, LocalJob, Setup

JOB_BYTES = 2**31  # an engine and a worker that has loaded torch, with room for a large case


def usual_count(checks: Sequence[Check]) -> int:
    """One job for each GPU, if a subject can use one, and otherwise one for each core."""
    gpus = _gpus() if wants_gpu(checks) else []
    return len(gpus) or max(1, min(machine.cores(), machine.memory() // JOB_BYTES))


def local_jobs(setup: Setup, checks: Sequence[Check], count: int | None) -> list[Job]:
    gpus, cores = _gpus() if wants_gpu(checks) else [], machine.cores()
    count = count or usual_count(checks)
    threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(max(1, cores // count)))}
    # A subject that names "cuda:1" needs to see them all.
    named = any(":" in (check.subject.device or "") for check in checks)
    seats = [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus] if len(gpus) > 1 and not named else [{}]
    return [LocalJob(setup, threads | seats[index % len(seats)]) for index in range(count)]


def wants_gpu(checks: Sequence[Check]) -> bool:
    return any(c.subject.framework != "numpy" and c.subject.device != "cpu" for c in checks)


def _gpus() -> list[str]:
    """Asked of the driver's tool, since this process must not start a framework."""
    try:
        command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        listed = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(listed.stdout.split()))
    return [gpu.strip() for gpu in visible.split(",") if gpu.strip() not in ("", "-1")]
