"""One subject on one case: its worker runs it while this process works out the envelope."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from oracle.cases import Domain
from oracle.cases.fill import with_layouts
from oracle.cases.repeat import make_case
from oracle.declare.targets import Check
from oracle.declare.tolerances import Policy
from oracle.envelope.compare import first_miss, misses
from oracle.envelope.expected import Expected, leading_dtype
from oracle.envelope.reference import graph_of
from oracle.errors import TooLarge
from oracle.graph import Graph
from oracle.model.case import Case, Recipe, Sample
from oracle.model.problem import NOT_FAILURES, WRONG_RESULTS, Kind, Problem, Symptom
from oracle.worker.client import Worker
from oracle.worker.messages import Outcome, Tuned

from .agreement import allowed_to_differ, loosened
from .properties.batch_invariance import Batches
from .properties.same_bits import Twin, differences
from .requests import request_for, request_for_window
from .stepping import (
    Results,
    check_results,
    cuts_for,
    described,
    in_calls,
    judged_part,
    unjudged_state,
)

# How many cases with a long loop are run again with no limit on it, to show that it ends.
PATIENCE = 3
PATIENT_STEPS = 40_000  # for all the programs of such a case: a few rows of the longest loop
# A subject may hand its results out of a ring of buffers. One small case has calls to go round it.
RING_CALLS, RING_ELEMENTS = 16, 2**16


@dataclass(frozen=True, eq=False)
class Attempt:
    case: Case
    expected: Expected
    problem: Problem | None
    result: Mapping[str, Sample] = field(default_factory=dict)
    tuned: tuple[Tuned, ...] = ()
    cuts: tuple[int, ...] = ()  # if the problem came of cutting a stepper's run at these steps
    steps: int = 0  # that the interpreter took in one call
    others: tuple[Problem, ...] = ()  # further faults that the same run showed

    @property
    def also_wrong(self) -> list[Problem]:
        """Where its problem lies in an output, the other outputs that go wrong in that way."""
        if not (self.problem and self.problem.output):
            return []
        kinds = WRONG_RESULTS if self.problem.kind in WRONG_RESULTS else {self.problem.kind}
        return [other for other in self.others if other.output and other.kind in kinds]

    def about(self, problem: Problem) -> "Attempt":
        """With this one of its faults as its problem."""
        others = (x for x in (self.problem, *self.others) if x and x is not problem)
        return replace(self, problem=problem, others=tuple(others))

    @property
    def failed(self) -> bool:
        return self.problem is not None and self.problem.kind not in NOT_FAILURES

    def failed_as(self, other: "Attempt") -> bool:
        ours, theirs = self.problem, other.problem
        if not (ours and theirs and (ours.kind, ours.origin) == (theirs.kind, theirs.origin)):
            return False
        return ours.kind not in (Kind.SHAPE, Kind.DTYPE) or ours.output == theirs.output


@dataclass
class Runner:
    """`budget` is in the interpreter's steps. With None, the next case runs whatever it costs."""

    check: Check
    policy: Policy
    worker: Worker
    timeout: float
    budget: int | None = None
    steps: int = 0  # the most that the interpreter took in one call
    twin: Twin | None = None
    resumed: int = 0  # cases of a stepper that were also run in several calls
    unjudged: Sequence[str] = ()  # a stepper's state, where its rule is for signals
    unchecked: set[str] = field(default_factory=set)  # what the guards had to pass over
    reported: set[Symptom] = field(default_factory=set)  # symptoms that need not fail a case again
    sought: Symptom | None = None  # the one symptom that counts, while a fault is being examined
    batches: Sequence[Batches] = field(init=False)
    _patience: int = PATIENCE
    _may_have_ring: bool = True

    def __post_init__(self) -> None:
        if self.policy.has_signals:
            self.check = replace(self.check, op=self.check.op.with_closed_loops)
        dims = self.check.subject.batch_dims
        self.batches = [Batches(self.check, dim, self.worker, self.expect) for dim in dims]

    @property
    def domain(self) -> Domain:
        return Domain(self.check.op, self.check.subject)

    def graph(self, case: Case) -> Graph:
        return graph_of(self.check.op, self.check.subject.grad, case)

    def expect(self, case: Case) -> Expected:
        expected, self.unjudged = expectation(self.check, self.policy, case)
        return expected

    def start_afresh(self) -> None:
        """The next case runs in a new process, which remembers nothing of these."""
        self.worker.stop()

    def hurried(self, steps: int) -> "Runner":
        """A copy with room for so many steps, which runs no long loop to its end."""
        return replace(self, budget=self.budget and max(self.budget, steps), _patience=0)

    def seeking(self, problem: Problem) -> "Runner":
        """A copy to which only faults like this one count, and those that stop a case."""
        return replace(self, sought=problem.symptom)

    def follow(self, recipe: Recipe) -> Attempt:
        return self.attempt(make_case(self.domain, recipe))

    def follow_if_possible(self, recipe: Recipe) -> Attempt | None:
        """None if it is outside the domain, or too costly, or has another excuse."""
        if not self.domain.admits(recipe.dims, recipe.scalars):
            return None
        try:
            attempt = self.follow(recipe)
        except TooLarge:
            return None
        return attempt if attempt.failed or not attempt.problem else None

    def attempt(
        self,
        case: Case,
        warm_up: bool = True,
        meanwhile: Callable[[], object] = lambda: None,
        expected: Expected | None = None,
    ) -> Attempt:
        """`meanwhile` is other work for this process, to do while the worker is busy.

        `expected` saves working the envelope out again, for the same values under another tuning.
        """
        expected = expected or self.expect(case)
        attempt = self._judge(case, expected, warm_up, self.budget, meanwhile)
        if attempt.problem and attempt.problem.kind == Kind.LONG_LOOP and self._patience:
            room = max(PATIENT_STEPS, self.budget or 0)
            attempt = self._judge(case, expected, warm_up, room, is_patient=True)
            self._patience -= not attempt.failed
        problem = attempt.problem
        if (
            problem
            and self.check.subject.trusted
            and allowed_to_differ(self.check.op, case, problem)
        ):
            return replace(attempt, problem=replace(problem, kind=Kind.REFUSED))
        stops = (x for x in (problem, *attempt.others) if x and x.kind == Kind.EXCEPTION)
        if (problem := next(stops, None)) and not problem.is_mistake:
            usual = with_layouts(self.check.subject, self.graph(case), case, {})
            if usual.layouts != case.layouts:
                # The exception is a refusal only if the layout is what caused it.
                again = self._judge(usual, expected, warm_up, self.budget)
                if again.failed:
                    return again
                return replace(attempt, problem=replace(problem, kind=Kind.REFUSED), others=())
        return attempt

    def run_in_calls(self, whole: Case, case: Case, cuts: Sequence[int]) -> Results | Problem:
        """`case` is the whole of a stepper's case, or its first steps."""
        job = request_for(self.check, whole, warm_up=False, budget=None)

        def call(part: Case) -> Results | Problem:
            self.worker.submit(request_for_window(self.check, job, part))
            outcome = self.worker.outcome(self.timeout)
            return outcome.obstacle or outcome.results[0]

        return in_calls(self.check.op, case, cuts, call)

    def _judge(
        self,
        case: Case,
        expected: Expected,
        warm_up: bool,
        budget: int | None,
        meanwhile: Callable[[], object] = lambda: None,
        is_patient: bool = False,
    ) -> Attempt:
        is_spared = (
            is_patient
            or self.check.subject.trusted
            or bool(self.sought and self.sought.kind == Kind.VALUE)
        )
        job = request_for(self.check, case, warm_up, budget)
        job = replace(job, is_patient=is_patient, across_calls=warm_up and not is_spared)
        if job.across_calls and self._goes_round(case):
            job = replace(job, later_calls=RING_CALLS)
        self.worker.submit(job)
        try:
            meanwhile()
            # An answer this early may need no envelope, and a selection's waits on the answer.
            if not self.worker.has_answered() and not expected.selections:
                _ = expected.allowed
        except BaseException:
            self.worker.stop()  # its answer would be taken for the next case's
            raise
        outcome: Outcome = self.worker.outcome(self.timeout)
        self.steps = max(self.steps, outcome.steps)
        self.unchecked.update(outcome.unchecked)
        if job.later_calls and not outcome.problem:
            self._may_have_ring = any(x.kind == Kind.OVERWRITTEN for x in outcome.findings)
        judged, result, wrong = judge_results(expected, outcome)
        attempt = Attempt(case, judged, None, result, outcome.tuned, steps=outcome.steps)
        faults = [*outcome.findings, *wrong]
        if not (outcome.obstacle or any(fault.kind in WRONG_RESULTS for fault in wrong)):
            problem, cuts = self._compared_with_other_runs(case, expected, outcome, warm_up, budget)
            faults += [problem] if problem else []
            attempt = replace(attempt, cuts=cuts)
        return self._with_problems(attempt, faults, outcome.problem)

    def _goes_round(self, case: Case) -> bool:
        """JAX's arrays never change."""
        is_small = 0 < self.domain.elements(case.full_dims, case.scalars) <= RING_ELEMENTS
        is_open = self._may_have_ring or bool(self.sought and self.sought.kind == Kind.OVERWRITTEN)
        return is_small and is_open and self.check.subject.framework != "jax"

    def _with_problems(
        self, attempt: Attempt, faults: Sequence[Problem], stop: Problem | None
    ) -> Attempt:
        """`stop` is what ended the run early, if anything did. It always counts."""
        if self.sought:
            counted = [fault for fault in faults if fault.symptom == self.sought]
        else:
            counted = faults = [fault for fault in faults if fault.symptom not in self.reported]
        problem = next(iter(counted), stop)
        others = (
            x for x in (*faults, stop) if x and x is not problem and x.kind not in NOT_FAILURES
        )
        cuts = attempt.cuts if faults and problem is faults[-1] else ()
        return replace(attempt, problem=problem, others=tuple(others), cuts=cuts)

    def _compared_with_other_runs(
        self, case: Case, expected: Expected, outcome: Outcome, warm_up: bool, budget: int | None
    ) -> tuple[Problem | None, tuple[int, ...]]:
        """Right results must also be a twin's, and the same in other batches and in several calls.

        With the problem come the steps at which the run was cut, if that is what showed it.
        """
        if self.twin and (
            problem := self.twin.difference(case, outcome.results[-1], self.timeout, budget)
        ):
            return problem, ()
        if self.check.subject.trusted:
            return None, ()
        for batches in (own for own in self.batches if own.is_due(warm_up)):
            if problem := batches.difference(case, outcome, self.timeout):
                return problem, ()
        cuts = cuts_for(self.domain, case)
        problem = self._when_cut(case, cuts, expected, outcome.results[0]) if cuts else None
        return problem, cuts if problem else ()

    def _when_cut(
        self, case: Case, cuts: Sequence[int], expected: Expected, whole: Results
    ) -> Problem | None:
        joined, how = self.run_in_calls(case, case, cuts), described(self.check.op, case, cuts)
        if isinstance(joined, Problem):
            return joined
        self.resumed += 1
        if not self.check.subject.deterministic:
            miss = first_miss(expected, judged_part(expected, joined))
            return Problem(Kind.CUT_DEPENDENT, f"{how}, {miss}", miss.output) if miss else None
        for name, message in differences(joined, whole, "one call"):
            return Problem(Kind.CUT_DEPENDENT, f"{how}, {message}", name)
        return None


def judge_results(
    expected: Expected, outcome: Outcome
) -> tuple[Expected, Mapping[str, Sample], list[Problem]]:
    """The last result that was judged, what was expected of it, and a problem for each miss."""
    judged, result = expected, dict[str, Sample]()
    for own in outcome.results:
        if not own.keys() >= expected.selections.keys():  # a guard has found fault with a choice
            return judged, result, []
        result = dict(judged_part(expected, own))
        followed = expected.following(result)
        judged = followed if isinstance(followed, Expected) else expected
        kind, start = Kind.VALUE, ""
        if outcome.race and own is outcome.results[-1]:
            kind, start = Kind.RACE, f"{outcome.race}\n"
        if wrong := _problems(judged, result, kind, start):
            break
    else:
        wrong = []
    for rerun in outcome.reruns:
        changed = {**result, **judged_part(expected, rerun.result)}
        again = _problems(expected, changed, rerun.kind, f"{rerun.how}, ")
        seen = {problem.output for problem in wrong if problem.kind in (Kind.VALUE, Kind.RACE)}
        seen |= {problem.output for problem in wrong if problem.kind == rerun.kind}
        wrong += [problem for problem in again if problem.output not in seen]
    return judged, result, wrong


def _problems(
    expected: Expected, result: Mapping[str, Sample], kind: Kind, start: str
) -> list[Problem]:
    found = misses(expected, result)
    return [Problem(kind, f"{start}{miss}", miss.output, where=miss.where) for miss in found]


def expectation(check: Check, policy: Policy, case: Case) -> tuple[Expected, Sequence[str]]:
    """With the outputs that it leaves out: a stepper's state, where its rule is for signals."""
    op, subject, dtype = check.op, check.subject, leading_dtype(case.arrays)
    graph = graph_of(op, subject.grad, case)
    if op.stepping:
        check_results(op, case, graph)
    tolerances = {name: policy.tolerance(subject.name, dtype, name) for name in graph.outputs}
    if subject.trusted:
        tolerances = {name: loosened(own, graph) for name, own in tolerances.items()}
    if unjudged := unjudged_state(op, tolerances):
        tolerances = {name: own for name, own in tolerances.items() if name not in unjudged}
        graph = replace(graph, outputs={name: graph.outputs[name] for name in tolerances})
    expected = Expected(
        graph,
        case.arrays,
        case.cotangents,
        tolerances,
        specified=case.specified,
        selections=op.selections,
    )
    return expected, unjudged
