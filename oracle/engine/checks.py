"""Running several checks, on workers that they share."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from oracle.declare.op import Op
from oracle.declare.subject import Subject
from oracle.declare.targets import Check
from oracle.declare.tolerances import policy_for
from oracle.declare.validate import about, require_known
from oracle.errors import OracleError
from oracle.generate.captured import is_for
from oracle.generate.casefile import CaseFile
from oracle.judge.verdict import Result
from oracle.run.client import Worker
from oracle.trial import Trial, Twin

from .agreement import require_agreement
from .settings import Settings
from .subject_run import Progress, SubjectRun


def run_checks(
    checks: Sequence[Check], settings: Settings, progress: Progress = lambda *_: None
) -> Iterator[Result]:
    """A result for each check. Most wrong declarations and files raise before a kernel has run."""
    workers: dict[tuple[str, str | None, bool], Worker] = {}

    def worker_for(subject: Subject, is_twin: bool = False) -> Worker:
        key = subject.framework, subject.device, is_twin
        workers[key] = workers.get(key) or Worker(subject.framework, subject.device)
        return workers[key]

    def prepare(check: Check) -> SubjectRun:
        policy = policy_for(check.op, settings.tolerances, settings.project_tolerances)
        trial = Trial(check, policy, worker_for(check.subject), settings.timeout)
        if other := _twin_of(check):
            trial.twin = Twin(replace(check, subject=other), worker_for(other, is_twin=True))
        return SubjectRun(
            trial, replace(settings, examples=False) if check.subject.trusted else settings
        )

    try:
        runs = [(check, prepare(check)) for check in _concerned(checks, settings.files)]
        not_compared: dict[Op, list[str]] = {}
        for check, run in runs:
            if check.op not in not_compared:
                ways = (prepare(replace(check, subject=way)) for way in check.op.trusted)
                results = (way.to_verdict(progress) for way in ways)
                not_compared[check.op] = require_agreement(results, not settings.files)
            result = run.to_verdict(progress)
            result.unchecked += not_compared[check.op]
            yield result
    finally:
        for worker in workers.values():
            worker.stop()


def _twin_of(check: Check) -> Subject | None:
    if (name := check.subject.same_bits_as) is None:
        return None
    others = {other.name: other for other in check.op.subjects if other is not check.subject}
    with about(f"{check.op.name} / {check.subject.name}"):
        require_known("subject in same_bits_as:", [name], others)
    return others[name]


def _concerned(checks: Sequence[Check], files: Sequence[CaseFile]) -> list[Check]:
    """With case files, only the checks that one of them is for."""
    for file in files:
        if checks and not any(is_for(check.op, file) for check in checks):
            held = (
                f"a case of {file.header.op}" if file.header.op else f"({', '.join(file.arrays)})"
            )
            ops = dict.fromkeys(
                f"{check.op.name}({', '.join(check.op.arrays)})" for check in checks
            )
            raise OracleError(f"{file.path} holds {held}, which fits none of {', '.join(ops)}")
    return [c for c in checks if not files or any(is_for(c.op, file) for file in files)]
