"""A job's process, from both sides."""

import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Protocol

import jax

from oracle.engine import Engine
from oracle.errors import OracleError
from oracle.run.child import SEARCH_PATH, Child, spawned

from .setup import Setup, Task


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
