"""One subject's way through its cases."""

import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from oracle.declare.targets import Check
from oracle.envelope.evaluate import require_rules
from oracle.errors import DeclarationError, short_path
from oracle.explain.failure import explain
from oracle.generate.captured import cases_in, is_for
from oracle.generate.case import Case, Recipe
from oracle.generate.fill import buffers, fill_inputs, graph_of, with_cotangents, with_layouts
from oracle.generate.gate import example_recipes, gate_recipes
from oracle.judge.evidence import Evidence
from oracle.judge.verdict import Failure, Note, Result
from oracle.run.messages import Open, Problem
from oracle.shrink import shrink
from oracle.trial import Attempt, Trial

from .reproduce import with_command, with_saved_case
from .settings import Settings
from .sweep import sweep

Progress = Callable[[Check, int, int], None]  # the cases done, and in all

_NOT_HERE = "production sizes run on an accelerator, or with --examples"


class SubjectRun:
    """Making one chooses its cases, and tries the declarations on the first."""

    def __init__(self, trial: Trial, settings: Settings) -> None:
        self._trial, self._settings = trial, settings
        op, subject, domain = trial.check.op, trial.check.subject, trial.domain
        self._result = Result(op.name, subject.name, domain=list(subject.narrowing))
        self._evidence = Evidence()
        self._out_of_memory = 0  # cases
        self._stored = list(self._stored_cases())
        self._recipes = (
            [] if settings.files else gate_recipes(domain, settings.seed, settings.cases)
        )
        self._examples = [] if settings.files else example_recipes(domain, settings.seed)

        samples = [case for _, case in self._stored] + [
            fill_inputs(op, r) for r in self._recipes[:1]
        ]
        for case in samples[:1]:
            require_rules(trial.graph(case))
            buffers(subject, trial.graph(case))
            entry, place = trial.policy.entry, trial.policy.place
            entry.require_names(place, "outputs", graph_of(op, op.grad, case).outputs)
            entry.require_names(place, "subjects", [other.name for other in op.subjects])

    def to_verdict(self, progress: Progress) -> Result:
        check, result, start = self._trial.check, self._result, time.monotonic()
        progress(check, 0, len(self._stored) + len(self._recipes))
        ready = self._trial.worker.open(Open(check.source, check.op.name, check.subject.name))
        if not isinstance(ready, Problem):
            wanted = self._settings.examples
            if not (ready.accelerated if wanted is None else wanted):
                result.left_out += [Note(dict(recipe.dims), _NOT_HERE) for recipe in self._examples]
                self._examples = []
            self._run(progress)
            result.device = ready.device + " (Triton interpreter)" * bool(self._trial.steps)
        elif ready.kind == "missing":
            result.reason = ready.message
        else:
            raise DeclarationError(
                f"a worker cannot load {short_path(check.source)}: {ready.message}"
            )
        result.seconds = round(time.monotonic() - start, 2)
        return result

    def _stored_cases(self) -> Iterator[tuple[Path, Case]]:
        trial, op = self._trial, self._trial.check.op
        for file in self._settings.files:
            for case in cases_in(op, file) if is_for(op, file) else ():
                graph = trial.graph(case)
                case = with_layouts(trial.check.subject, graph, case, case.layouts)
                if trial.domain.holds(case):
                    yield file.path, with_cotangents(graph, case)
                else:
                    self._result.left_out.append(Note(case.full_dims, "outside its domain"))

    def _attempts(self) -> Iterator[tuple[Path | Recipe, Attempt]]:
        trial = self._trial
        for path, case in self._stored:
            yield path, trial.attempt(case)
        for recipe, attempt in sweep(trial, self._recipes):
            if isinstance(attempt, Problem):
                self._result.left_out.append(Note(dict(recipe.dims), attempt.message))
            else:
                yield recipe, attempt
        trial.budget = None
        for recipe in self._examples:
            yield recipe, trial.follow(recipe)

    def _run(self, progress: Progress) -> None:
        result = self._result
        total = len(self._stored) + len(self._recipes) + len(self._examples)
        for done, (origin, attempt) in enumerate(self._attempts(), 1):
            progress(self._trial.check, done, total)
            problem, case = attempt.problem, attempt.case
            if problem is None:
                result.cases += 1
                sizes = result.largest or case.full_dims, case.full_dims
                result.largest = max(sizes, key=lambda dims: math.prod(dims.values()))
                self._evidence.add(attempt.expected, attempt.result)
                result.sampled += [Note(case.full_dims, _sampling(attempt))] if case.repeat else []
            elif attempt.failed:
                result.cases += 1
                result.verdict, result.failure = "fail", self._failure(origin, attempt)
                self._trial.worker.stop()  # a wrong kernel may have damaged it
                return
            elif problem.kind == "unsupported":
                result.reason = problem.message
                return
            elif problem.kind == "refused":
                for layout in dict.fromkeys(case.layouts.values()):
                    result.refused[layout] = result.refused.get(layout, 0) + 1
            else:
                result.left_out.append(Note(case.full_dims, problem.message))
                self._out_of_memory += problem.kind == "out_of_memory"
        self._conclude()

    def _conclude(self) -> None:
        result = self._result
        result.overflowed = self._evidence.overflowed
        if not result.cases and result.refused:
            result.reason = "it refused every case"
        elif not result.cases:
            result.reason = "no case could run" if result.left_out else "no case is in its domain"
        elif self._out_of_memory >= result.cases or (
            result.left_out and not self._evidence.elements
        ):
            result.verdict, result.reason = "inconclusive", "too few of its cases could run"
        elif self._evidence.unproven:
            result.verdict, result.reason = "inconclusive", self._evidence.reason
        else:
            result.verdict = "pass"

    def _failure(self, origin: Path | Recipe, found: Attempt) -> Failure:
        trial, settings, start = self._trial, self._settings, time.monotonic()
        if isinstance(origin, Path):
            failure = explain(trial, found, found, recipe=None, shrink_seconds=None)
            return with_command(failure, origin, trial.check, settings)
        recipe, shrunk = shrink(trial, origin, found)
        failure = explain(trial, found, shrunk, recipe, round(time.monotonic() - start, 1))
        return with_saved_case(failure, shrunk.case, trial.check, settings)


def _sampling(attempt: Attempt) -> str:
    case = attempt.case
    assert case.repeat is not None
    dim = case.repeat.dim
    text = f"the inputs repeat every {case.dims[dim]} {dim}, and one period was judged"
    unjudged = [name for name in attempt.expected.allowed if name not in attempt.result]
    return f"{text}, but not {', '.join(unjudged)}" if unjudged else text
