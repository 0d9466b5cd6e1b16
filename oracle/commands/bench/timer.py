"""Timing one version of the code: the user's own, or a revision's."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

from oracle.cases.repeat import make_case
from oracle.cases.sweep import gate_recipes
from oracle.declare.targets import Check
from oracle.engine import Engine
from oracle.errors import DeclarationError, TooLarge
from oracle.gate.requests import load_request, request_for
from oracle.gate.runner import Runner, judge_values
from oracle.gate.settings import Settings
from oracle.model.case import Case, Tuning
from oracle.model.problem import NOT_FAILURES, Kind, Problem
from oracle.model.result import Result
from oracle.report.wording import gist
from oracle.worker.client import Worker
from oracle.worker.messages import CaseRequest, Ready, Times, TurnRequest
from oracle.worker.provenance import Origin

from ..revisions.history import RevisionHistory, Unusable, relative
from .workload import Size, Workload

TUNING_TIMEOUTS = 10  # for a first call, in which the autotuner compiles and times every config
_UNGUARDED = "with no guards and its own autotuner"
_EMULATED = "its kernel would run in an emulator here"


class NotTimed(Unusable):
    """Why a workload gets no time. `result` is the gate's, if that is the reason."""

    def __init__(self, why: str, result: Result | None = None, is_wrong: bool = False) -> None:
        super().__init__(why)
        self.result, self.is_wrong = result, is_wrong

    @property
    def verdict(self) -> str:
        is_open = self.result and self.result.verdict == "inconclusive"
        return "fail" if self.is_wrong else "inconclusive" if is_open else "not_run"


class Checkout(NamedTuple):
    history: RevisionHistory
    origin: Origin
    label: str


class Timer:
    """Runs one version's workloads, in the gate and then in workers with no guards.

    `admit` gates a workload once. While it is `prepared` in a worker, each `turn` times it.
    """

    def __init__(self, settings: Settings, checkout: Checkout | None = None) -> None:
        self.settings, self._checkout = replace(settings, fail_fast=True), checkout
        origin = checkout.origin if checkout else None
        self._new_worker = partial(Worker, origin=origin)
        self._gate = Engine(self.settings, self._new_worker)
        self._workers: dict[tuple[str, str | None, int], Worker] = {}
        self._requests: dict[Workload, CaseRequest] = {}
        self._unjudged: dict[Workload, tuple[Runner, Case]] = {}
        self._passed: list[tuple[Check, Size]] = []  # by the gate
        self._prepared: dict[Workload, Worker] = {}
        self.devices: dict[Workload, str] = {}

    @classmethod
    def of_revision(
        cls,
        settings: Settings,
        history: RevisionHistory,
        commit: str,
        checks: Collection[Check],
        own: bool,
    ) -> Self:
        """A revision's timer. It serves until the history is next asked to `prepare`."""
        origin = history.prepare(commit, checks, own)
        return cls(settings, Checkout(history, origin, history.describe(commit).label))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """End its processes. The next workload is prepared in a fresh one."""
        self._gate.close()
        while self._workers:
            self._workers.popitem()[1].stop()

    def admit(self, work: Workload) -> None:
        """Raise `NotTimed` unless the subject really runs here, and passes the gate at its size."""
        if not (recipe := work.recipe):
            raise NotTimed("its `dims`, `dtypes`, `where` or `supports` leave out that size")
        runner, ready = self._gate.runner(work.check).load()
        if isinstance(ready, Problem):
            if ready.kind != Kind.MISSING and not self._checkout:
                raise DeclarationError(f"a worker cannot load {work.check.source}: {ready.message}")
            raise self._because(ready.message)
        self.devices[work] = ready.device
        if ready.is_emulated:
            raise NotTimed(_EMULATED)
        try:
            for small in gate_recipes(runner.domain, 0, 1):  # which spares making the large case
                self._require_real(runner, ready, make_case(runner.domain, small))
            case = make_case(runner.domain, replace(recipe, seed=self.settings.seed))
            self._require_real(runner, ready, case)
        except TooLarge as error:
            raise NotTimed(str(error)) from None
        if (work.check, work.size) not in self._passed:
            result = self._gate.run_at(work.check, work.size)
            if result.verdict != "pass":
                why = f"it does not pass there: {gist(result)}"
                raise self._because(why, result, is_wrong=result.label == "fail")
            self._passed.append((work.check, work.size))
        if self._checkout:
            try:
                self._checkout.history.require_provenance(self._checkout.origin)
            except Unusable as reason:
                raise self._because(str(reason)) from None
        case = replace(case, tuning=Tuning(work.params))
        self._requests[work] = request_for(work.check, case, False, None)
        self._unjudged[work] = runner, case

    def start(self, works: Sequence[Workload]) -> dict[Workload, Worker]:
        """A worker for each, so that they can take turns. New ones start at once, unawaited."""
        found: dict[Workload, Worker] = {}
        for work in works:
            kind = work.check.subject.framework, work.check.subject.device
            key = *kind, sum(x.check.subject.framework == kind[0] for x in found)
            if key not in self._workers:
                self._workers[key] = self._new_worker(*kind, for_timing=True)
            found[work] = self._workers[key]
        return found

    @contextmanager
    def prepared(self, work: Workload, worker: Worker) -> Iterator[None]:
        """Compile and tune a workload. The first time, judge what it gives with no guards too."""
        if isinstance(ready := worker.open(load_request(work.check)), Problem):
            raise self._because(ready.message)
        worker.submit(self._requests[work])
        outcome = worker.outcome(TUNING_TIMEOUTS * self.settings.timeout)
        if outcome.problem:
            raise self._stopped(work, ready, outcome.problem)
        if unjudged := self._unjudged.pop(work, None):
            for wrong in judge_values(unjudged[0].expect(unjudged[1]), outcome)[2]:
                raise self._stopped(work, ready, wrong)
        self._prepared[work] = worker
        try:
            yield
        except (KeyboardInterrupt, SystemExit):
            worker.stop()  # it may be in the middle of a turn
            raise
        finally:
            self._prepared.pop(work).drop_case()

    def turn(self, work: Workload, request: TurnRequest) -> Times:
        times = self._prepared[work].times(request, self.settings.timeout)
        if isinstance(times, Problem):
            self._prepared[work].stop()
            raise self._because(
                f"{_UNGUARDED}, {times.message}", is_wrong=times.kind not in NOT_FAILURES
            )
        return times

    def _require_real(self, runner: Runner, ready: Ready, case: Case) -> None:
        """Run a case with a budget that ends the emulator's first launch."""
        if ready.accelerated and ready.captures:
            return
        runner.worker.submit(replace(request_for(runner.check, case, False, 1), calls_once=True))
        if runner.worker.outcome(self.settings.timeout).steps:
            raise NotTimed(_EMULATED)

    def _stopped(self, work: Workload, ready: Ready, problem: Problem) -> NotTimed:
        subject = work.check.subject
        was_simulated = subject.framework == "torch" and not (subject.device or ready.accelerated)
        if was_simulated and problem.kind == Kind.EXCEPTION:
            return self._because(f"with no simulated CUDA device, {problem.message}")
        if problem.kind in NOT_FAILURES:
            return self._because(problem.message)
        return self._because(f"{_UNGUARDED}, {problem.message}", is_wrong=True)

    def _because(self, why: str, result: Result | None = None, is_wrong: bool = False) -> NotTimed:
        if not self._checkout:
            return NotTimed(why, result, is_wrong)
        # Another revision's fault is none of the user's code.
        return NotTimed(f"at {self._checkout.label}, {relative(why, self._checkout.origin)}")
