"""Judging one subject on one case. Its worker runs it while this process works out the envelope."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from oracle.cases import Domain
from oracle.cases.fill import with_layouts
from oracle.cases.repeat import make_case
from oracle.declare.targets import Check
from oracle.declare.tolerances import Policy
from oracle.envelope.compare import misses
from oracle.envelope.expected import Expected, leading_dtype
from oracle.envelope.reference import graph_of
from oracle.errors import DeclarationError, TooLarge
from oracle.graph import Graph
from oracle.model.case import Case, Recipe, Sample
from oracle.model.problem import NOT_FAILURES, WRONG_RESULTS, Kind, Problem, Symptom
from oracle.worker.client import Worker
from oracle.worker.messages import CaseRequest, Outcome, Ready

from .attempt import Attempt, History
from .emulator import Emulator
from .properties import properties_of
from .properties.base import RightRun, SecondWorker
from .requests import dry_request, load_request, request_for
from .stepping import check_results, judged_part, unjudged_state

LONG_LOOP_STEPS = 480_000  # the budget of a case that is run to its end: a few rows of such a loop
# A subject may reuse a few output buffers in rotation. Extra calls on one small case expose that.
RING_CALLS, RING_ELEMENTS = 16, 2**16
# A static assertion, or a tile too large to compile.
_REFUSED_BY_TRITON = re.compile("CompileTimeAssertionFailure|OutOfResources|maximum tensor numel")
_OF_SIZES = "GridError", "OutOfResources"  # errors that do not depend on the data


@dataclass(frozen=True)
class Runner:
    """Runs and judges cases of one subject. It never changes: `after` gives the one to use next."""

    check: Check
    policy: Policy
    worker: Worker
    timeout: float
    history: History
    emulator: Emulator | None = None  # for dry runs, where `worker` has a GPU
    budget: int | None = None  # an emulator's steps in one call; with None there is no limit
    compiles: bool = False  # with no GPU, take Triton kernels through the real compiler too
    ignored: frozenset[Symptom] = frozenset()  # already reported, so they fail no further case
    sought: Symptom | None = None  # the only one that counts, while a fault is being diagnosed

    @classmethod
    def of(
        cls,
        check: Check,
        policy: Policy,
        worker: Worker,
        timeout: float,
        second_worker: SecondWorker | None = None,
        **fields: Any,
    ) -> Self:
        """A runner for a subject's first case, with all the properties that apply to it."""
        history = History(properties_of(check, second_worker))
        emulator = Emulator(check, second_worker) if second_worker else None
        return cls(check, policy, worker, timeout, history, emulator, **fields)

    @property
    def domain(self) -> Domain:
        return Domain(self.check.op, self.check.subject, self.policy.rules)

    def graph(self, case: Case) -> Graph:
        return graph_of(self.check.op, self.check.subject.grad, case)

    def expect(self, case: Case) -> Expected:
        return expectation(self.check, self.policy, case)

    def after(self, attempt: Attempt) -> Self:
        return replace(self, history=attempt.history)

    def with_history(self, **changes: Any) -> Self:
        return replace(self, history=replace(self.history, **changes))

    def looking_for(self, problem: Problem) -> Self:
        """A copy that counts only faults with this one's symptom, and those that stop a case."""
        return replace(self, sought=problem.symptom)

    def load(self) -> tuple[Self, Ready | Problem]:
        """Load the subject in its worker. Return the runner to use, and the worker's answer."""
        answer = self.worker.open(load_request(self.check))
        if isinstance(answer, Problem):
            return self, answer
        properties = tuple(own.loaded(answer, self.policy) for own in self.history.properties)
        return self.with_history(properties=properties, is_accelerated=answer.accelerated), answer

    def restart_worker(self) -> None:
        """Have the next case run in a new process, which remembers nothing of earlier ones."""
        self.worker.stop()

    def try_recipe(self, recipe: Recipe) -> tuple[Self, Attempt | None]:
        """Run a recipe's case. Return the next runner, and the attempt if it passed or failed."""
        if not self.domain.admits(recipe.dims, recipe.scalars):
            return self, None
        try:
            attempt = self.attempt(make_case(self.domain, recipe))
        except TooLarge:
            return self, None
        return self.after(attempt), attempt if attempt.failed or not attempt.problem else None

    def attempt(
        self,
        case: Case,
        warm_up: bool = True,
        meanwhile: Callable[[], object] = lambda: None,
        expected: Expected | None = None,
    ) -> Attempt:
        """Run one case, and judge it.

        warm_up: first run the kernel on other values, to expose stale state and the like.
        meanwhile: other work for this process to do while the worker is busy.
        expected: the case's envelope, if it is known already from a run under another tuning.
        """
        expected = expected or self.expect(case)
        if case.dry:
            return self._dry_run(case, expected)
        attempt = self._judge(case, expected, self._request(case, warm_up), meanwhile)
        if attempt.kind == Kind.LONG_LOOP and self.history.long_loops_left:
            attempt = self.after(attempt)._to_its_end(case, expected, warm_up)
        problems = (x for x in (attempt.problem, *attempt.others) if x)
        exception = next((x for x in problems if x.kind == Kind.EXCEPTION), None)
        if exception and not exception.is_mistake:
            attempt = self.after(attempt)._as_refusal(attempt, exception, expected, warm_up)
        if self.check.op.is_guessed and attempt.kind == Kind.EXCEPTION and self._declines(attempt):
            why = _gist(attempt.failure)
            text = f"the wrapper refuses it: {re.sub('(?<![:0-9])[0-9]+', 'N', why)}"
            return replace(attempt, problem=Problem(Kind.DECLINED, text), others=())
        return attempt

    def _declines(self, attempt: Attempt) -> bool:
        """Whether an exception is about the sizes: it comes before a launch, on any values."""
        if _REFUSED_BY_TRITON.search(attempt.failure.message):
            return True
        request = request_for(self.check, attempt.case, True, self.budget)
        self.worker.submit(replace(request, values=request.warm_up_values or {}, is_probe=True))
        problem = self.worker.outcome(self.timeout).problem
        return problem is not None and (problem.kind, problem.line) == (
            Kind.DECLINED,
            attempt.failure.line,
        )

    def _dry_run(self, case: Case, expected: Expected) -> Attempt:
        """With no data, only an offset that wraps or a launch that no GPU takes is a fault."""
        try:
            request = dry_request(self.check, case, self.budget)
        except (TooLarge, DeclarationError) as error:
            return Attempt(case, expected, self.history, Problem(Kind.TOO_LARGE, str(error)))
        history = self.history
        if self.emulator and history.is_accelerated:
            outcome = self.emulator.run(request, self.timeout)
        else:
            self.worker.submit(replace(request, compiles=self.compiles))
            outcome = self.worker.outcome(self.timeout)
            history = replace(history, most_steps=history.most_steps or outcome.steps)
        problem = outcome.problem
        if problem and problem.kind != Kind.OVERFLOW and problem.error_type not in _OF_SIZES:
            problem = Problem(Kind.TOO_LARGE, f"a dry run could not be made: {_gist(problem)}")
        tiles = {} if history.is_accelerated else outcome.tiles
        return Attempt(case, expected, history, problem, tuned=outcome.tuned, tiles=tiles)

    def _to_its_end(self, case: Case, expected: Expected, warm_up: bool) -> Attempt:
        """Run a case again and let its long loop finish, which shows whether it ever does."""
        budget = max(LONG_LOOP_STEPS, self.budget or 0)
        request = replace(self._request(case, warm_up), across_calls=False, later_calls=0)
        attempt = self._judge(
            case, expected, replace(request, budget=budget, finishes_long_loops=True)
        )
        if attempt.failed:
            return attempt
        left = self.history.long_loops_left - 1
        return replace(attempt, history=replace(attempt.history, long_loops_left=left))

    def _as_refusal(
        self, attempt: Attempt, exception: Problem, expected: Expected, warm_up: bool
    ) -> Attempt:
        """Count an exception as a refusal if the same case does not fail in the usual layouts."""
        usual = with_layouts(self.check.subject, self.graph(attempt.case), attempt.case, {})
        if usual.layouts == attempt.case.layouts:
            return attempt
        again = self._judge(usual, expected, self._request(usual, warm_up))
        if again.failed:
            return again
        refusal = replace(exception, kind=Kind.REFUSED)
        return replace(attempt, history=again.history, problem=refusal, others=())

    def _request(self, case: Case, warm_up: bool) -> CaseRequest:
        request = request_for(self.check, case, warm_up, self.budget)
        request = replace(request, compiles=self.compiles)
        sought = self.sought.kind if self.sought else None
        if not warm_up or sought == Kind.VALUE:
            return request
        tests_reuse = (
            0 < self.domain.elements(case.full_dims, case.scalars) <= RING_ELEMENTS
            and (self.history.may_reuse_buffers or sought == Kind.OVERWRITTEN)
            and self.check.subject.framework != "jax"  # whose arrays never change
        )
        return replace(request, across_calls=True, later_calls=RING_CALLS if tests_reuse else 0)

    def _judge(
        self,
        case: Case,
        expected: Expected,
        request: CaseRequest,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> Attempt:
        """Run a request once. Judge its values and, if they are right, the subject's properties."""
        outcome = self._run(request, expected, meanwhile)
        history = self._history_with(case, expected, request, outcome)
        judged, result, wrong = judge_values(expected, outcome)
        faults = [*outcome.faults, *wrong]
        if not (outcome.obstacle or any(fault.kind in WRONG_RESULTS for fault in wrong)):
            warmed_up = request.warm_up_values is not None
            run = RightRun(
                self.check, case, outcome, expected, warmed_up, request.budget,
                self.worker, self.timeout, self.expect, self.sought and self.sought.kind,
                judged.outcomes, request.scalars,
            )  # fmt: skip
            history, broken = _test_properties(history, run)
            faults += broken
        problem, others = self._those_that_count(faults, outcome.problem)
        seen = outcome.tuned, outcome.steps, outcome.lines, outcome.tiles
        return Attempt(case, judged, history, problem, others, result, *seen)

    def _run(
        self, request: CaseRequest, expected: Expected, meanwhile: Callable[[], object]
    ) -> Outcome:
        self.worker.submit(request)
        try:
            meanwhile()
            # An answer this early may need no envelope, and a selection's waits on the answer.
            if not self.worker.has_answered() and not expected.is_open:
                _ = expected.allowed
        except BaseException:
            self.worker.stop()  # its answer would be taken for the next case's
            raise
        return self.worker.outcome(self.timeout)

    def _history_with(
        self, case: Case, expected: Expected, request: CaseRequest, outcome: Outcome
    ) -> History:
        history, unchecked = self.history, self.history.unchecked.union(outcome.unchecked)
        outputs = self.graph(case).outputs if self.check.op.stepping else ()
        if state := ", ".join(name for name in outputs if name not in expected.tolerances):
            why = "since rule: signal is for signals"
            unchecked |= {f"the state ({state}) against the reference, {why}"}
        if request.later_calls and not outcome.problem:
            is_reused = any(x.kind == Kind.OVERWRITTEN for x in outcome.faults)
            history = replace(history, may_reuse_buffers=is_reused)
        most_steps = max(history.most_steps, outcome.steps)
        uses_triton = history.uses_triton or outcome.launches_on_a_gpu or bool(outcome.lines)
        return replace(history, most_steps=most_steps, unchecked=unchecked, uses_triton=uses_triton)

    def _those_that_count(
        self, faults: Sequence[Problem], stop: Problem | None
    ) -> tuple[Problem | None, tuple[Problem, ...]]:
        """A case's first problem, and its other faults. `stop` ended the run, and always counts."""
        if self.sought:
            counted = [fault for fault in faults if fault.symptom == self.sought]
        else:
            counted = faults = [fault for fault in faults if fault.symptom not in self.ignored]
        problem = next(iter(counted), stop)
        others = (x for x in (*faults, stop) if x and x is not problem)
        return problem, tuple(x for x in others if x.kind not in NOT_FAILURES)


def _gist(problem: Problem) -> str:
    """The line of its message that gives the reason. In Triton's that is the last."""
    first, *_, last = 2 * (problem.message.splitlines() or [""])
    return f"{problem.line}: {last}" if "CompilationError" in first else first


def expectation(check: Check, policy: Policy, case: Case) -> Expected:
    """What a subject may give for a case, under its tolerances."""
    op, subject, dtype = check.op, check.subject, leading_dtype(case.arrays)
    graph = graph_of(op, subject.grad, case)
    if op.stepping:
        check_results(op, case, graph)
    tolerances = {name: policy.tolerance(subject.name, dtype, name) for name in graph.outputs}
    if subject.framework == "wgpu":
        tolerances = {name: replace(own, wgsl=True) for name, own in tolerances.items()}
    if unjudged := unjudged_state(op, tolerances):
        tolerances = {name: own for name, own in tolerances.items() if name not in unjudged}
        graph = replace(graph, outputs={name: graph.outputs[name] for name in tolerances})
    return Expected(
        graph,
        case.arrays,
        case.cotangents,
        tolerances,
        specified=case.specified,
        selections=op.selections,
    )


def judge_values(
    expected: Expected, outcome: Outcome
) -> tuple[Expected, Mapping[str, Sample], list[Problem]]:
    """Compare each of a run's results with the envelope, up to the first that is wrong.

    Return what was expected of the last one judged, that result, and a problem for each miss.
    """
    judged, result, wrong = expected, dict[str, Sample](), list[Problem]()
    for own in outcome.results:
        if not own.keys() >= expected.selections.keys():  # a guard has found fault with a choice
            return judged, result, []
        result = dict(judged_part(expected, own))
        followed = expected.following(result)
        judged = followed if isinstance(followed, Expected) else expected
        sort = Problem(Kind.VALUE, "")
        if outcome.race and own is outcome.results[-1]:
            sort = replace(outcome.race, message=f"{outcome.race.message}\n")
        if wrong := _misses(judged, result, sort):
            break
    for rerun in outcome.reruns:
        changed = {**result, **judged_part(expected, rerun.result)}
        again = _misses(expected, changed, Problem(rerun.kind, f"{rerun.how}, "))
        seen = {x.output for x in wrong if x.kind in (Kind.VALUE, Kind.RACE, rerun.kind)}
        wrong += [problem for problem in again if problem.output not in seen]
    return judged, result, wrong


def _misses(expected: Expected, result: Mapping[str, Sample], sort: Problem) -> list[Problem]:
    """A problem for each wrong output, with the kind of `sort` and its message as a prefix."""
    return [
        replace(sort, message=f"{sort.message}{miss}", output=miss.output, where=miss.where)
        for miss in misses(expected, result)
    ]


def _test_properties(history: History, run: RightRun) -> tuple[History, list[Problem]]:
    """Test each property in turn, up to the first that does not hold."""
    properties, problem = list(history.properties), None
    for index, own in enumerate(properties):
        properties[index], problem = own.test(run)
        if problem:
            break
    return replace(history, properties=tuple(properties)), [problem] if problem else []
