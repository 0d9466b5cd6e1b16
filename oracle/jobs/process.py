"""A job's process, from both sides."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Protocol

import jax

from oracle.engine import Engine
from oracle.errors import OracleError
from oracle.run.lifetime import die_with_parent

from .setup import Setup, Task

SEARCH_PATH = list(sys.path)

_START = """
import json, sys
sys.path[:] = json.loads(sys.argv[1])
from oracle.jobs.process import main
main()
"""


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
        self._process: subprocess.Popen[bytes] | None = None
        self._stopped = False

    def run(self, task: Task) -> Iterator[Any]:
        if self._stopped:
            return
        try:
            if self._process is None:
                self._start()
                self._connection.send(self._setup)
            self._connection.send(task)
            while not self._stopped and (event := self._connection.recv()) is not None:
                if isinstance(event, Exception):
                    break
                yield event
            else:
                return
        except (EOFError, OSError):
            raise Lost(self._last_words()) from None
        raise event

    def stop(self) -> None:
        self._stopped = True
        if process := self._process:
            process.kill()  # its workers die with it
            process.wait()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        self._connection = Connection(ours.detach())
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - it lasts as long as the process
        arguments = [json.dumps(list(self._search_path)), str(theirs.fileno())]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-P", "-c", _START, *arguments],
                cwd=self._folder,
                env={**os.environ, **self._variables},
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is the parent's to answer
            )

    def _last_words(self) -> str:
        process, self._process = self._process, None
        if process is None:
            return "a job's process cannot start"
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        process.kill()
        status = process.wait()
        how = f"died of {signal.Signals(-status).name}" if status < 0 else f"exited with {status}"
        with self._log:
            self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 300))
            last = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        return ": ".join([f"a job {how}", *last])


def main() -> None:
    die_with_parent()
    descriptor = int(sys.argv[2])
    sys.argv[1:] = []  # a check file may parse its own
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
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
