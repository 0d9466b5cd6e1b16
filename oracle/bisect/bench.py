"""Running the engine on one version's code."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from oracle.declare.targets import Check
from oracle.engine import Engine, Settings
from oracle.engine.tunings import Tunings
from oracle.generate.captured import cases_in
from oracle.generate.fill import adapt
from oracle.run.client import Worker
from oracle.run.messages import Open, Problem
from oracle.run.origin import Origin
from oracle.trial import Trial

from .fault import Fault, is_fault
from .history import History, Unusable

LEAST_RUNS = 10  # of the case in one process, before it has passed there


@dataclass(frozen=True)
class Round:
    """The case in one fresh process, again and again until it has a problem."""

    runs: int
    problem: Problem | None


@dataclass(frozen=True)
class Bench:
    history: History
    settings: Settings

    @contextmanager
    def engine(
        self, commit: str, checks: Sequence[Check], own: bool
    ) -> Iterator[tuple[Engine, Origin]]:
        origin = self.history.prepare(commit, checks, own)
        with Engine(self.settings, partial(Worker, origin=origin)) as engine:
            yield engine, origin

    def round(self, commit: str, fault: Fault, runs: int, seconds: float = float("inf")) -> Round:
        """It raises `Unusable` where the version gives no verdict."""
        with self.engine(commit, [fault.check], fault.own) as (engine, origin):
            trial = engine.trial(fault.check)
            load(trial, origin)
            done = self._repeat(trial, fault, runs, time.monotonic() + seconds)
        problem = done.problem and replace(
            done.problem, message=plain(done.problem.message, origin)
        )
        if problem and not is_fault(problem):
            raise Unusable(problem.message)
        self.history.require_provenance(origin)
        return replace(done, problem=problem)

    def _repeat(self, trial: Trial, fault: Fault, runs: int, deadline: float) -> Round:
        op, subject = fault.check.op, fault.check.subject
        cases = [adapt(op, subject, case) for case in cases_in(op, fault.file)]
        if not (cases := [case for case in cases if trial.domain.holds(case)]):
            raise Unusable("the case is outside the subject's domain")
        tunings = Tunings(trial, len(cases), self.settings.seed)
        for run in range(1, runs + 1):
            for case in cases:
                if problem := tunings.attempt(case, every=True).problem:
                    return Round(run, problem)
            if (
                trial.twin
                and not trial.twin.compared
                and fault.problem
                and fault.problem.kind == "different_bits"
            ):
                raise Unusable(
                    f"{trial.twin.check.subject.name} does not run: {trial.twin.obstacle}"
                )
            if run >= LEAST_RUNS and time.monotonic() > deadline:
                break
        return Round(run, None)


def load(trial: Trial, origin: Origin) -> None:
    check = trial.check
    answer = trial.worker.open(Open(check.source, check.op.name, check.subject.name))
    if isinstance(answer, Problem):
        raise Unusable(plain(answer.message, origin))
    if trial.twin:
        trial.twin.open()


def plain(message: str, origin: Origin) -> str:
    """Without the scratch folder, which is gone by the time that anyone reads it."""
    return message.replace(f"{origin.copy}/", "")
