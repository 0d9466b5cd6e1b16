"""One subject's way through the gate's cases."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from oracle.cases.fill import adapt
from oracle.cases.repeat import make_case
from oracle.cases.sweep import RANDOM_CASES, Sweep, example_recipes
from oracle.declare.targets import Check
from oracle.diagnose.findings import Findings
from oracle.errors import DeclarationError, no_module, short_path
from oracle.model.case import Case, Recipe
from oracle.model.problem import Kind, Problem
from oracle.model.result import Result
from oracle.storage.captured import cases_in
from oracle.storage.case_files import CaseFile
from oracle.worker.messages import LoadRequest, Ready

from .runner import Attempt, Runner
from .settings import Settings
from .sweeper import Limits, Swept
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

    def __init__(self, runner: Runner, settings: Settings, files: Iterable[CaseFile]) -> None:
        self._runner, self._settings = runner, settings
        self._tally = Tally.of(runner.check, settings.pictures)
        self._stored = list(self._stored_cases(files))
        self._recipes: list[Recipe] = []
        self._examples: list[Recipe] = []
        self._count: int | None = None  # of generated cases, where it is limited
        if not settings.files:
            self._choose(settings.cases)
            self._examples = example_recipes(runner.domain, settings.seed)

        if self._stored:
            check_traced(runner, self._stored[0][1])
        elif self._recipes:
            check_traced_at(runner, self._recipes[0])
        self._tunings = Tunings(runner, len(self._recipes), settings.seed)
        self._findings = Findings(runner, settings)
        self._total = 0  # cases, as far as is known
        self._is_whole = not settings.files  # whether it has met all the cases that it was to meet

    def to_verdict(self, progress: Progress, on_fault: OnFault = lambda *_: None) -> Result:
        runner, tally = self._runner, self._tally
        self._start = time.monotonic()
        progress(runner.check, 0, len(self._stored) + len(self._recipes))
        with tally.timed(runner.worker, "starting"):
            ready = open_subject(runner, tally)
        if ready:
            self._run(ready, progress, on_fault)
        return self._result(ready, self._is_whole)

    def _result(self, ready: Ready | None, is_whole: bool) -> Result:
        """Of the cases so far."""
        runner, result = self._runner, self._tally.result.with_failures(self._findings.failures)
        if ready:
            result.tried = self._tunings.tried
            record_setting(result, runner, ready)
        if count := self._findings.unexamined:
            result.unchecked.append(f"whether {count} more failing cases show other faults")
        result.seconds = round(time.monotonic() - self._start, 2)
        result = replace(self._tally, result=result).concluded(self._settings.demands)
        result = with_known_faults(result, runner.check.subject, ready, is_whole)
        if (gap := self._tally.result.reason) and result.failure:
            if result.label == "xfail":  # which would say that it has no other fault
                return replace(result.with_failures([]), verdict="not_run", reason=gap)
            result.unchecked.append(f"the cases after its first {result.cases}: {gap}")
        return result

    def _choose(self, count: int | None) -> None:
        self._sweep = Sweep(self._runner.domain, self._settings.seed)
        subject, whole = self._runner.check.subject, len(self._sweep)
        if subject.xfail:  # a known fault that fewer cases miss is not mended
            count = count if (count or 0) > (subject.gate_cases or whole + RANDOM_CASES) else None
        self._count = count or subject.gate_cases
        self._recipes = self._sweep.recipes(self._count)
        self._tally.result.thinned = len(self._recipes) < whole

    def _stored_cases(self, files: Iterable[CaseFile]) -> Iterator[tuple[Path, Case]]:
        runner, op = self._runner, self._runner.check.op
        for file in files:
            for case in cases_in(op, file):
                case = adapt(op, runner.check.subject, case)
                if runner.domain.holds(case):
                    yield file.path, case
                else:
                    self._tally.leave_out(case.full_dims, "outside its domain")

    def _attempts(self) -> Iterator[tuple[Path | Recipe, Attempt]]:
        runner = self._runner
        for path, case in self._stored:
            yield path, self._tunings.attempt(case, every=True)
        runner.steps = min(runner.steps, 1)  # the sweep's budget follows from its own first case
        for recipe, attempt in self._generated():
            if isinstance(attempt, Problem):
                self._tally.leave_out(recipe.dims, attempt.message)
                self._is_whole &= attempt.kind != Kind.REPEAT
            else:
                yield recipe, attempt

    def _generated(self) -> Swept:
        """The sweep, then the edges of each tuning's tiles, random cases, and production sizes."""
        runner, tunings, recipes = self._runner, self._tunings, self._recipes
        if recipes:
            limits = Limits(runner, tunings, recipes, self._findings.reason_to_skip)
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
        runner.budget = None
        for recipe in self._examples:
            skipped = self._findings.reason_to_skip(recipe)
            yield recipe, skipped or tunings.attempt(make_case(runner.domain, recipe), every=True)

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
            tally.timing(self._runner.worker, self._attempts()), 1
        ):
            progress(self._runner.check, done, self._total)
            problem = attempt.problem
            if problem and problem.kind == Kind.UNSUPPORTED:
                result.reason, self._is_whole = problem.message, False
                return
            if problem and problem.kind == Kind.REFUSED and self._runner.check.subject.trusted:
                refusal = refusal or problem.message
                tally.leave_out(attempt.case.full_dims, problem.message)
                if not result.cases and done >= TRUSTED_TRIES:
                    break
                continue
            with tally.timed(self._runner.worker):
                tally.add(attempt)
            if attempt.failed:
                known = len(self._findings.failures)
                with tally.timed(self._runner.worker, "shrinking and explaining"):
                    self._findings.add(origin, attempt, result.cases)
                if self._settings.fail_fast:
                    self._is_whole = False
                    return
                if len(self._findings.failures) > known:
                    on_fault(self._runner.check, self._result(ready, is_whole=False))
        if self._findings.failures:
            self._runner.start_afresh()  # a wrong kernel may have damaged its worker
        result.reason = None if result.cases else refusal


def open_subject(runner: Runner, tally: Tally) -> Ready | None:
    """None if something that it needs is missing. The tally then says what."""
    check = runner.check
    answer = runner.worker.open(LoadRequest(check.source, check.op.name, check.subject.name))
    if not isinstance(answer, Problem):
        if runner.twin:
            runner.twin.open()
        tally.framework = answer
        return answer
    if answer.kind != Kind.MISSING:
        raise DeclarationError(f"a worker cannot load {short_path(check.source)}: {answer.message}")
    framework = runner.worker.open(None)
    tally.framework = framework if isinstance(framework, Ready) else None
    # Its extra brings torch too, so it is the one to name when both are missing.
    lacks_triton = "triton" in check.subject.requires and not find_spec("triton")
    tally.result.reason = no_module("triton") if lacks_triton else answer.message
    return None


def record_setting(result: Result, runner: Runner, ready: Ready) -> None:
    """Once cases have run: the device, the claims that held, and what could not be checked."""
    interpreted = runner.steps > 0 and runner.check.subject.framework == "torch"
    result.device = ready.device + " (Triton interpreter)" * interpreted
    is_sanitized = runner.worker.is_sanitized and ready.is_on("cuda")
    result.device += ", under compute-sanitizer" * is_sanitized
    result.unchecked = list(_unchecked(runner, ready, result))
    result.claims = [
        f"batch invariant along {own.dim}, in {', '.join(sorted(own.compared))}"
        for own in runner.batches
        if own.compared and not result.failure
    ]


def _unchecked(runner: Runner, ready: Ready, result: Result) -> Iterator[str]:
    subject, twin, sanitize = runner.check.subject, runner.twin, runner.worker.sanitize
    yield from sorted(runner.unchecked)
    if "cuda_graph" in subject.claims and not ready.captures:
        needs = "a torch or CuPy subject on a CUDA device" + ", and no --sanitize" * sanitize
        yield f"the claim cuda_graph, which needs {needs}"
    if sanitize and not (runner.worker.is_sanitized and ready.is_on("cuda")):
        yield "with compute-sanitizer, which sees only CUDA devices"
    for batches in runner.batches if not result.failure else ():
        yield from batches.unchecked()
    if runner.check.op.stepping and not runner.resumed and not (result.failure or subject.trusted):
        yield "that a run can be cut and resumed: no case splits into calls that its domain admits"
    if runner.unjudged:
        state = ", ".join(runner.unjudged)
        yield f"the state ({state}) against the reference, since rule: signal is for signals"
    if twin and not twin.compared and not result.failure:
        why = twin.obstacle.splitlines()[0]
        yield f"the same bits as {twin.check.subject.name}, which did not run: {why}"
