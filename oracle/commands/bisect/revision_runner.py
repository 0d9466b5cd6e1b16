"""Running the case of the fault that is sought on one revision's code."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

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

from ..revisions.history import RevisionHistory, Unusable, relative

LEAST_RUNS = 10  # of the case in one process, before it has passed there
_IMPORT_ERRORS = "ImportError", "ModuleNotFoundError", "SyntaxError", "IndentationError", "TabError"
# One fault may show as several kinds.
_ALIKE = {**dict.fromkeys(WRONG_RESULTS, Kind.VALUE), Kind.OUT_OF_BOUNDS: Kind.CRASH}


@dataclass(frozen=True)
class SoughtFault:
    """The fault that a bisection follows: a subject, a case, and how that fails."""

    check: Check
    file: CaseFile
    own_check_file: bool  # whether each commit's own is run, in place of the user's
    problem: Problem | None = None  # at the bad end, once it is seen there

    def shows_as(self, problem: Problem) -> bool:
        """Whether a problem is this fault: of a like kind and, if an exception, the same type."""
        sought = self.problem or problem
        if sought.kind == Kind.EXCEPTION and sought.error_type not in (None, problem.error_type):
            return False
        one, other = (_ALIKE.get(x.kind, x.kind) for x in (problem, sought))
        return is_fault(problem) and one == other


class Repeats(NamedTuple):
    """How often one process ran the case, and the problem that stopped it, if any."""

    runs: int
    problem: Problem | None


@dataclass(frozen=True)
class RevisionRunner:
    """Runs engines whose workers load a revision's code, in place of the user's."""

    history: RevisionHistory
    settings: Settings

    @contextmanager
    def engine(
        self, commit: str, checks: Sequence[Check], own: bool
    ) -> Iterator[tuple[Engine, Origin]]:
        origin = self.history.prepare(commit, checks, own)
        with Engine(self.settings, partial(Worker, origin=origin)) as engine:
            yield engine, origin

    def run(self, commit: str, fault: SoughtFault, runs: int, seconds: float = math.inf) -> Repeats:
        """Repeat the case in a fresh process. It raises `Unusable` if that gives no verdict."""
        with self.engine(commit, [fault.check], fault.own_check_file) as (engine, origin):
            runner = load(engine.runner(fault.check), origin)
            runs, problem = self.repeat(runner, fault, runs, time.monotonic() + seconds)
        if problem:
            problem = replace(problem, message=relative(problem.message, origin))
            if not is_fault(problem):
                raise Unusable(problem.message)
        self.history.require_provenance(origin)
        return Repeats(runs, problem)

    def repeat(self, runner: Runner, fault: SoughtFault, runs: int, deadline: float) -> Repeats:
        """Run the case under every tuning, until it has a problem or runs or time are up."""
        op, subject = fault.check.op, fault.check.subject
        cases = [adapt(op, subject, case) for case in cases_in(op, fault.file)]
        if not (cases := [case for case in cases if runner.domain.holds(case)]):
            raise Unusable("the case is outside the subject's domain")
        # A deadlock that comes by chance may be the very fault that is sought.
        sweeper = Sweeper(runner, [], self.settings.seed, len(cases), excuses_a_stall=False)
        for run in range(1, runs + 1):
            for case in cases:
                if problem := sweeper.run_unlimited(case).problem:
                    return Repeats(run, problem)
            if fault.problem and fault.problem.kind == Kind.DIFFERENT_BITS:
                _require_compared(sweeper.runner)
            if run >= LEAST_RUNS and time.monotonic() > deadline:
                break
        return Repeats(run, None)


def is_fault(problem: Problem) -> bool:
    """Whether it shows a wrong kernel, and not one that a subject cannot import when called."""
    is_late_import = problem.kind == Kind.EXCEPTION and problem.error_type in _IMPORT_ERRORS
    return problem.kind not in NOT_FAILURES and not is_late_import


def load(runner: Runner, origin: Origin) -> Runner:
    runner, answer = runner.load()
    if isinstance(answer, Problem):
        raise Unusable(relative(answer.message, origin))
    return runner


def _require_compared(runner: Runner) -> None:
    for claim in runner.history.properties:
        if isinstance(claim, SameBits) and not claim.has_compared:
            raise Unusable(f"{claim.other.subject.name} does not run: {claim.obstacle}")
