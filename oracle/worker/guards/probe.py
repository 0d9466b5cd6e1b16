"""A probe: the wrapper's forward pass runs as far as its first launch, unless it refuses."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from oracle.declare.op import DeclaredOp
from oracle.declare.subject import Subject
from oracle.emulators.triton.watch import FirstLaunch, LaunchWatch
from oracle.model.problem import Kind, Stop

from ..frameworks import Framework, autotune
from ..messages import CaseRequest, Outcome
from ..mistakes import LIBRARIES, is_raised
from .case_run import CaseRun


def run_probe(
    framework: Framework, op: DeclaredOp, subject: Subject, request: CaseRequest
) -> Outcome:
    """A refusal comes back as `DECLINED`."""
    autotune.begin(request.tuning.config)
    run, failed = CaseRun(framework, op, subject, request), list[str]()
    try:
        buffers = run.new_buffers()
        buffers.load(request.values, 0)
        watched = run.watched(0, asked=LaunchWatch(is_probe=True))
        with suppress(FirstLaunch), watched, _noting_failed_calls(failed):
            buffers.forward()
    except (Stop, SystemExit, Exception) as error:
        problem = run.problem_of(error)
        is_refusal = problem.kind == Kind.EXCEPTION and not problem.is_mistake
        is_refusal = is_refusal and _is_the_wrappers_own(error, failed)
        return Outcome(problem=replace(problem, kind=Kind.DECLINED) if is_refusal else problem)
    return Outcome()


def _is_the_wrappers_own(error: BaseException, failed: list[str]) -> bool:
    """Whether its own Python or its own extension has raised, and not a library that it calls."""
    if not is_raised(error):
        last = failed[-1] if failed else "torch"
        is_custom_op = last.startswith("torch._ops.") and not last.endswith(".aten")
        return is_custom_op or last.partition(".")[0] not in LIBRARIES
    frame = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][-1]
    is_check = frame.f_code.co_name in ("_assert", "_check_with")  # torch's, for wrappers to call
    return is_check or frame.f_globals.get("__name__", "").partition(".")[0] not in LIBRARIES


@contextmanager
def _noting_failed_calls(modules: list[str]) -> Iterator[None]:
    """List the module of each compiled function that raises. No traceback shows it."""

    def note(frame: Any, event: str, function: Any) -> None:
        if event == "c_exception":
            modules.append(getattr(function, "__module__", None) or "builtins")

    sys.setprofile(note)
    try:
        yield
    finally:
        sys.setprofile(None)
