"""The parent's handle on a worker process, which it replaces after a crash or a hang."""

import os
import re
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from oracle import deadline
from oracle.errors import OracleError, is_user_code
from oracle.model.case import OwnNumbers
from oracle.model.problem import Kind, Problem

from .messages import (
    CaseRequest,
    Compiling,
    LoadRequest,
    NumbersRequest,
    Outcome,
    Ready,
    Times,
    Tuned,
    TurnRequest,
    Working,
)
from .mistakes import line_named_in
from .process import SEARCH_PATH, Child, frames_in, sanitizer, spawned
from .process.for_timing import VARIABLES as TIMING_VARIABLES
from .process.fork_server import forked
from .provenance import Origin
from .transport import Channel

EMULATED = "emulated"  # as a device: the simulated one, even where there is a GPU
START_SECONDS = 300
MOST_TIMEOUTS = 30  # that a case may last while the emulator keeps finishing programs
_NO_GPU = {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
_MAIN_MODULE = "oracle.worker.process.start"
_BY_SANITIZER = Kind.CRASH, Kind.MISSING  # how it looks when the sanitizer stops the worker


class Worker:
    """Runs subjects of one framework on one device. Its process starts at once, unawaited.

    With an `origin`, it runs the code of a commit or a release. One that is `for_timing` has no
    guards, and keeps its last case to be timed.
    """

    def __init__(
        self,
        framework: str,
        device: str | None,
        origin: Origin | None = None,
        search_path: Sequence[str] = SEARCH_PATH,
        sanitize: bool = False,
        for_timing: bool = False,
    ) -> None:
        self.sanitize, self._for_timing = sanitize, for_timing
        self._hidden_gpu = _NO_GPU if device == EMULATED else {}
        device, sanitize = (None, False) if device == EMULATED else (device, sanitize)
        self.is_sanitized = sanitize and sanitizer.applies_to(framework, device)
        self.waited = 0.0  # seconds that the parent has spent waiting for answers
        self._framework, self._device, self._origin = framework, device, origin
        self._search_path = search_path
        self.opened: LoadRequest | None = None
        self._child: Child | None = None
        self._tuned: dict[str, Tuned] = {}  # in the case that is running, by kernel
        self._start()

    def open(self, request: LoadRequest | None) -> Ready | Problem:
        """Load a subject. With None, only ask whether the framework has started."""
        if self._child is None:
            self._start()
        self.opened = request
        if request and self._origin:
            source = self._origin.sources.get(request.source, request.source)
            request = replace(request, source=source)
        self._send(request)
        if isinstance(answer := self._receive(START_SECONDS), Problem):
            self.opened = None
        return answer

    def submit(self, request: CaseRequest) -> None:
        """Start a case. The parent is free until it asks for the `outcome`."""
        self._reopen()
        self._tuned = {}
        self._send(request)

    def own_numbers(self) -> OwnNumbers:
        """The numbers in the subject's code, and in the modules that it has imported so far."""
        self._reopen()
        self._send(NumbersRequest())
        if isinstance(answer := self._receive(START_SECONDS), Problem):
            raise OracleError(f"a worker cannot read the subject's code: {answer.message}")
        return answer

    def times(self, request: TurnRequest, timeout: float) -> Times | Problem:
        self._send(request)
        return self._receive(timeout)

    def drop_case(self) -> None:
        """Have a worker for timing give back its case's memory."""
        if self._child:
            self.open(None)

    def has_answered(self) -> bool:
        assert self._child is not None
        return self._child.connection.poll()

    def outcome(self, timeout: float) -> Outcome:
        answer = self._receive(timeout)
        outcome = Outcome(problem=answer) if isinstance(answer, Problem) else answer
        if outcome.problem and outcome.problem.is_fatal:
            self.stop()
        return replace(outcome, tuned=tuple(self._tuned.values()))

    def stop(self) -> None:
        if self._child:
            self._child.close()
            self._child = None

    def _reopen(self) -> None:
        if self._child is None and self.opened:
            answer = self.open(self.opened)
            if isinstance(answer, Problem):
                raise OracleError(f"a new worker cannot load the subject again: {answer.message}")

    def _start(self) -> None:
        # Threads that spin between operations would take a core from the parent.
        waiting = {"OMP_WAIT_POLICY": os.environ.get("OMP_WAIT_POLICY", "PASSIVE")}
        own = self._origin.environment if self._origin else {}
        variables = {**waiting, **own, **(sanitizer.VARIABLES if self.is_sanitized else {})}
        variables |= self._hidden_gpu | (TIMING_VARIABLES if self._for_timing else {})
        # Forks share one layout of memory, whose luck would pass for a difference in speed.
        if self._origin or self.is_sanitized or self._for_timing or sys.platform != "linux":
            under = sanitizer.command() if self.is_sanitized else []
            self._child = spawned(_MAIN_MODULE, variables, None, self._search_path, under)
        else:
            self._child = forked(self._framework, variables, self._search_path)
        self._channel = Channel(self._child.connection)
        with suppress(OSError, ValueError):  # as in `_send`, but it has imported no NumPy yet
            self._child.connection.send(
                (self._framework, self._device, self._origin, self._for_timing)
            )

    def _send(self, message: object) -> None:
        assert self._child is not None
        with suppress(OSError, ValueError):  # a dead worker is reported by _receive
            if isinstance(message, CaseRequest):
                self._child.forget_printed()
            self._channel.send(message)

    def _receive(self, timeout: float) -> Any:
        assert self._child is not None
        child, start = self._child, time.monotonic()
        try:
            answer, is_lost = self._next_answer(timeout)
        except deadline.TimeIsUp:
            self.stop()  # its answer would be taken for the next case's
            raise
        self.waited += time.monotonic() - start
        problem = answer.problem if isinstance(answer, Outcome) else answer
        if self.is_sanitized and isinstance(problem, Problem) and problem.kind in _BY_SANITIZER:
            child.connection.close()  # it prints its report when the worker has ended
            answer, is_lost = sanitizer.first_error(child.last_words()[1]) or answer, True
        if is_lost:
            self.stop()
        return answer

    def _next_answer(self, timeout: float) -> tuple[Any, bool]:
        """Wait for an answer, past any heartbeats. Return it, and whether the worker is lost."""
        assert self._child is not None
        connection, give_up = self._child.connection, time.monotonic() + MOST_TIMEOUTS * timeout
        is_compiling = False
        try:
            while time.monotonic() < give_up and self._child.answers_within(timeout):
                answer = connection.recv()
                if isinstance(answer, Tuned):
                    self._tuned[answer.kernel] = answer
                elif isinstance(answer, Compiling):
                    is_compiling = answer.has_begun
                elif not isinstance(answer, Working):
                    return answer, False
                deadline.check()
            if is_compiling:
                text = f"it takes over {timeout:g} s to compile; --timeout gives it longer"
                return Problem(Kind.TOO_LARGE, text), True
            return Problem(Kind.HANG, f"no result after {timeout:g} s{_waiting(self._child)}"), True
        except (EOFError, OSError):
            return _crash(self._child), True


def _waiting(child: Child) -> str:
    """Lines that say where a worker is: in the subject's own code, or else in the guards."""
    frames = child.stack()
    guards = [frame for frame in frames if "/worker/guards/" in frame][:3]
    return "".join(f"\n{frame}" for frame in _own_frame(frames) or guards)


def _own_frame(frames: list[str]) -> list[str]:
    """The innermost frame in the subject's own code, if there is one."""
    return [frame for frame in frames if is_user_code(frame)][:1]


def _crash(child: Child) -> Problem:
    how, lines = child.last_words()
    # Python's fault handler prints the stack, innermost frame first.
    fatal = next((i for i, line in enumerate(lines) if line.startswith("Fatal Python")), None)
    printed = [line[:200] for line in lines[:fatal] if line.strip()][-3:]
    theirs = [] if fatal is None else _own_frame(frames_in(lines[fatal:]))
    quoted = "".join(f"\n{line}" for line in [*theirs, *printed])
    named = re.search(r"\b(\w+(?:Error|Exception)|SIG[A-Z]+)\b", quoted)
    error_type, line = child.fatal_signal or (named[1] if named else None), line_named_in(quoted)
    return Problem(Kind.CRASH, f"the worker {how}{quoted}", line=line, error_type=error_type)
