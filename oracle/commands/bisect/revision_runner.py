"""Running the case of the fault that is sought on one version's code."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from oracle.cases.fill import adapt
from oracle.declare.targets import Check
from oracle.engine import Engine
from oracle.gate.properties.same_bits import SameBits
from oracle.gate.runner import Runner
from oracle.gate.settings import Settings
from oracle.gate.sweeper import Sweeper
from oracle.model.problem import NOT_FAILURES, WRONG_RESULTS, Kind, Problem
from oracle.storage.captured import cases_in
from oracle.storage.case_files import CaseFile
from oracle.worker.client import Worker
from oracle.worker.provenance import Origin

from . import History, Unusable

_CANNOT_IMPORT = re.compile(r"\b(Import|ModuleNotFound|Syntax|Indentation|Tab)Error: ")
_EXCEPTION = re.compile(r"(?:.*?:\d+: )?(\w+)")
_ALIKE = {**dict.fromkeys(WRONG_RESULTS, Kind.VALUE), Kind.OUT_OF_BOUNDS: Kind.CRASH}
LEAST_RUNS = 10  # of the case in one process, before it has passed there


@dataclass(frozen=True)
class Fault:
    check: Check
    file: CaseFile
    own: bool  # whether each commit's own check file is run, in place of the user's
    problem: Problem | None = None  # at the bad end, once it is seen there

    def shows_as(self, problem: Problem) -> bool:
        return is_fault(problem) and _manner(problem) == _manner(self.problem or problem)


def is_fault(problem: Problem) -> bool:
    """A subject may import its kernel only when it is called."""
    late_import = problem.kind == Kind.EXCEPTION and _CANNOT_IMPORT.search(problem.message)
    return problem.kind not in NOT_FAILURES and not late_import


def _manner(problem: Problem) -> str:
    if problem.kind == Kind.EXCEPTION and (named := _EXCEPTION.match(problem.message)):
        return named[1]
    return _ALIKE.get(problem.kind, problem.kind)


@dataclass(frozen=True)
class Round:
    """The case in one fresh process, again and again until it has a problem."""

    runs: int
    problem: Problem | None


@dataclass(frozen=True)
class RevisionRunner:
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
            runner = load(engine.runner(fault.check), origin)
            done = self._repeat(runner, fault, runs, time.monotonic() + seconds)
        problem = done.problem and replace(
            done.problem, message=plain(done.problem.message, origin)
        )
        if problem and not is_fault(problem):
            raise Unusable(problem.message)
        self.history.require_provenance(origin)
        return replace(done, problem=problem)

    def _repeat(self, runner: Runner, fault: Fault, runs: int, deadline: float) -> Round:
        op, subject = fault.check.op, fault.check.subject
        cases = [adapt(op, subject, case) for case in cases_in(op, fault.file)]
        if not (cases := [case for case in cases if runner.domain.holds(case)]):
            raise Unusable("the case is outside the subject's domain")
        sweeper = Sweeper(runner, [], self.settings.seed, len(cases))
        for run in range(1, runs + 1):
            for case in cases:
                if problem := sweeper.run_unlimited(case).problem:
                    return Round(run, problem)
            if fault.problem and fault.problem.kind == Kind.DIFFERENT_BITS:
                _require_compared(sweeper.runner)
            if run >= LEAST_RUNS and time.monotonic() > deadline:
                break
        return Round(run, None)


def load(runner: Runner, origin: Origin) -> Runner:
    runner, answer = runner.load()
    if isinstance(answer, Problem):
        raise Unusable(plain(answer.message, origin))
    return runner


def _require_compared(runner: Runner) -> None:
    for claim in runner.history.properties:
        if isinstance(claim, SameBits) and not claim.has_compared:
            raise Unusable(f"{claim.other.subject.name} does not run: {claim.obstacle}")


def plain(message: str, origin: Origin) -> str:
    """Without the scratch folder, which is gone by the time that anyone reads it."""
    return message.replace(f"{origin.copy}/", "")
