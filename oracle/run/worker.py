"""The worker process. It isolates faults; it is no sandbox for hostile code."""

import ctypes
import importlib.util
import os
import re
import signal
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from oracle.declare.op import Op
from oracle.declare.subject import Subject
from oracle.declare.targets import load
from oracle.errors import OracleError, describe

from . import autotune
from .frameworks import Framework, start
from .guard import run_guarded
from .interpreter import budget
from .messages import Job, Open, Ready, Stop, Working

BEAT_SECONDS = 0.25

_PR_SET_PDEATHSIG = 1


def main() -> None:
    descriptor, framework_name, device = sys.argv[2:]
    sys.argv[1:] = []  # a check file may parse its own
    if sys.platform == "linux":  # die with the parent, even in the middle of a hung kernel
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    os.set_inheritable(int(descriptor), False)
    connection = Connection(int(descriptor))
    with suppress(EOFError):  # the parent has gone
        try:
            framework = start(framework_name, device or None)
        except Stop as stop:
            while True:
                connection.recv()
                connection.send(stop.problem)
        _serve(connection, framework)


def _serve(connection: Connection, framework: Framework) -> None:
    last_beat = 0.0

    def beat() -> None:
        nonlocal last_beat
        if time.monotonic() - last_beat > BEAT_SECONDS:
            last_beat = time.monotonic()
            connection.send(Working())

    budget.on_progress, autotune.on_choice = beat, connection.send
    opened: tuple[Op, Subject] | None = None
    while True:
        request = connection.recv()
        if opened and isinstance(request, Job):
            last_beat = time.monotonic()
            connection.send(run_guarded(framework, *opened, request))
            continue
        try:
            opened = _open(framework, request) if request else None
            connection.send(Ready(framework.device, framework.accelerated, framework.captures))
        except Stop as stop:
            connection.send(stop.problem)


def _open(framework: Framework, request: Open) -> tuple[Op, Subject]:
    try:
        op = next(op for op in load(request.source) if op.name == request.op)
        subject = next(s for s in (*op.subjects, *op.trusted) if s.name == request.subject)
    except StopIteration:
        raise Stop("declaration", "its file declares other ops when it is loaded again") from None
    except OracleError as error:
        raise Stop("declaration", describe(error)) from None
    for requirement in subject.requires:
        if reason := _lacks(framework, requirement):
            raise Stop("missing", reason)
    return op, subject


def _lacks(framework: Framework, requirement: str) -> str | None:
    if requirement == "cuda":
        return None if framework.capability else "it needs a CUDA device"
    if architecture := re.fullmatch(r"sm_?(\d+)(a?)", requirement):
        wanted, found = int(architecture[1]), framework.capability or 0
        # Code for sm90a runs on that architecture alone.
        fits = found == wanted if architecture[2] else found >= wanted
        return None if fits else f"it needs a CUDA device of {requirement}"
    try:
        found_module = importlib.util.find_spec(requirement) is not None
    except (ImportError, ValueError):
        found_module = False
    return None if found_module else f"it needs the module {requirement}, which is not installed"
