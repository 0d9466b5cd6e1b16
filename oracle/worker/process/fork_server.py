"""Forking workers from a server that has imported their libraries, and has run no user's code.

Those imports take seconds, and a worker is replaced after each failure and each crash. Forks of one
server share its hash seed and its address layout. An idle server lasts as long as its thread.
"""

import gc
import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path

from . import Child, Process, die_with_parent, spawned, start

_LIBRARIES = {"torch": ["torch"]}  # beside JAX, which every check file imports
_NOT_DEVICES = "/dev/null", "/dev/urandom", "/dev/shm"


class _Idle(threading.local):
    """This thread's idle servers by framework, each with the setting that it was started in."""

    def __init__(self) -> None:
        self.servers: dict[str, tuple[object, Child]] = {}


_idle = _Idle()


def forked(framework: str, variables: Mapping[str, str], search_path: Sequence[str]) -> Child:
    """Fork a worker. It sees the folder and the environment that a new Python would."""
    setting = os.environ | {"PYTEST_CURRENT_TEST": ""}, variables, list(search_path), Path.cwd()
    earlier, server = _idle.servers.pop(framework, (None, None))
    if server and (earlier != setting or server.connection.poll()):
        server.close()
        server = None
    if server is None:
        server = spawned(__name__, variables, None, search_path)
        server.connection.send(framework)
    return Child(lambda *descriptors: _Fork(server, framework, setting, descriptors))


class _Fork(Process):
    """A forked worker. A server has one at a time, and sends its pid and later its exit status."""

    def __init__(
        self, server: Child, framework: str, setting: object, descriptors: Sequence[int]
    ) -> None:
        self._server, self._framework, self._setting = server, framework, setting
        self._pid: int | None = None
        self._status: int | None = None
        with suppress(OSError):  # a server that has died is found out by `wait`
            for descriptor in descriptors:
                send_handle(server.connection, descriptor, server.process.pid)

    @property
    def pid(self) -> int:
        """The worker's pid, or the server's while it has yet to fork."""
        with suppress(EOFError, OSError):
            if self._pid is None and self._server.connection.poll():
                self._pid = self._server.connection.recv()
        return self._pid or self._server.process.pid

    def wait(self, timeout: float | None = None) -> int:
        server = self._server
        while self._status is None:
            try:
                if not server.connection.poll(timeout):
                    raise subprocess.TimeoutExpired("a worker", timeout or 0)
                answer = server.connection.recv()
            except (EOFError, OSError):
                self._status = server.process.wait(timeout)
                server.close()
                break
            if self._pid is None:
                self._pid = answer
            else:
                self._status = answer
                self._release()
        return self._status

    def _release(self) -> None:
        if self._framework in _idle.servers:
            self._server.close()
        else:
            _idle.servers[self._framework] = self._setting, self._server


def main(connection: Connection) -> None:
    framework = connection.recv()
    socket = _take_socket_and_log(connection)  # first, so that a crash in an import is seen
    _import_libraries(framework)
    # A driver that an import has started would not work in a fork. Then this is the one worker.
    may_fork = not _has_opened_a_device()
    while may_fork and (pid := os.fork()):
        os.setpgid(pid, pid)
        os.close(socket)
        connection.send(pid)
        connection.send(_status_of(pid))
        socket = _take_socket_and_log(connection)
        os.waitpid(pid, 0)  # until now the parent could signal that pid
    die_with_parent()
    connection.close()
    _reseed()
    start.main(Connection(socket))


def _take_socket_and_log(connection: Connection) -> int:
    socket, log = recv_handle(connection), recv_handle(connection)
    for stream in 1, 2:
        os.dup2(log, stream)
    os.close(log)
    os.set_inheritable(socket, False)
    return socket


def _status_of(pid: int) -> int:
    """Wait for an exit status, as `Popen.wait` gives it, but leave the pid reserved."""
    end = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert end
    return end.si_status if end.si_code == os.CLD_EXITED else -end.si_status


def _reseed() -> None:
    if random := sys.modules.get("numpy.random"):
        random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def _import_libraries(framework: str) -> None:
    gc.disable()  # it would only go over the modules again and again, in every fork too
    from ..frameworks import keep_jax_off_the_accelerator

    keep_jax_off_the_accelerator(framework)
    for name in "oracle.worker.process.serve", *_LIBRARIES.get(framework, ()), "jax":
        with suppress(Exception):  # the worker meets it again, and reports it
            import_module(name)
    gc.freeze()
    gc.enable()


def _has_opened_a_device() -> bool:
    files = (os.path.realpath(link) for link in Path("/proc/self/fd").iterdir())
    return any(x.startswith("/dev/") and not x.startswith(_NOT_DEVICES) for x in files)
