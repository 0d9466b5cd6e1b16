"""The engine that every command drives: the gate and its diagnosis, on shared workers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from .declare.op import DeclaredOp
from .declare.subject import Subject
from .declare.targets import Check
from .declare.tolerance_file import policy_for
from .declare.tolerances import Policy
from .diagnose.findings import Findings
from .errors import OracleError
from .gate.agreement import AgreementRunner, require_agreement
from .gate.runner import Runner
from .gate.settings import Settings
from .gate.subject_run import OnFault, Progress, SubjectRun, silently
from .machine import keep_freed_memory
from .model.result import Result
from .storage.captured import Regressions, is_for
from .storage.case_files import CaseFile
from .worker.client import Worker

NewWorker = Callable[[str, str | None], Worker]  # for a framework and a device


class Engine:
    """Takes checks to their results. Give `new_worker` to run another revision's code."""

    def __init__(self, settings: Settings, new_worker: NewWorker | None = None) -> None:
        keep_freed_memory()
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

    def run(
        self,
        checks: Sequence[Check],
        progress: Progress = silently,
        on_fault: OnFault = lambda *_: None,
    ) -> Iterator[Result]:
        """Yield each check's result. Most wrong declarations and files raise before the first."""
        runs = [(check, self._prepare(check, self.settings)) for check in checks]
        for check, run in runs:
            not_compared = self.test_reference(check, progress)
            result = run.to_verdict(progress, on_fault)
            result.unchecked += not_compared
            yield result

    def run_at(self, check: Check, size: Mapping[str, Any]) -> Result:
        """A check's result at one size alone, which is given as an op's examples are."""
        settings = replace(self.settings, sizes=[size], examples=True)
        run = SubjectRun(check, self.runner(check), settings, [], Findings(settings))
        return run.to_verdict(silently)

    def runner(self, check: Check) -> Runner:
        """A runner for a check's first case, on this engine's workers."""
        policy, worker = policy_of(check.op, self.settings), self._worker_for(check.subject)
        second_worker = partial(self._worker_for, is_second=True)
        runner_class = AgreementRunner if check.is_trusted else Runner
        return runner_class.of(check, policy, worker, self.settings.timeout, second_worker)

    def test_reference(self, check: Check, progress: Progress = silently) -> list[str]:
        """Test an op's reference against its `agrees_with`, once. Return what was not compared."""
        if check.op not in self._not_compared:
            settings = replace(self.settings, examples=False, fail_fast=True)
            ways = (replace(check, subject=way) for way in check.op.trusted)
            runs = (self._prepare(way, settings) for way in ways)
            results = (run.to_verdict(progress) for run in runs)
            self._not_compared[check.op] = require_agreement(results, not settings.files)
        return self._not_compared[check.op]

    def _prepare(self, check: Check, settings: Settings) -> SubjectRun:
        given = [file for file in settings.files if is_for(check.op, file)]
        files = given if settings.files else self._regressions.of(check.op)
        return SubjectRun(check, self.runner(check), settings, files, Findings(settings))

    def _worker_for(self, subject: Subject, is_second: bool = False) -> Worker:
        key = subject.framework, subject.device, is_second
        if key not in self._workers:
            self._workers[key] = self._new_worker(subject.framework, subject.device)
        return self._workers[key]


def policy_of(op: DeclaredOp, settings: Settings) -> Policy:
    return settings.policy or policy_for(op, settings.tolerances, settings.project.tolerances)


def checks_for_files(checks: Sequence[Check], files: Sequence[CaseFile]) -> list[Check]:
    """The checks that one of the case files is for, or all of them if there are no files."""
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
