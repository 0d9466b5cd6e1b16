"""One subject's way through the gate's cases, from loading it to its verdict."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from oracle.cases.accuracy import accuracy_recipes
from oracle.cases.fill import adapt
from oracle.cases.long import at_own_numbers
from oracle.cases.repeat import make_case
from oracle.cases.sweep import RANDOM_CASES, Sweep, example_recipes, second_looks
from oracle.declare.targets import Check
from oracle.errors import DeclarationError, TooLarge, no_module, short_path
from oracle.model.case import Case, Recipe
from oracle.model.problem import Kind, Problem, Symptom
from oracle.model.result import Failure, Result
from oracle.storage.captured import cases_in
from oracle.storage.case_files import CaseFile
from oracle.worker.messages import Ready

from .attempt import Attempt
from .further import Further
from .runner import Runner
from .settings import Settings
from .sweeper import Sweeper, Swept
from .tally import Tally, record_conditions
from .traced import check_traced, check_traced_at
from .xfail import with_known_faults

Progress = Callable[[Check, int, int], None]  # the cases done, and in all
OnFault = Callable[[Check, Result], None]  # the result so far, when a new fault is in it

MOST_DECLINED = 24  # cases, after which a function that has taken none is given up on

_NOT_HERE = "production sizes run on an accelerator, or with --examples"


class Diagnosis(Protocol):
    """Groups failing cases into faults. `oracle.diagnose.findings.Findings` implements it."""

    unexamined: int  # failing cases for which no time was left
    limits: list[str]  # faults that are only stated, as what was not checked
    reported: set[Symptom]  # that need not fail a case again

    @property
    def failures(self) -> list[Failure]: ...

    def add(self, runner: Runner, origin: Path | Recipe, attempt: Attempt, number: int) -> None: ...

    def reason_to_skip(self, recipe: Recipe) -> Problem | None: ...


def silently(check: Check, done: int, total: int) -> None:
    """A `Progress` that shows nothing."""


class SubjectRun:
    """Takes one subject through the stored cases in `files`, and then the generated ones.

    Making one chooses its cases, and raises if a declaration does not fit the first of them.
    """

    def __init__(
        self,
        check: Check,
        runner: Runner,
        settings: Settings,
        files: Iterable[CaseFile],
        diagnosis: Diagnosis,
    ) -> None:
        self._check, self._domain = check, runner.domain
        self._settings, self._diagnosis = settings, diagnosis
        self._tally = Tally.of(runner.check, settings.pictures)
        self._stored = list(self._stored_cases(files))
        self._recipes: list[Recipe] = []
        self._examples: list[Recipe] = []
        self._for_accuracy: list[Recipe] = []
        self._count: int | None = None  # of generated cases, where it is limited
        if not (settings.files or settings.sizes):
            self._choose_recipes(settings.cases)
        if not settings.files:
            self._examples = example_recipes(self._domain, settings.seed, settings.sizes)
        if self._stored:
            check_traced(runner, self._stored[0][1])
        elif self._recipes:
            check_traced_at(runner, self._recipes[0])
        self._sweeper = Sweeper(runner, self._recipes, settings.seed)
        self._passed: list[Recipe] = []
        self._unjudged: list[Recipe] = []  # those of them in which zeros would pass somewhere new
        self._total = 0  # cases, as far as is known
        self._is_whole = not (settings.files or settings.sizes)  # whether it has met every case

    def to_verdict(self, progress: Progress, on_fault: OnFault = lambda *_: None) -> Result:
        self._start = time.monotonic()
        progress(self._check, 0, len(self._stored) + len(self._recipes))
        if ready := load_subject(self._sweeper, self._tally):
            self._fit_to(ready)
            self._run(ready, progress, on_fault)
        return self._result_so_far(ready, self._is_whole)

    def _stored_cases(self, files: Iterable[CaseFile]) -> Iterator[tuple[Path, Case]]:
        for file in files:
            for case in cases_in(self._domain.op, file):
                case = adapt(self._domain.op, self._check.subject, case)
                if self._domain.holds(case):
                    yield file.path, case
                else:
                    self._tally.leave_out(case.full_dims, "outside its domain")

    def _choose_recipes(self, count: int | None) -> None:
        self._sweep = Sweep(self._domain, self._settings.seed)
        subject, whole = self._check.subject, len(self._sweep)
        if subject.xfail:  # a known fault that fewer cases miss is not mended
            count = count if (count or 0) > (subject.gate_cases or whole + RANDOM_CASES) else None
        self._count = count or subject.gate_cases
        self._recipes = self._sweep.recipes(self._count)
        self._tally.result.thinned = len(self._recipes) < whole

    def _fit_to(self, ready: Ready) -> None:
        """Leave out the cases that are not for the device on which the subject has started."""
        wanted = self._settings.examples
        if not (ready.accelerated if wanted is None else wanted):
            for recipe in self._examples:
                self._tally.leave_out(recipe.dims, _NOT_HERE)
            self._examples = []
        limits = self._sweeper.runner.policy.accuracy.get(self._check.subject.name, {})
        recorded = {place.family for place in limits if place.device == ready.kind}
        if recorded and self._is_whole and not self._settings.cases:
            self._for_accuracy = [x for own, x in accuracy_recipes(self._domain) if own in recorded]
        self._total = len([*self._stored, *self._recipes, *self._for_accuracy, *self._examples])

    def _run(self, ready: Ready, progress: Progress, on_fault: OnFault) -> None:
        tally, result, worker = self._tally, self._tally.result, self._sweeper.runner.worker
        first_declined = None
        for done, (origin, attempt) in enumerate(tally.timing(worker, self._attempts()), 1):
            progress(self._check, done, self._total)
            if attempt.problem and attempt.kind == Kind.UNSUPPORTED:
                result.reason, self._is_whole = attempt.problem.message, False
                return
            left_open = tally.evidence.left_open
            with tally.timed(worker):
                tally.add(attempt, isinstance(origin, Path) or origin.is_plain)
            is_apart = attempt.case.dry or origin in (*self._examples, *self._for_accuracy)
            if isinstance(origin, Recipe) and not (attempt.problem or is_apart):
                self._passed.append(origin)
                self._unjudged += [origin] if tally.evidence.left_open > left_open else []
            if attempt.problem and attempt.kind == Kind.DECLINED:
                first_declined = first_declined or attempt.problem.message
                if not result.cases and done >= MOST_DECLINED:
                    break
            elif attempt.failed:
                known = len(self._diagnosis.failures)
                with tally.timed(worker, "shrinking and explaining"):
                    self._diagnosis.add(self._sweeper.runner, origin, attempt, result.cases)
                self._sweeper.ignore(self._diagnosis.reported)
                if self._settings.fail_fast:
                    self._is_whole = False
                    return
                if len(self._diagnosis.failures) > known:
                    on_fault(self._check, self._result_so_far(ready, is_whole=False))
        if self._diagnosis.failures:
            self._sweeper.runner.restart_worker()  # a wrong kernel may have damaged it
        result.reason = None if result.cases else first_declined

    def _attempts(self) -> Iterator[tuple[Path | Recipe, Attempt]]:
        for path, case in self._stored:
            yield path, self._sweeper.run_unlimited(case)
        for recipe, attempt in self._generated():
            if isinstance(attempt, Problem):
                self._tally.leave_out(recipe.dims, attempt.message)
                self._is_whole &= attempt.kind != Kind.REPEAT
            else:
                yield recipe, attempt

    def _generated(self) -> Swept:
        """Run the generated cases, in the order that docs/cases.md lists."""
        sweeper, recipes, tunings = self._sweeper, self._recipes, self._sweeper.tunings
        sweep = partial(sweeper.sweep, reason_to_skip=self._diagnosis.reason_to_skip)
        further = self._further()
        if recipes:
            swept, drawn = recipes[: len(self._sweep)], recipes[len(self._sweep) :]
            yield from islice(in_turn := sweep(swept), 1)
            # By now the subject has imported its kernels, and its caches hold none of our sizes.
            numbers = sweeper.runner.worker.own_numbers() if further else None
            yield from in_turn
            edges = self._sweep.tile_edges(tunings.tiles, tunings.yet_to_meet)
            if self._count:  # they take the place of random ones
                self._tally.result.thinned |= len(edges) > len(drawn)
                edges, drawn = edges[: len(drawn)], drawn[len(edges) :]
            else:
                self._total += len(edges)
            yield from sweep([recipe for recipe, _ in edges], [own for _, own in edges])
            yield from sweep(drawn)
            if numbers:
                yield from self._more(at_own_numbers(self._sweep.maker, numbers))
        for recipe in self._for_accuracy:
            yield recipe, self._diagnosis.reason_to_skip(recipe) or self._measure(recipe)
        for recipe in self._examples:
            yield recipe, self._diagnosis.reason_to_skip(recipe) or self._run_example(recipe)
        if further and self._passed:
            yield from further.while_it_passes()
        evidence, is_sample = self._tally.evidence, bool(self._count)
        for again in second_looks(self._domain, self._passed, evidence, is_sample, self._unjudged):
            yield from self._more(again)

    def _measure(self, recipe: Recipe) -> Attempt | Problem:
        try:
            return self._sweeper.run_unlimited(make_case(self._domain, recipe), in_full=False)
        except TooLarge as error:
            return Problem(Kind.TOO_LARGE, str(error))

    def _run_example(self, recipe: Recipe) -> Attempt | Problem:
        try:
            attempt = self._sweeper.run_unlimited(make_case(self._domain, recipe))
        except TooLarge:
            if not self._check.op.is_guessed:
                raise
            return Problem(Kind.TOO_LARGE, "the examples' own sizes are too large to bound")
        if attempt.kind == Kind.DECLINED and self._check.op.is_guessed and attempt.problem:
            raise DeclarationError(f"at the example {recipe.dims}, {attempt.problem.message}")
        return attempt

    def _further(self) -> Further | None:
        """None for a sample of the gate, or for a test of the reference."""
        if self._count or self._check.is_trusted or not self._recipes:
            return None
        parts = self._sweep.maker, self._sweeper, self._tally
        return Further(*parts, self._more, lambda: self._diagnosis.failures)

    def _more(self, recipes: Iterable[Recipe], **options: Any) -> Swept:
        self._total += len(recipes := list(recipes))
        return self._sweeper.sweep(
            recipes, reason_to_skip=self._diagnosis.reason_to_skip, **options
        )

    def _result_so_far(self, ready: Ready | None, is_whole: bool) -> Result:
        result = self._tally.result.with_failures(self._diagnosis.failures)
        if ready:
            result.tried = self._sweeper.tunings.tried
            record_conditions(result, self._sweeper.runner, ready)
        result.unchecked = [*result.unchecked, *self._tally.unchecked, *self._diagnosis.limits]
        if count := self._diagnosis.unexamined:
            result.unchecked.append(f"whether {count} more failing cases show other faults")
        result.seconds = round(time.monotonic() - self._start, 2)
        result = replace(self._tally, result=result).concluded(self._settings.demands)
        result = with_known_faults(result, self._check.subject, ready, is_whole)
        if (gap := self._tally.result.reason) and result.failure:
            if result.label == "xfail":  # which would say that it has no other fault
                return replace(result.with_failures([]), verdict="not_run", reason=gap)
            result.unchecked.append(f"the cases after its first {result.cases}: {gap}")
        return result


def load_subject(sweeper: Sweeper, tally: Tally) -> Ready | None:
    """Load a subject in its worker. None if it lacks something, which the tally then names."""
    check, worker = sweeper.runner.check, sweeper.runner.worker
    with tally.timed(worker, "starting"):
        answer = sweeper.load()
    if not isinstance(answer, Problem):
        tally.framework = answer
        return answer
    if answer.kind != Kind.MISSING:
        raise DeclarationError(f"a worker cannot load {short_path(check.source)}: {answer.message}")
    framework = worker.open(None)
    tally.framework = framework if isinstance(framework, Ready) else None
    # Triton's extra brings torch too, so it is the one to name when both are missing.
    lacks_triton = "triton" in check.subject.requires and not find_spec("triton")
    tally.result.reason = no_module("triton") if lacks_triton else answer.message
    return None
