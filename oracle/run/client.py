"""The parent's handle on a worker process, which it replaces after a crash or a hang."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from oracle.errors import OracleError, is_users

from .messages import FATAL, Job, Open, Outcome, Problem, Ready, Tuned, Working
from .origin import Origin

START_SECONDS = 300
MOST_TIMEOUTS = 30  # that a case may last while the interpreter keeps finishing programs

# The worker must find the same modules as its parent, and no others.
_START = """
import json, sys
sys.path[:] = json.loads(sys.argv[1])
from oracle.run.start import main
main()
"""
_SEARCH_PATH = list(sys.path)


class Worker:
    """Runs subjects of one framework on one device. It starts at once, to load in the meantime.

    With an `origin`, the code that it runs is that of a commit or a release.
    """

    def __init__(self, framework: str, device: str | None, origin: Origin | None = None) -> None:
        self._arguments, self._origin = [framework, device or ""], origin
        self._opened: Open | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._tuned: dict[str, Tuned] = {}  # in the case that is running, by kernel
        self._start()

    def open(self, request: Open | None) -> Ready | Problem:
        """Load a subject. With None, only ask whether the framework has started."""
        if self._process is None:
            self._start()
        self._opened = request
        if request and self._origin:
            source = self._origin.sources.get(request.source, request.source)
            request = replace(request, source=source)
        self._send(request)
        return self._receive(START_SECONDS)

    def submit(self, job: Job) -> None:
        """Start a case. The parent is free until it asks for the `outcome`."""
        if self._process is None and self._opened:
            answer = self.open(self._opened)
            if isinstance(answer, Problem):
                raise OracleError(f"a new worker cannot load the subject again: {answer.message}")
        self._tuned = {}
        self._send(job)

    def has_answered(self) -> bool:
        return self._connection.poll()

    def outcome(self, timeout: float) -> Outcome:
        answer = self._receive(timeout)
        outcome = Outcome(problem=answer) if isinstance(answer, Problem) else answer
        if outcome.problem and outcome.problem.kind in FATAL:
            self.stop()
        return replace(outcome, tuned=tuple(self._tuned.values()))

    def stop(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._connection.close()
            self._log.close()
            self._process = None

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - it lasts as long as the process
        arguments = [json.dumps(_SEARCH_PATH), str(theirs.fileno()), *self._arguments]
        own = self._origin.environment if self._origin else {}
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-P", "-X", "faulthandler", "-c", _START, *arguments],
                # Threads that spin between operations would take a core from the parent.
                env={"OMP_WAIT_POLICY": "PASSIVE", **os.environ, **own},
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._connection = Connection(ours.detach())
        self._send(self._origin)

    def _send(self, message: Origin | Open | Job | None) -> None:
        with suppress(OSError, ValueError):  # a dead worker is reported by _receive
            if isinstance(message, Job):
                self._log.truncate(0)
            self._connection.send(message)

    def _receive(self, timeout: float) -> Any:
        assert self._process is not None
        give_up = time.monotonic() + MOST_TIMEOUTS * timeout
        try:
            while time.monotonic() < give_up and self._connection.poll(timeout):
                answer = self._connection.recv()
                if isinstance(answer, Tuned):
                    self._tuned[answer.kernel] = answer
                elif not isinstance(answer, Working):
                    return answer
            problem = Problem("hang", f"no result after {timeout:g} s")
        except (EOFError, OSError):
            problem = Problem("crash", self._last_words(self._process))
        self.stop()
        return problem

    def _last_words(self, process: subprocess.Popen[bytes]) -> str:
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        status = process.returncode or 0
        how = f"died of {signal.Signals(-status).name}" if status < 0 else f"exited with {status}"
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 65536))
        lines = self._log.read().decode(errors="replace").splitlines()
        # Python's fault handler prints the stack, innermost frame first.
        fatal = next((i for i, line in enumerate(lines) if line.startswith("Fatal Python")), None)
        printed = [line[:200] for line in lines[:fatal] if line.strip()][-3:]
        frames = [line.strip() for line in lines[fatal or 0 :] if line.startswith("  File ")]
        theirs = [frame for frame in frames if fatal is not None and is_users(frame)]
        return "\n".join([f"the worker {how}", *theirs[:1], *printed])
