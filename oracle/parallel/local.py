"""Jobs on this machine: sharing out its GPUs, cores and checks, and both sides of a process."""

import os
import subprocess
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Lock
from typing import Any

import jax

from oracle import machine
from oracle.declare.op import DeclaredOp
from oracle.declare.targets import Check
from oracle.engine import Engine
from oracle.errors import OracleError
from oracle.gate.settings import Settings
from oracle.gate.subject_run import OnFault, Progress
from oracle.model.result import Result
from oracle.worker.process import SEARCH_PATH, Child, spawned

from . import Job, JobLost, JobSetup, Send, Task, run_together

JOB_BYTES = 2**31  # an engine and a worker that has loaded torch, with room for a large case


def run_in_jobs(
    checks: Sequence[Check],
    settings: Settings,
    count: int | None,
    progress: Progress,
    on_fault: OnFault,
) -> Iterator[tuple[int, Result]]:
    """Have each job take the next check, and yield each index and result. A lone job runs here."""
    count = min(count or _default_count(checks), len(checks))
    if count <= 1:
        with Engine(settings) as engine:
            yield from enumerate(engine.run(checks, progress, on_fault))
        return
    waiting, lock = list(range(len(checks))), Lock()
    first_takers: dict[DeclaredOp, Job] = {}

    def take(job: Job) -> int | None:
        """An op stays with one job while the others have work, since its graphs are kept there."""
        with lock:
            free = (n for n in waiting if first_takers.setdefault(checks[n].op, job) is job)
            if (index := next(chain(free, waiting), None)) is not None:
                waiting.remove(index)
            return index

    def work(job: Job) -> Iterator[tuple[str, int, Any]]:
        while (index := take(job)) is not None:
            yield from job.run(partial(_judge, index))

    jobs = local_jobs(JobSetup.of(checks, settings), checks, count)
    with closing(run_together(jobs, work)) as events:
        for what, index, payload in filter(None, events):
            if what == "progress":
                progress(checks[index], *payload)
            elif what == "fault":
                on_fault(checks[index], payload)
            else:
                yield index, payload


def _default_count(checks: Sequence[Check]) -> int:
    """One job for each GPU, if a subject can use one, and otherwise one for each core."""
    gpus = _gpus() if wants_gpu(checks) else []
    return len(gpus) or max(1, min(machine.cores(), machine.memory() // JOB_BYTES))


def local_jobs(setup: JobSetup, checks: Sequence[Check], count: int | None) -> list[Job]:
    """Make jobs that split the cores evenly, and take the GPUs in turn."""
    gpus, cores = _gpus() if wants_gpu(checks) else [], machine.cores()
    count = count or _default_count(checks)
    threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(max(1, cores // count)))}
    # A subject that names "cuda:1" needs to see them all.
    named = any(":" in (check.subject.device or "") for check in checks)
    masks = [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus] if len(gpus) > 1 and not named else [{}]
    return [LocalJob(setup, threads | masks[index % len(masks)]) for index in range(count)]


def wants_gpu(checks: Sequence[Check]) -> bool:
    """With no checks, the tasks bring subjects of their own, and those may."""
    uses = [c.subject.framework != "numpy" and c.subject.device != "cpu" for c in checks]
    return any(uses) or not checks


@dataclass(eq=False)
class LocalJob:
    """A job in a child process, which starts with the first task, and again after it was lost."""

    setup: JobSetup
    variables: Mapping[str, str]  # added to its environment
    folder: Path | None = None
    search_path: Sequence[str] = tuple(SEARCH_PATH)
    _child: Child | None = None
    _stopped: bool = False

    def run(self, task: Task) -> Iterator[Any]:
        if self._stopped:
            return
        try:
            if self._child is None:
                self._child = spawned(__name__, self.variables, self.folder, self.search_path)
                self._child.connection.send(self.setup)
            connection = self._child.connection
            connection.send(task)
            while not self._stopped and (event := connection.recv()) is not None:
                if isinstance(event, Exception):
                    break
                yield event
            else:
                return
        except (EOFError, OSError) as error:
            raise self._lost(error) from None
        raise event

    def stop(self) -> None:
        self._stopped = True
        if child := self._child:
            child.kill()  # its workers die with it

    def _lost(self, error: Exception) -> JobLost:
        child, self._child = self._child, None
        if child is None:
            return JobLost(f"a job's process cannot start: {error}")
        how, lines = child.last_words()
        child.close()
        return JobLost(": ".join([f"a job {how}", *(line[-300:] for line in lines[-1:])]))


def main(connection: Connection) -> None:
    """Run each task that the parent sends. `spawned` calls this, by name, in the job's process."""
    jax.config.update("jax_platforms", "cpu")  # this process only traces
    try:
        setup: JobSetup = connection.recv()
        checks = setup.load_checks()
        with Engine(setup.settings) as engine:
            while True:
                task: Task = connection.recv()
                task(engine, checks, connection.send)
                connection.send(None)  # the task is finished
    except OracleError as error:
        connection.send(error)
    except Exception:
        with suppress(OSError):  # the parent has gone
            connection.send(RuntimeError(f"in a job:\n{traceback.format_exc()}"))


def _judge(index: int, engine: Engine, checks: list[Check], send: Send) -> None:
    (result,) = engine.run(
        [checks[index]],
        lambda _, *counts: send(("progress", index, counts)),
        lambda _, so_far: send(("fault", index, so_far)),
    )
    send(("result", index, result))


def _gpus() -> list[str]:
    """The visible GPUs, from nvidia-smi, since this process must not start a framework."""
    try:
        command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        listed = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(listed.stdout.split()))
    return [gpu.strip() for gpu in visible.split(",") if gpu.strip() not in ("", "-1")]
