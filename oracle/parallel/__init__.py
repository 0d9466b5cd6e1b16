"""Several engines at once. A job is one of them, in a process of its own, here or on a cluster."""

import os
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Protocol

import jax
from msgspec import structs

from oracle.declare.targets import Check, load
from oracle.engine import Engine
from oracle.errors import OracleError
from oracle.gate.settings import Settings
from oracle.worker.process import SEARCH_PATH, Child, spawned

Tell = Callable[[object], None]  # sends an event to the parent
Task = Callable[[Engine, list[Check], Tell], None]  # it must pickle
TICK_SECONDS = 0.25
STOP_SECONDS = 10.0
_DONE = object()


@dataclass(frozen=True)
class Setup:
    """Its paths are relative to the current folder, so that they hold in a copy of the files."""

    settings: Settings
    names: tuple[tuple[str, str, str], ...]  # each check's source, op and subject

    @classmethod
    def of(cls, checks: Sequence[Check], settings: Settings) -> "Setup":
        def relative(path: Any) -> Any:
            return path and type(path)(os.path.relpath(path))

        project = structs.replace(
            settings.project,
            tolerances=relative(settings.project.tolerances),
            regressions=relative(settings.project.regressions),
        )
        names = (
            (
                relative(c.source) if c.source.endswith(".py") else c.source,
                c.op.name,
                c.subject.name,
            )
            for c in checks
        )
        moved = replace(settings, project=project, tolerances=relative(settings.tolerances))
        return cls(moved, tuple(names))

    def checks(self) -> list[Check]:
        return [_load(*names) for names in self.names]


def _load(source: str, op_name: str, subject_name: str) -> Check:
    source = os.path.realpath(source) if source.endswith(".py") else source
    for op in load(source):
        for subject in op.subjects:
            if (op.name, subject.name) == (op_name, subject_name):
                return Check(source, op, subject)
    raise OracleError(f"{source} does not declare {op_name} / {subject_name} when a job loads it")


class Lost(OracleError):
    """A job's process or machine has gone."""


class Job(Protocol):
    """One thread runs its tasks, one after another. Any thread may stop it, for good."""

    def run(self, task: Task) -> Iterator[Any]: ...

    def stop(self) -> None: ...


class LocalJob:
    """Its process starts with the first task, and again after it was lost."""

    def __init__(
        self,
        setup: Setup,
        variables: Mapping[str, str],
        folder: Path | None = None,
        search_path: Sequence[str] = SEARCH_PATH,
    ) -> None:
        self._setup, self._variables = setup, variables
        self._folder, self._search_path = folder, search_path
        self._child: Child | None = None
        self._stopped = False

    def run(self, task: Task) -> Iterator[Any]:
        if self._stopped:
            return
        try:
            if self._child is None:
                self._child = spawned(__name__, self._variables, self._folder, self._search_path)
                self._child.connection.send(self._setup)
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

    def _lost(self, error: Exception) -> Lost:
        child, self._child = self._child, None
        if child is None:
            return Lost(f"a job's process cannot start: {error}")
        how, lines = child.last_words()
        child.close()
        return Lost(": ".join([f"a job {how}", *(line[-300:] for line in lines[-1:])]))


def main(connection: Connection) -> None:
    jax.config.update("jax_platforms", "cpu")  # this process only traces
    try:
        setup: Setup = connection.recv()
        checks = setup.checks()
        with Engine(setup.settings) as engine:
            while True:
                task: Task = connection.recv()
                task(engine, checks, connection.send)
                connection.send(None)
    except OracleError as error:
        connection.send(error)
    except Exception:
        with suppress(OSError):  # the parent has gone
            connection.send(RuntimeError(f"in a job:\n{traceback.format_exc()}"))


def together(jobs: Sequence[Job], work: Callable[[Job], Iterator[Any]]) -> Generator[Any]:
    """What `work` yields for all the jobs, as it comes, and None now and then while nothing does.

    Each job has a thread. An error in one, or closing this, stops them all.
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
            if event is _DONE and errors:
                raise errors[0]
            running -= event is _DONE
            yield None if event is _DONE else event
    finally:
        for job in jobs:
            job.stop()
        deadline = time.monotonic() + STOP_SECONDS
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
