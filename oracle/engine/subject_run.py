"""One subject's way through its cases."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from oracle.declare.targets import Check
from oracle.errors import DeclarationError, short_path
from oracle.explain.failure import explain
from oracle.generate.captured import cases_in, is_for
from oracle.generate.case import Case, Recipe
from oracle.generate.fill import adapt, fill_inputs
from oracle.generate.gate import example_recipes, gate_recipes
from oracle.generate.repeat import make_case
from oracle.judge.evidence import Evidence
from oracle.judge.verdict import Failure, Note, Result
from oracle.run.messages import Open, Problem, Ready
from oracle.shrink import shrink
from oracle.trial import Attempt, Trial

from .reproduce import with_command, with_saved_case
from .settings import Settings
from .sweep import sweep
from .traced import check_traced
from .tunings import Tunings

Progress = Callable[[Check, int, int], None]  # the cases done, and in all

TRUSTED_TRIES = 24  # cases that a trusted function may refuse, before it is called another way

_NOT_HERE = "production sizes run on an accelerator, or with --examples"


def silently(check: Check, done: int, total: int) -> None:
    """No progress is shown."""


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
            check_traced(trial, case)
        self._tunings = Tunings(trial, len(self._recipes), settings.seed)

    def to_verdict(self, progress: Progress) -> Result:
        check, result, start = self._trial.check, self._result, time.monotonic()
        progress(check, 0, len(self._stored) + len(self._recipes))
        ready = self._trial.worker.open(Open(check.source, check.op.name, check.subject.name))
        if not isinstance(ready, Problem):
            wanted = self._settings.examples
            if not (ready.accelerated if wanted is None else wanted):
                result.left_out += [Note(dict(recipe.dims), _NOT_HERE) for recipe in self._examples]
                self._examples = []
            if self._trial.twin:
                self._trial.twin.open()
            self._run(progress)
            result.tried, result.unchecked = self._tunings.tried, list(self._unchecked(ready))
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
                case = adapt(op, trial.check.subject, case)
                if trial.domain.holds(case):
                    yield file.path, case
                else:
                    self._result.left_out.append(Note(case.full_dims, "outside its domain"))

    def _attempts(self) -> Iterator[tuple[Path | Recipe, Attempt]]:
        trial = self._trial
        for path, case in self._stored:
            yield path, self._tunings.attempt(case, every=True)
        for recipe, attempt in sweep(trial, self._tunings, self._recipes):
            if isinstance(attempt, Problem):
                self._result.left_out.append(Note(dict(recipe.dims), attempt.message))
            else:
                yield recipe, attempt
        trial.budget = None
        for recipe in self._examples:
            yield recipe, self._tunings.attempt(make_case(trial.domain, recipe), every=True)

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
                self._trial.start_afresh()  # a wrong kernel may have damaged its worker
                return
            elif problem.kind == "unsupported":
                result.reason = problem.message
                return
            elif problem.kind == "refused" and self._trial.check.subject.trusted:
                result.reason = result.reason or problem.message
                result.left_out.append(Note(case.full_dims, problem.message))
                if not result.cases and done >= TRUSTED_TRIES:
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
            why = "no case could run" if result.left_out else "no case is in its domain"
            result.reason = result.reason or why
        elif self._out_of_memory >= result.cases or (
            result.left_out and not self._evidence.elements
        ):
            result.verdict, result.reason = "inconclusive", "too few of its cases could run"
        elif self._evidence.unproven:
            result.verdict, result.reason = "inconclusive", self._evidence.reason
        else:
            result.verdict = "pass"

    def _unchecked(self, ready: Ready) -> Iterator[str]:
        subject, twin = self._trial.check.subject, self._trial.twin
        if "cuda_graph" in subject.claims and not ready.captures:
            yield "the claim cuda_graph, which needs a torch or CuPy subject on a CUDA device"
        if twin and not twin.compared and not self._result.failure:
            why = twin.obstacle.splitlines()[0]
            yield f"the same bits as {twin.check.subject.name}, which did not run: {why}"

    def _failure(self, origin: Path | Recipe, found: Attempt) -> Failure:
        trial, settings, start = self._trial, self._settings, time.monotonic()
        if isinstance(origin, Path):
            failure = explain(trial, found, found, recipe=None, shrink_seconds=None)
            return with_command(failure, origin, trial.check, settings)
        recipe, shrunk = shrink(trial, replace(origin, tuning=found.case.tuning), found)
        failure = explain(trial, found, shrunk, recipe, round(time.monotonic() - start, 1))
        return with_saved_case(failure, shrunk.case, trial.check, settings)


def _sampling(attempt: Attempt) -> str:
    case = attempt.case
    assert case.repeat is not None
    dim = case.repeat.dim
    text = f"the inputs repeat every {case.dims[dim]} {dim}, and one period was judged"
    unjudged = [name for name in attempt.expected.allowed if name not in attempt.result]
    return f"{text}, but not {', '.join(unjudged)}" if unjudged else text
