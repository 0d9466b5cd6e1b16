"""Running several checks, on workers that they share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

from oracle.errors import about, require_known

from .declare.op import DeclaredOp
from .declare.subject import Subject
from .declare.targets import Check
from .declare.tolerances import Policy, policy_for
from .errors import OracleError
from .gate.agreement import require_agreement
from .gate.properties.same_bits import Twin
from .gate.runner import Runner
from .gate.settings import Settings
from .gate.subject_run import OnFault, Progress, SubjectRun, silently
from .model.result import Result
from .storage.captured import Regressions, is_for
from .storage.case_files import CaseFile
from .worker.client import Worker

NewWorker = Callable[[str, str | None], Worker]  # for a framework and a device


class Engine:
    """Its workers are shared by all checks. `new_worker` decides whose code they run."""

    def __init__(self, settings: Settings, new_worker: NewWorker | None = None) -> None:
        self.settings = settings
        self._new_worker = new_worker or partial(Worker, sanitize=settings.sanitize)
        self._workers: dict[tuple[str, str | None, bool], Worker] = {}
        self._not_compared: dict[DeclaredOp, list[str]] = {}
        self._regressions = Regressions(settings.project)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop its workers. Any that is needed again starts afresh."""
        for worker in self._workers.values():
            worker.stop()

    def runner(self, check: Check) -> Runner:
        settings = self.settings
        runner = Runner(
            check, policy_of(check.op, settings), self._worker_for(check.subject), settings.timeout
        )
        if other := _twin_of(check):
            runner.twin = Twin(replace(check, subject=other), self._worker_for(other, is_twin=True))
        return runner

    def run(
        self,
        checks: Sequence[Check],
        progress: Progress = silently,
        on_fault: OnFault = lambda *_: None,
    ) -> Iterator[Result]:
        """A result for each. Most wrong declarations and files raise before a kernel has run."""
        runs = [(check, self._prepare(check, self.settings)) for check in checks]
        for check, run in runs:
            not_compared = self.test_reference(check, progress)
            result = run.to_verdict(progress, on_fault)
            result.unchecked += not_compared
            yield result

    def test_reference(self, check: Check, progress: Progress = silently) -> list[str]:
        """Against its op's `agrees_with`, once. It returns what was not compared."""
        if check.op not in self._not_compared:
            settings = replace(self.settings, examples=False, fail_fast=True)
            ways = (replace(check, subject=way) for way in check.op.trusted)
            results = (self._prepare(way, settings).to_verdict(progress) for way in ways)
            self._not_compared[check.op] = require_agreement(results, not settings.files)
        return self._not_compared[check.op]

    def _prepare(self, check: Check, settings: Settings) -> SubjectRun:
        given = [file for file in settings.files if is_for(check.op, file)]
        files = given if settings.files else self._regressions.of(check.op)
        return SubjectRun(self.runner(check), settings, files)

    def _worker_for(self, subject: Subject, is_twin: bool = False) -> Worker:
        key = subject.framework, subject.device, is_twin
        if key not in self._workers:
            self._workers[key] = self._new_worker(subject.framework, subject.device)
        return self._workers[key]


def policy_of(op: DeclaredOp, settings: Settings) -> Policy:
    return policy_for(op, settings.tolerances, settings.project.tolerances)


def _twin_of(check: Check) -> Subject | None:
    if (name := check.subject.same_bits_as) is None:
        return None
    others = {other.name: other for other in check.op.subjects if other is not check.subject}
    with about(f"{check.op.name} / {check.subject.name}"):
        require_known("subject in same_bits_as:", [name], others)
    return others[name]


def concerned(checks: Sequence[Check], files: Sequence[CaseFile]) -> list[Check]:
    """With case files, only the checks that one of them is for."""
    for file in files:
        if checks and not any(is_for(check.op, file) for check in checks):
            held = (
                f"a case of {file.header.op}" if file.header.op else f"({', '.join(file.arrays)})"
            )
            ops = dict.fromkeys(
                f"{check.op.name}({', '.join(check.op.arrays)})" for check in checks
            )
            raise OracleError(
                f"{file.path} holds {held}, which fits none of {', '.join(ops)}"
                "; a case holds each array of one op under its name, and no others"
            )
    return [c for c in checks if not files or any(is_for(c.op, file) for file in files)]
