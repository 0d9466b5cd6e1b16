"""Running several engines at once. A job is one engine, in a process of its own.

`local` starts jobs on this machine, and `cluster` on Ray. This file has what they have in common.
"""

import os
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue
from typing import Any, Protocol, Self

from msgspec import structs

from oracle.declare.targets import Check, load
from oracle.engine import Engine
from oracle.errors import OracleError
from oracle.gate.settings import Settings

Send = Callable[[object], None]  # passes an event from a job to its parent
Task = Callable[[Engine, list[Check], Send], None]  # what a job runs; it must pickle
TICK_SECONDS = 0.25
_STOP_SECONDS = 10.0
_DONE = object()


@dataclass(frozen=True)
class JobSetup:
    """What a job needs to build the same engine, and find the same checks, as its parent.

    Paths are relative to the current folder, so that they also hold in a copy of the files.
    """

    settings: Settings
    names: tuple[tuple[str, str, str], ...]  # each check's source, op and subject

    @classmethod
    def of(cls, checks: Sequence[Check], settings: Settings) -> Self:
        def relative(path: Any) -> Any:
            return path and type(path)(os.path.relpath(path))

        project = structs.replace(
            settings.project,
            tolerances=relative(settings.project.tolerances),
            regressions=relative(settings.project.regressions),
        )
        names = []
        for check in checks:
            source = relative(check.source) if check.source.endswith(".py") else check.source
            names.append((source, check.op.name, check.subject.name))
        moved = replace(settings, project=project, tolerances=relative(settings.tolerances))
        return cls(moved, tuple(names))

    def load_checks(self) -> list[Check]:
        return [_load(*names) for names in self.names]


class JobLost(OracleError):
    """A job's process or machine has gone."""


class Job(Protocol):
    """Runs tasks, and yields their events. One thread calls `run`; any may `stop` it, for good."""

    def run(self, task: Task) -> Iterator[Any]: ...

    def stop(self) -> None: ...


def run_together(jobs: Sequence[Job], work: Callable[[Job], Iterator[Any]]) -> Generator[Any]:
    """Call `work` on each job, in a thread of its own, and yield all their events as they come.

    While nothing comes, it yields None every tick. An error in one job, or closing the generator,
    stops them all.
    """
    events: SimpleQueue[Any] = SimpleQueue()
    errors: list[Exception] = []

    def relay(job: Job) -> None:
        try:
            for event in work(job):
                events.put(event)
        except Exception as error:
            errors.append(error)
        finally:
            job.stop()
            events.put(_DONE)

    threads = [threading.Thread(target=relay, args=[job], daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    try:
        running = len(jobs)
        while running:
            try:
                event = events.get(timeout=TICK_SECONDS)
            except Empty:
                event = None
            if event is _DONE:
                if errors:
                    raise errors[0]
                running, event = running - 1, None
            yield event
    finally:
        for job in jobs:
            job.stop()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))


def _load(source: str, op_name: str, subject_name: str) -> Check:
    source = os.path.realpath(source) if source.endswith(".py") else source
    for op in load(source):
        for subject in op.subjects:
            if (op.name, subject.name) == (op_name, subject_name):
                return Check(source, op, subject)
    raise OracleError(f"{source} does not declare {op_name} / {subject_name} when a job loads it")
