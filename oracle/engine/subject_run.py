"""One subject's way through the gate's cases."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from oracle.declare.targets import Check
from oracle.generate.captured import cases_in
from oracle.generate.case import Case, Recipe
from oracle.generate.casefile import CaseFile
from oracle.generate.fill import adapt
from oracle.generate.gate import RANDOM_CASES, Sweep, example_recipes
from oracle.generate.repeat import make_case
from oracle.judge.verdict import Result
from oracle.run.messages import Problem, Ready
from oracle.trial import Attempt, Trial

from .findings import Findings
from .opening import open_subject, record_setting
from .settings import Settings
from .sweep import Limits, Swept
from .tally import Tally
from .traced import check_traced, check_traced_at
from .tunings import Tunings
from .xfail import with_known_faults

Progress = Callable[[Check, int, int], None]  # the cases done, and in all
OnFault = Callable[[Check, Result], None]  # the result so far, when a new fault is in it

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
        self._count: int | None = None  # of generated cases, where it is limited
        if not settings.files:
            self._choose(settings.cases)
            self._examples = example_recipes(trial.domain, settings.seed)

        if self._stored:
            check_traced(trial, self._stored[0][1])
        elif self._recipes:
            check_traced_at(trial, self._recipes[0])
        self._tunings = Tunings(trial, len(self._recipes), settings.seed)
        self._findings = Findings(trial, settings)
        self._total = 0  # cases, as far as is known
        self._is_whole = not settings.files  # whether it has met all the cases that it was to meet

    def to_verdict(self, progress: Progress, on_fault: OnFault = lambda *_: None) -> Result:
        trial, tally = self._trial, self._tally
        self._start = time.monotonic()
        progress(trial.check, 0, len(self._stored) + len(self._recipes))
        with tally.timed(trial.worker, "starting"):
            ready = open_subject(trial, tally)
        if ready:
            self._run(ready, progress, on_fault)
        return self._result(ready, self._is_whole)

    def _result(self, ready: Ready | None, is_whole: bool) -> Result:
        """Of the cases so far."""
        trial, result = self._trial, self._tally.result.with_failures(self._findings.failures)
        if ready:
            result.tried = self._tunings.tried
            record_setting(result, trial, ready)
        if count := self._findings.unexamined:
            result.unchecked.append(f"whether {count} more failing cases show other faults")
        result.seconds = round(time.monotonic() - self._start, 2)
        result = replace(self._tally, result=result).concluded(self._settings.demands)
        result = with_known_faults(result, trial.check.subject, ready, is_whole)
        if (gap := self._tally.result.reason) and result.failure:
            if result.label == "xfail":  # which would say that it has no other fault
                return replace(result.with_failures([]), verdict="not_run", reason=gap)
            result.unchecked.append(f"the cases after its first {result.cases}: {gap}")
        return result

    def _choose(self, count: int | None) -> None:
        self._sweep = Sweep(self._trial.domain, self._settings.seed)
        subject, whole = self._trial.check.subject, len(self._sweep)
        if subject.xfail:  # a known fault that fewer cases miss is not mended
            count = count if (count or 0) > (subject.gate_cases or whole + RANDOM_CASES) else None
        self._count = count or subject.gate_cases
        self._recipes = self._sweep.recipes(self._count)
        self._tally.result.thinned = len(self._recipes) < whole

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
        for recipe, attempt in self._generated():
            if isinstance(attempt, Problem):
                self._tally.leave_out(recipe.dims, attempt.message)
                self._is_whole &= attempt.kind != "repeat"
            else:
                yield recipe, attempt

    def _generated(self) -> Swept:
        """The sweep, then the edges of each tuning's tiles, random cases, and production sizes."""
        trial, tunings, recipes = self._trial, self._tunings, self._recipes
        if recipes:
            limits = Limits(trial, tunings, recipes, self._findings.reason_to_skip)
            swept, drawn = recipes[: len(self._sweep)], recipes[len(self._sweep) :]
            yield from limits.sweep(swept)
            edges = self._sweep.tile_edges(tunings.tiles, tunings.yet_to_meet)
            if self._count:  # they take the place of random ones
                self._tally.result.thinned |= len(edges) > len(drawn)
                edges, drawn = edges[: len(drawn)], drawn[len(edges) :]
            else:
                self._total += len(edges)
            yield from limits.sweep([recipe for recipe, _ in edges], [own for _, own in edges])
            yield from limits.sweep(drawn)
        trial.budget = None
        for recipe in self._examples:
            skipped = self._findings.reason_to_skip(recipe)
            yield recipe, skipped or tunings.attempt(make_case(trial.domain, recipe), every=True)

    def _run(self, ready: Ready, progress: Progress, on_fault: OnFault) -> None:
        tally, result, wanted = self._tally, self._tally.result, self._settings.examples
        if not (ready.accelerated if wanted is None else wanted):
            for recipe in self._examples:
                tally.leave_out(recipe.dims, _NOT_HERE)
            self._examples = []
        fewer = self._settings.cpu_cases.get((result.op, result.subject))
        if fewer and not ready.accelerated:
            self._choose(fewer)
        self._total = len(self._stored) + len(self._recipes) + len(self._examples)
        refusal = None  # a trusted function's first
        for done, (origin, attempt) in enumerate(
            tally.timing(self._trial.worker, self._attempts()), 1
        ):
            progress(self._trial.check, done, self._total)
            problem = attempt.problem
            if problem and problem.kind == "unsupported":
                result.reason, self._is_whole = problem.message, False
                return
            if problem and problem.kind == "refused" and self._trial.check.subject.trusted:
                refusal = refusal or problem.message
                tally.leave_out(attempt.case.full_dims, problem.message)
                if not result.cases and done >= TRUSTED_TRIES:
                    break
                continue
            with tally.timed(self._trial.worker):
                tally.add(attempt)
            if attempt.failed:
                known = len(self._findings.failures)
                with tally.timed(self._trial.worker, "shrinking and explaining"):
                    self._findings.add(origin, attempt, result.cases)
                if self._settings.fail_fast:
                    self._is_whole = False
                    return
                if len(self._findings.failures) > known:
                    on_fault(self._trial.check, self._result(ready, is_whole=False))
        if self._findings.failures:
            self._trial.start_afresh()  # a wrong kernel may have damaged its worker
        result.reason = None if result.cases else refusal
