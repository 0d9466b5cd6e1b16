"""One subject's way through the gate's cases."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from oracle.declare.targets import Check
from oracle.explain.failure import explain
from oracle.generate.captured import cases_in
from oracle.generate.case import Case, Recipe
from oracle.generate.casefile import CaseFile, encode_case
from oracle.generate.fill import adapt, fill_inputs
from oracle.generate.gate import RANDOM_CASES, Sweep, example_recipes
from oracle.generate.repeat import make_case
from oracle.judge.failure import Failure, mended
from oracle.judge.verdict import Result
from oracle.run.messages import Problem, Ready
from oracle.shrink import shrink
from oracle.trial import Attempt, Trial

from .opening import open_subject, record_setting
from .reproduce import with_command, with_saved_case
from .settings import Settings
from .sweep import sweep
from .tally import Tally
from .traced import check_traced
from .tunings import Tunings

Progress = Callable[[Check, int, int], None]  # the cases done, and in all

TRUSTED_TRIES = 24  # cases that a trusted function may refuse, before it is called another way

_NOT_HERE = "production sizes run on an accelerator, or with --examples"


def silently(check: Check, done: int, total: int) -> None:
    """No progress is shown."""


class SubjectRun:
    """Making one chooses its cases, and tries the declarations on the first. `files` go first."""

    def __init__(self, trial: Trial, settings: Settings, files: Iterable[CaseFile]) -> None:
        self._trial, self._settings = trial, settings
        self._tally = Tally.of(trial.check, settings.pictures)
        self._stored = list(self._stored_cases(files))
        self._recipes: list[Recipe] = []
        self._examples: list[Recipe] = []
        if not settings.files:
            self._choose(settings.cases)
            self._examples = example_recipes(trial.domain, settings.seed)

        samples = [case for _, case in self._stored[:1]] or [
            fill_inputs(trial.check.op, recipe) for recipe in self._recipes[:1]
        ]
        for case in samples:
            check_traced(trial, case)
        self._tunings = Tunings(trial, len(self._recipes), settings.seed)

    def to_verdict(self, progress: Progress) -> Result:
        trial, settings, start = self._trial, self._settings, time.monotonic()
        progress(trial.check, 0, len(self._stored) + len(self._recipes))
        with self._tally.timed(trial.worker, "starting"):
            ready = open_subject(trial, self._tally)
        if ready:
            with self._tally.timed(trial.worker):
                failed = self._run(ready, progress)
            if failed:
                with self._tally.timed(trial.worker, "shrinking and explaining"):
                    self._tally.result.failure = self._failure(*failed)
                trial.start_afresh()  # a wrong kernel may have damaged its worker
            self._tally.result.tried = self._tunings.tried
            record_setting(self._tally.result, trial, ready)
        result = self._tally.concluded(settings.demands)
        if result.xfail and result.verdict == "pass" and not settings.files:
            result.verdict, result.failure = "fail", mended(result.xfail)
        result.seconds = round(time.monotonic() - start, 2)
        return result

    def _choose(self, count: int | None) -> None:
        whole, subject = Sweep(self._trial.domain, self._settings.seed), self._trial.check.subject
        if subject.xfail:  # a known fault that fewer cases miss is not mended
            count = max(subject.gate_cases or len(whole) + RANDOM_CASES, count or 0)
        self._recipes = whole.recipes(count or subject.gate_cases)
        self._tally.result.thinned = len(self._recipes) < len(whole)

    def _stored_cases(self, files: Iterable[CaseFile]) -> Iterator[tuple[Path, Case]]:
        trial, op = self._trial, self._trial.check.op
        for file in files:
            for case in cases_in(op, file):
                case = adapt(op, trial.check.subject, case)
                if trial.domain.holds(case):
                    yield file.path, case
                else:
                    self._tally.leave_out(case.full_dims, "outside its domain")

    def _attempts(self) -> Iterator[tuple[Path | Recipe, Attempt]]:
        trial = self._trial
        for path, case in self._stored:
            yield path, self._tunings.attempt(case, every=True)
        trial.steps = min(trial.steps, 1)  # the sweep's budget follows from its own first case
        for recipe, attempt in sweep(trial, self._tunings, self._recipes):
            if isinstance(attempt, Problem):
                self._tally.leave_out(recipe.dims, attempt.message)
            else:
                yield recipe, attempt
        trial.budget = None
        for recipe in self._examples:
            yield recipe, self._tunings.attempt(make_case(trial.domain, recipe), every=True)

    def _run(self, ready: Ready, progress: Progress) -> tuple[Path | Recipe, Attempt] | None:
        """The first case that fails, and where it came from."""
        tally, result, wanted = self._tally, self._tally.result, self._settings.examples
        if not (ready.accelerated if wanted is None else wanted):
            for recipe in self._examples:
                tally.leave_out(recipe.dims, _NOT_HERE)
            self._examples = []
        fewer = self._settings.cpu_cases.get((result.op, result.subject))
        if fewer and not ready.accelerated:
            self._choose(fewer)
        total = len(self._stored) + len(self._recipes) + len(self._examples)
        refusal = None  # a trusted function's first
        for done, (origin, attempt) in enumerate(self._attempts(), 1):
            progress(self._trial.check, done, total)
            problem = attempt.problem
            if problem and problem.kind == "unsupported":
                result.reason = problem.message
                return None
            if problem and problem.kind == "refused" and self._trial.check.subject.trusted:
                refusal = refusal or problem.message
                tally.leave_out(attempt.case.full_dims, problem.message)
                if not result.cases and done >= TRUSTED_TRIES:
                    break
                continue
            tally.add(attempt)
            if attempt.failed:
                return origin, attempt
        result.reason = None if result.cases else refusal
        return None

    def _failure(self, origin: Path | Recipe, found: Attempt) -> Failure:
        trial, settings, start = self._trial, self._settings, time.monotonic()
        if isinstance(origin, Path):
            failure = explain(trial, found, found, None, None, settings.pictures)
            return with_command(failure, origin, trial.check, settings)
        recipe, shrunk = shrink(trial, replace(origin, tuning=found.case.tuning), found)
        seconds = round(time.monotonic() - start, 1)
        failure = explain(trial, found, shrunk, recipe, seconds, settings.pictures)
        content = encode_case(trial.check.op.name, shrunk.case)
        return with_saved_case(failure, content, trial.check, settings)
