"""Running several checks, on workers that they share."""

from collections.abc import Iterator, Sequence

from oracle.declare.targets import Check
from oracle.declare.tolerances import policy_for
from oracle.errors import OracleError
from oracle.generate.captured import is_for
from oracle.generate.casefile import CaseFile
from oracle.judge.verdict import Result
from oracle.run.client import Worker
from oracle.trial import Trial

from .settings import Settings
from .subject_run import Progress, SubjectRun


def run_checks(
    checks: Sequence[Check], settings: Settings, progress: Progress = lambda *_: None
) -> Iterator[Result]:
    """A result for each check. Most wrong declarations and files raise before a kernel has run."""
    workers: dict[tuple[str, str | None], Worker] = {}
    try:
        runs = []
        for check in _concerned(checks, settings.files):
            key = check.subject.framework, check.subject.device
            workers[key] = workers.get(key) or Worker(*key)
            policy = policy_for(check.op, settings.tolerances, settings.project_tolerances)
            runs.append(SubjectRun(Trial(check, policy, workers[key], settings.timeout), settings))
        for run in runs:
            yield run.to_verdict(progress)
    finally:
        for worker in workers.values():
            worker.stop()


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
