"""Loading a subject in its worker, and what the report says of where it then ran."""

from collections.abc import Iterator
from importlib.util import find_spec

from oracle.errors import DeclarationError, no_module, short_path
from oracle.judge.verdict import Result
from oracle.run.messages import Open, Problem, Ready
from oracle.trial import Trial

from .tally import Tally


def open_subject(trial: Trial, tally: Tally) -> Ready | None:
    """None if something that it needs is missing. The tally then says what."""
    check = trial.check
    answer = trial.worker.open(Open(check.source, check.op.name, check.subject.name))
    if not isinstance(answer, Problem):
        if trial.twin:
            trial.twin.open()
        tally.framework = answer
        return answer
    if answer.kind != "missing":
        raise DeclarationError(f"a worker cannot load {short_path(check.source)}: {answer.message}")
    framework = trial.worker.open(None)
    tally.framework = framework if isinstance(framework, Ready) else None
    # Its extra brings torch too, so it is the one to name when both are missing.
    lacks_triton = "triton" in check.subject.requires and not find_spec("triton")
    tally.result.reason = no_module("triton") if lacks_triton else answer.message
    return None


def record_setting(result: Result, trial: Trial, ready: Ready) -> None:
    """Once cases have run: the device, the claims that held, and what could not be checked."""
    interpreted = trial.steps > 0 and trial.check.subject.framework == "torch"
    result.device = ready.device + " (Triton interpreter)" * interpreted
    is_sanitized = trial.worker.is_sanitized and ready.is_on("cuda")
    result.device += ", under compute-sanitizer" * is_sanitized
    result.unchecked = list(_unchecked(trial, ready, result))
    result.claims = [
        f"batch invariant along {own.dim}, in {', '.join(sorted(own.compared))}"
        for own in trial.batches
        if own.compared and not result.failure
    ]


def _unchecked(trial: Trial, ready: Ready, result: Result) -> Iterator[str]:
    subject, twin, sanitize = trial.check.subject, trial.twin, trial.worker.sanitize
    yield from sorted(trial.unchecked)
    if "cuda_graph" in subject.claims and not ready.captures:
        needs = "a torch or CuPy subject on a CUDA device" + ", and no --sanitize" * sanitize
        yield f"the claim cuda_graph, which needs {needs}"
    if sanitize and not (trial.worker.is_sanitized and ready.is_on("cuda")):
        yield "with compute-sanitizer, which sees only CUDA devices"
    for batches in trial.batches if not result.failure else ():
        yield from batches.unchecked()
    if trial.check.op.stepping and not trial.resumed and not (result.failure or subject.trusted):
        yield "that a run can be cut and resumed: no case splits into calls that its domain admits"
    if trial.unjudged:
        state = ", ".join(trial.unjudged)
        yield f"the state ({state}) against the reference, since rule: signal is for signals"
    if twin and not twin.compared and not result.failure:
        why = twin.obstacle.splitlines()[0]
        yield f"the same bits as {twin.check.subject.name}, which did not run: {why}"
