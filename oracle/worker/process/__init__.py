"""A Python process that talks with its parent over a socket, and does not outlive it."""

import ctypes
import faulthandler
import fcntl
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Protocol

from oracle import deadline, machine

# A child must find the same modules as its parent, and no others.
SEARCH_PATH = list(sys.path)

_START = """
import json, sys
sys.path[:] = json.loads(sys.argv[1])
from oracle.worker.process import join_parent
connection = join_parent()
from {module} import main
main(connection)
"""
GRACE_SECONDS = 5  # for a child that has hung up, or been hung up on, to end by itself
MOST_LOGGED = 2**24  # bytes that a child's log may hold
MOST_MEMORY = 0.75  # the share of the machine's that a child may take
_LOOK_SECONDS = 0.1
_PR_SET_PDEATHSIG = 1
_SIGNALS = {number.value: number.name for number in signal.Signals}


class Process(Protocol):
    """What a `Child` needs of `subprocess.Popen`. It leads a process group of its own."""

    @property
    def pid(self) -> int: ...

    def wait(self, timeout: float | None = None) -> int: ...


def spawned(
    module: str,
    variables: Mapping[str, str],
    folder: Path | None = None,
    search_path: Sequence[str] = SEARCH_PATH,
    under: Sequence[str] = (),
) -> "Child":
    """Start a Python that runs the module's `main(connection)`, `under` a command if given."""
    python = *under, sys.executable, "-u", "-P", "-X", "faulthandler"
    arguments = "-c", _START.format(module=module), json.dumps(list(search_path))
    return Child(
        lambda theirs, log: subprocess.Popen(
            [*python, *arguments, str(theirs)],
            cwd=folder,
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[theirs],
            start_new_session=True,  # Ctrl-C is the parent's to answer
        )
    )


class Child:
    """A process that lasts as long as the thread that starts it, with a socket and a log."""

    def __init__(self, start: Callable[[int, int], Process]) -> None:
        """`start` is given the descriptors of the child's socket and of its log."""
        ours, theirs = socket.socketpair()
        self.connection = Connection(ours.detach())
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts as long as the process
        fcntl.fcntl(self._log, fcntl.F_SETFL, os.O_APPEND)  # or truncating would leave a hole
        self._is_killed = False
        self._killed_for: str | None = None
        self.fatal_signal: str | None = None  # its name, once `last_words` has found one
        with theirs:
            self.process = start(theirs.fileno(), self._log.fileno())

    def answers_within(self, seconds: float) -> bool:
        """Wait for a message. Meanwhile, keep the child from filling the disk or the memory."""
        end = time.monotonic() + seconds
        while not self.connection.poll(min(_LOOK_SECONDS, seconds)):
            deadline.check()
            if os.fstat(self._log.fileno()).st_size > MOST_LOGGED:
                self.forget_printed()
            if (held := machine.memory_of(self.process.pid)) > MOST_MEMORY * machine.memory():
                self._killed_for = f"took {held / 2**30:.1f} GiB, most of the memory"
                self.kill()
            elif time.monotonic() > end:
                return False
        return True

    def forget_printed(self) -> None:
        self._log.truncate(0)

    def stack(self) -> list[str]:
        """Where a child that has called `show_stack_on_request` is now, innermost frame first."""
        self.forget_printed()
        with suppress(ProcessLookupError):
            os.kill(self.process.pid, signal.SIGUSR1)
        time.sleep(2 * _LOOK_SECONDS)
        return frames_in(self._printed())

    def _printed(self) -> list[str]:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 65536))
        return self._log.read().decode(errors="replace").strip().splitlines()

    def last_words(self) -> tuple[str, list[str]]:
        """How a child that has hung up ended, and the last lines that it printed."""
        status = None
        with suppress(subprocess.TimeoutExpired):
            status = self.process.wait(GRACE_SECONDS)
        if self._killed_for:
            how = f"was stopped when it {self._killed_for}"
        elif status is None:
            how = "closed its connection"
        elif status < 0:
            self.fatal_signal = _SIGNALS.get(-status)
            how = f"died of {self.fatal_signal or f'signal {-status}'}"
        else:
            how = f"exited with {status}"
        return how, self._printed()

    def kill(self) -> None:
        """Kill it and the programs that it started. Any thread may kill a `spawned` one."""
        if not self._is_killed:  # or its number may be another's by now
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self._is_killed = True
        self.process.wait()

    def close(self) -> None:
        self.kill()
        self.connection.close()
        self._log.close()


def frames_in(lines: Sequence[str]) -> list[str]:
    """The frames of a stack that Python's fault handler has printed."""
    return [line.strip() for line in lines if line.startswith("  File ")]


def die_with_parent() -> None:
    """Have the system kill this process when its parent ends, even in a hung kernel."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def show_stack_on_request() -> None:
    faulthandler.register(signal.SIGUSR1, all_threads=False)


def join_parent() -> Connection:
    """Tie a new child's life to its parent's, and return its connection."""
    die_with_parent()
    with suppress(OSError):  # if memory runs out, the system ends a child and not its parent
        Path("/proc/self/oom_score_adj").write_text("1000")
    descriptor = int(sys.argv[2])
    sys.argv[1:] = []  # a check file may parse its own
    os.set_inheritable(descriptor, False)
    return Connection(descriptor)


def end_with(connection: Connection) -> None:
    """End when the parent hangs up. Under another program, `die_with_parent` does not serve."""

    def watch() -> None:
        poll = select.poll()
        poll.register(connection.fileno(), select.POLLRDHUP)
        poll.poll()
        time.sleep(GRACE_SECONDS)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
