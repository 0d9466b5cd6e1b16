"""A worker's loop over requests. It isolates faults, and is no sandbox for hostile code."""

import importlib.util
import re
import time
from contextlib import nullcontext, suppress
from multiprocessing.connection import Connection

from oracle.declare.op import DeclaredOp
from oracle.declare.subject import Subject
from oracle.declare.targets import load
from oracle.declare.without_gpu import imported_without_cuda
from oracle.emulators.triton import budget
from oracle.errors import OracleError, describe, no_module
from oracle.model.problem import Kind, Problem, Stop

from ..frameworks import Framework, autotune, start
from ..guards import run_guarded
from ..guards.dry_run import run_dry
from ..guards.probe import run_probe
from ..messages import (
    CaseRequest,
    Compiling,
    LoadRequest,
    NumbersRequest,
    Outcome,
    Ready,
    TurnRequest,
    Working,
)
from ..own_numbers import own_numbers
from ..pickling import unpickled_op
from ..provenance.audit import Audit
from ..timing import TimedCase
from ..transport import Channel

Loaded = tuple[str, DeclaredOp, Subject]  # a check file, an op of it, and a subject of that
BEAT_SECONDS = 0.25  # between heartbeats
_DEVICE_NAMES = {"gpu": "a GPU or another accelerator", "cuda": "a CUDA device"}


def serve(
    connection: Connection,
    framework_name: str,
    device: str | None,
    audit: Audit | None,
    for_timing: bool,
) -> None:
    with suppress(EOFError):  # the parent has gone
        try:
            framework = start(framework_name, device, is_guarded=not for_timing)
        except Stop as stop:
            channel = Channel(connection)
            while True:
                channel.receive()
                connection.send(stop.problem)
        _answer(connection, framework, audit, for_timing)


def _answer(
    connection: Connection, framework: Framework, audit: Audit | None, for_timing: bool
) -> None:
    last_beat = 0.0

    def beat() -> None:
        nonlocal last_beat
        if time.monotonic() - last_beat > BEAT_SECONDS:
            last_beat = time.monotonic()
            connection.send(Working())

    budget.on_progress, autotune.on_choice = beat, connection.send
    budget.on_compiling = lambda has_begun: connection.send(Compiling(has_begun))
    loaded: Loaded | None = None
    timed: TimedCase | None = None
    ready = Ready(
        framework.device,
        framework.accelerated,
        framework.captures,
        framework.device_kinds,
        framework.is_emulated,
        framework.capability,
    )
    channel = Channel(connection)
    while True:
        request = channel.receive()
        if timed and isinstance(request, TurnRequest):
            connection.send(timed.turn(request))
            continue
        if timed:
            timed = None
            framework.release()
        if loaded and for_timing and isinstance(request, CaseRequest):
            timed = TimedCase(framework, *loaded[1:], request)
            connection.send(timed.prepare())
            continue
        if loaded and isinstance(request, CaseRequest):
            last_beat = time.monotonic()
            connection.send(_run(framework, loaded, request, audit))
            continue
        if loaded and isinstance(request, NumbersRequest):
            function, backward = loaded[2].function, loaded[2].backward
            connection.send(own_numbers(function, backward and backward.function))
            continue
        try:
            loaded = _load(framework, request) if request else None
            connection.send(ready)
        except Stop as stop:
            connection.send(stop.problem)


def _run(framework: Framework, loaded: Loaded, case: CaseRequest, audit: Audit | None) -> Outcome:
    source, op, subject = loaded
    try:
        with audit.forbidding_borrowed(subject.function) if audit else nullcontext():
            run = run_probe if case.is_probe else run_dry if case.is_dry else run_guarded
            outcome = run(framework, op, subject, case)
    except Stop as stop:
        return Outcome(problem=stop.problem)
    is_empty = any(0 in spec.shape for spec in case.inputs.values())
    launched_nothing = not (outcome.steps or outcome.problem or is_empty or case.is_lenient)
    if launched_nothing and (error := imported_without_cuda.get(source)):
        message = (
            "it launched no Triton kernel, and may have fallen back to the CPU (to judge that, "
            f'declare device="cpu"). With CUDA available, its file cannot be imported: {error}'
        )
        return Outcome(problem=Problem(Kind.UNSUPPORTED, message))
    return outcome


def _load(framework: Framework, request: LoadRequest) -> Loaded:
    try:
        ops = (
            [unpickled_op(request.pickled, framework)] if request.pickled else load(request.source)
        )
        op = next(op for op in ops if op.name == request.op)
        subject = next(s for s in (*op.subjects, *op.trusted) if s.name == request.subject)
    except StopIteration:
        message = "its file declares other ops when it is loaded again"
        raise Stop(Kind.DECLARATION, message) from None
    except OracleError as error:
        raise Stop(Kind.DECLARATION, describe(error)) from None
    for requirement in subject.requires:
        if reason := _lacks(framework, requirement):
            raise Stop(Kind.MISSING, reason)
    framework.adopt(subject.function)
    return request.source, op, subject


def _lacks(framework: Framework, requirement: str) -> str | None:
    """Why one of a subject's `requires` is not met, if it is not."""
    if requirement in _DEVICE_NAMES:
        is_met = requirement in framework.device_kinds
        return None if is_met else f"it needs {_DEVICE_NAMES[requirement]}"
    if architecture := re.fullmatch(r"sm_?(\d+)(a?)", requirement):
        wanted, found = int(architecture[1]), framework.capability or 0
        # Code for sm90a runs on that architecture alone.
        fits = found == wanted if architecture[2] else found >= wanted
        return None if fits else f"it needs an NVIDIA device of {requirement}"
    try:
        found_module = importlib.util.find_spec(requirement) is not None
    except (ImportError, ValueError):
        found_module = False
    return None if found_module else no_module(requirement)
