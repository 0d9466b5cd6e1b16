"""One subject on one case: its worker runs it while this process works out the envelope."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from oracle.declare.targets import Check
from oracle.declare.tolerances import Policy
from oracle.envelope.graph import Graph
from oracle.generate.case import Case, Recipe
from oracle.generate.domain import Domain
from oracle.generate.fill import with_layouts
from oracle.generate.graphs import graph_of, keep_rolled
from oracle.generate.repeat import make_case
from oracle.judge.compare import first_miss
from oracle.judge.expected import Expected
from oracle.run.client import Worker
from oracle.run.messages import EXCUSES, Outcome, Problem, Sample, Tuned

from .batch import Batches
from .bits import differences
from .cut import Results, cuts_for, described, in_calls, judged_part
from .expect import expectation
from .job import job_for, job_for_window
from .trusted import allowed_to_differ
from .twin import Twin

# How many cases with a long loop are run again with no limit on it, to show that it ends.
PATIENCE = 3
PATIENT_STEPS = 40_000  # for all the programs of such a case: a few rows of the longest loop


@dataclass(frozen=True, eq=False)
class Attempt:
    case: Case
    expected: Expected
    problem: Problem | None
    result: Mapping[str, Sample] = field(default_factory=dict)
    tuned: tuple[Tuned, ...] = ()
    cuts: tuple[int, ...] = ()  # if the problem came of cutting a stepper's run at these steps
    steps: int = 0  # that the interpreter took in one call

    @property
    def failed(self) -> bool:
        return self.problem is not None and self.problem.kind not in EXCUSES

    def failed_as(self, other: "Attempt") -> bool:
        ours, theirs = self.problem, other.problem
        return bool(ours and theirs and (ours.kind, ours.origin) == (theirs.kind, theirs.origin))


@dataclass
class Trial:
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
    batches: Sequence[Batches] = field(init=False)
    _patience: int = PATIENCE

    def __post_init__(self) -> None:
        keep_rolled(self.check.op, self.policy.has_signals)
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

    def hurried(self, steps: int) -> "Trial":
        """A copy with room for so many steps, which runs no long loop to its end."""
        return replace(self, budget=self.budget and max(self.budget, steps), _patience=0)

    def follow(self, recipe: Recipe) -> Attempt:
        return self.attempt(make_case(self.domain, recipe))

    def attempt(
        self,
        case: Case,
        decoy: bool = True,
        meanwhile: Callable[[], object] = lambda: None,
        expected: Expected | None = None,
    ) -> Attempt:
        """`meanwhile` is other work for this process, to do while the worker is busy.

        `expected` saves working the envelope out again, for the same values under another tuning.
        """
        expected = expected or self.expect(case)
        attempt = self._judge(case, expected, decoy, self.budget, meanwhile)
        if attempt.problem and attempt.problem.kind == "long_loop" and self._patience:
            room = max(PATIENT_STEPS, self.budget or 0)
            attempt = self._judge(case, expected, decoy, room, is_patient=True)
            self._patience -= not attempt.failed
        problem = attempt.problem
        if (
            problem
            and self.check.subject.trusted
            and allowed_to_differ(self.check.op, case, problem)
        ):
            return replace(attempt, problem=replace(problem, kind="refused"))
        if problem and problem.kind == "exception":
            usual = with_layouts(self.check.subject, self.graph(case), case, {})
            if usual.layouts != case.layouts:
                # The exception is a refusal only if the layout is what caused it.
                again = self._judge(usual, expected, decoy, self.budget)
                if again.failed:
                    return again
                return replace(attempt, problem=replace(problem, kind="refused"))
        return attempt

    def run_in_calls(self, whole: Case, case: Case, cuts: Sequence[int]) -> Results | Problem:
        """`case` is the whole of a stepper's case, or its first steps."""
        job = job_for(self.check, whole, decoy=False, budget=None)

        def call(part: Case) -> Results | Problem:
            self.worker.submit(job_for_window(self.check, job, part))
            outcome = self.worker.outcome(self.timeout)
            return outcome.problem or outcome.results[0]

        return in_calls(self.check.op, case, cuts, call)

    def _judge(
        self,
        case: Case,
        expected: Expected,
        decoy: bool,
        budget: int | None,
        meanwhile: Callable[[], object] = lambda: None,
        is_patient: bool = False,
    ) -> Attempt:
        self.worker.submit(replace(job_for(self.check, case, decoy, budget), is_patient=is_patient))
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
        self.unchecked.update(filter(None, [outcome.unchecked]))
        attempt = Attempt(case, expected, outcome.problem, tuned=outcome.tuned, steps=outcome.steps)
        for own in outcome.results:
            result = judged_part(expected, own)
            followed = expected.following(result)
            judged = followed if isinstance(followed, Expected) else expected
            attempt = replace(attempt, expected=judged, result=result)
            if miss := first_miss(judged, result):
                wrong = Problem("value", str(miss), miss.output, where=miss.where)
                if outcome.race and own is outcome.results[-1]:
                    wrong = replace(wrong, kind="race", message=f"{outcome.race}\n{miss}")
                return replace(attempt, problem=wrong)
        if self.twin and attempt.result:
            problem = self.twin.difference(case, outcome.results[-1], self.timeout, budget)
            attempt = replace(attempt, problem=problem)
        if attempt.problem or self.check.subject.trusted:
            return attempt
        for batches in (own for own in self.batches if own.is_due(decoy)):
            if problem := batches.difference(case, outcome, self.timeout):
                return replace(attempt, problem=problem)
        cuts = cuts_for(self.domain, case)
        problem = self._when_cut(case, cuts, expected, outcome.results[0]) if cuts else None
        return replace(attempt, problem=problem, cuts=cuts) if problem else attempt

    def _when_cut(
        self, case: Case, cuts: Sequence[int], expected: Expected, whole: Results
    ) -> Problem | None:
        joined, how = self.run_in_calls(case, case, cuts), described(self.check.op, case, cuts)
        if isinstance(joined, Problem):
            return joined
        self.resumed += 1
        if not self.check.subject.deterministic:
            miss = first_miss(expected, judged_part(expected, joined))
            return Problem("cut_dependent", f"{how}, {miss}", miss.output) if miss else None
        for name, message in differences(joined, whole, "one call"):
            return Problem("cut_dependent", f"{how}, {message}", name)
        return None
