"""One subject on one case: its worker runs it while this process works out the envelope."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from .declare.targets import Check
from .declare.tolerances import Policy
from .envelope.graph import Graph
from .errors import DeclarationError
from .generate.case import Case, Recipe
from .generate.domain import Domain
from .generate.fill import buffers, decoy_for, graph_of, with_layouts
from .generate.repeat import make_case, repeated_axes
from .judge.compare import first_miss
from .judge.expected import Expected, leading_dtype
from .run.client import Worker
from .run.messages import Job, Outcome, Problem, Sample, Spec

# Problems that are no fault of the kernel's.
EXCUSES = ("skipped", "over_budget", "unsupported", "refused")


@dataclass(frozen=True, eq=False)
class Attempt:
    case: Case
    expected: Expected
    problem: Problem | None
    result: Mapping[str, Sample] = field(default_factory=dict)

    @property
    def failed(self) -> bool:
        return self.problem is not None and self.problem.kind not in EXCUSES

    def failed_as(self, other: "Attempt") -> bool:
        return bool(self.problem and other.problem and self.problem.kind == other.problem.kind)


@dataclass
class Trial:
    """`budget` is in the interpreter's steps. With None, the next case runs whatever it costs."""

    check: Check
    policy: Policy
    worker: Worker
    timeout: float
    budget: int | None = None
    steps: int = 0  # the most that the interpreter took in one call
    _following: Recipe | None = None
    _made: tuple[Recipe, Case] | None = None

    @property
    def domain(self) -> Domain:
        return Domain(self.check.op, self.check.subject)

    def graph(self, case: Case) -> Graph:
        return graph_of(self.check.op, self.check.subject.grad, case)

    def expect(self, case: Case) -> Expected:
        graph, subject, dtype = self.graph(case), self.check.subject, leading_dtype(case.arrays)
        tolerances = {n: self.policy.tolerance(subject.name, dtype, n) for n in graph.outputs}
        return Expected(graph, case.arrays, case.cotangents, tolerances)

    def follow(self, recipe: Recipe, following: Recipe | None = None) -> Attempt:
        """While the worker runs this recipe's case, the `following` one is made."""
        made_from, case = self._made or (None, None)
        self._made, self._following = None, following
        return self.attempt(
            case if case and made_from is recipe else make_case(self.domain, recipe)
        )

    def attempt(self, case: Case, decoy: bool = True) -> Attempt:
        attempt = self._judge(case, decoy)
        if attempt.problem and attempt.problem.kind == "exception":
            usual = with_layouts(self.check.subject, self.graph(case), case, {})
            if usual.layouts != case.layouts:
                # The exception is a refusal only if the layout is what caused it.
                again = self._judge(usual, decoy)
                if again.failed:
                    return again
                return replace(attempt, problem=replace(attempt.problem, kind="refused"))
        return attempt

    def _judge(self, case: Case, decoy: bool) -> Attempt:
        expected = self.expect(case)
        self.worker.submit(self._job(case, decoy))
        try:
            if following := self._following:
                self._following, self._made = None, (following, make_case(self.domain, following))
            if not self.worker.has_answered():  # an answer this early may need no envelope
                _ = expected.allowed
        except BaseException:
            self.worker.stop()  # its answer would be taken for the next case's
            raise
        outcome: Outcome = self.worker.outcome(self.timeout)
        self.steps = max(self.steps, outcome.steps)
        for result in outcome.results:
            if miss := first_miss(expected, result):
                return Attempt(case, expected, Problem("value", str(miss), miss.output), result)
        return Attempt(case, expected, outcome.problem, *outcome.results[:1])

    def _job(self, case: Case, decoy: bool) -> Job:
        op, subject, graph = self.check.op, self.check.subject, self.graph(case)
        axes = repeated_axes(op, subject.grad, case, case.repeat) if case.repeat else {}
        if axes is None:
            raise DeclarationError(f"{op.name}: this case cannot repeat as {case.repeat} says")

        def spec(key: str, shape: tuple[int, ...], dtype: np.dtype, name: str | None) -> Spec:
            layout = case.layouts.get(name or "", "contiguous")
            if key not in axes:
                return Spec(shape, dtype, layout)
            axis, length = axes[key]
            return Spec(
                (*shape[:axis], length, *shape[axis + 1 :]), dtype, layout, axis, shape[axis]
            )

        given = buffers(subject, graph)
        parameter = {output: name for name, output in given.items()}
        outputs = {
            name: spec(f"out:{name}", node.shape, node.dtype, parameter.get(name))
            for name, node in graph.outputs.items()
            # A gradient that sums over a repeated dimension cannot be told from a sample.
            if not (case.repeat and name.startswith("grad:") and f"out:{name}" not in axes)
        }
        return Job(
            inputs={n: spec(n, x.shape, x.dtype, n) for n, x in case.arrays.items()},
            values=case.arrays,
            decoys=decoy_for(op, case) if decoy else None,
            scalars=case.scalars,
            outputs=outputs,
            buffers=given,
            cotangents=case.cotangents,
            budget=self.budget,
        )
