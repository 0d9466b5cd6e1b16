"""The distinct faults among a subject's failing cases, each shrunk, explained and saved."""

import math
import os
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from oracle.cases.fill import recipe_like
from oracle.declare.targets import Check
from oracle.envelope.reference import graph_of
from oracle.errors import OracleError, short_path
from oracle.gate.attempt import Attempt
from oracle.gate.runner import Runner
from oracle.gate.settings import Settings
from oracle.model.case import Case, Recipe
from oracle.model.problem import Kind, Problem, Symptom
from oracle.model.result import Failure
from oracle.storage import write_atomically
from oracle.storage.case_files import encode_case, file_name

from .explain import explain
from .faults import Fault, avoiding, fault_in, fault_of
from .shrink import shrink

HUGE = 0.99 * 2**31  # elements in one array. An offset may wrap a tile short of 2^31.
FRUITLESS_SECONDS = 60.0  # in all, for shrinking cases that turn out to show a known fault
# Each crash costs a new worker, and a hang as much as several.
HANG_COST = 8
SKIP_AFTER, STOP_AFTER = 4, 24  # crashes, after which to skip similar cases, and then all
_LIKE_A_CRASH = Problem(Kind.REPEAT, "it is like a case that has crashed or hung")
_TOO_MANY_CRASHES = Problem(Kind.REPEAT, "too many cases before it have crashed or hung")


@dataclass(frozen=True, eq=False)
class _Finding:
    """A failing case that stands for one fault: a shrunk one, or a stored one and its sizes."""

    runner: Runner
    recipe: Recipe
    attempt: Attempt
    is_stored: bool
    earlier: Sequence["_Finding"]  # those that its case avoids

    @property
    def problem(self) -> Problem:
        assert self.attempt.problem is not None
        return self.attempt.problem

    @cached_property
    def fault(self) -> Fault:
        """Its fault. The experiments run only once another failure must be told from this one."""
        if self.is_stored:
            return fault_in(self.runner, self.recipe, self.problem)
        return fault_of(self.runner, self.recipe, self.problem, [x.fault for x in self.earlier])

    def may_account_for(self, problem: Problem) -> bool:
        """Whether a problem may be this fault again. A mishandled layout has several symptoms."""
        symptoms = [own.symptom for own in (self.problem, *self.attempt.also_wrong)]
        if problem.symptom in symptoms:
            return True
        are_ambiguous = (
            Fault(problem.symptom).is_ambiguous and Fault(self.problem.symptom).is_ambiguous
        )
        return are_ambiguous and bool(self.recipe.layouts) and self.fault.needs_a_layout


class Findings:
    """One subject's faults so far. It is the `Diagnosis` that the engine gives to the gate."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.reported: set[Symptom] = set()  # that need not fail a case again
        self._found: dict[_Finding, Failure] = {}
        self._examined: set[object] = set()  # sorts of case that have shown nothing new
        self._fruitless_seconds = 0.0
        self._crashes = 0
        self.unexamined = 0  # failing cases for which no time was left
        self.limits: list[str] = []
        self._lines_past_2_31: set[str | None] = set()  # that `limits` has named

    @property
    def failures(self) -> list[Failure]:
        """In the order found, but an offset past 2^31 last: many users never go so far."""
        return sorted(self._found.values(), key=lambda failure: "past_2_31" in failure.causes)

    def add(self, runner: Runner, origin: Path | Recipe, attempt: Attempt, number: int) -> None:
        """Examine failing case number `number`, and record each new fault that it shows."""
        assert attempt.problem is not None
        problems = attempt.problem, *attempt.others
        self._crashes += sum(HANG_COST if x.kind == Kind.HANG else x.is_fatal for x in problems)
        for problem in problems[:1] if self._settings.fail_fast else problems:
            own = runner.looking_for(problem)
            if isinstance(origin, Path):
                self._add_stored(own, origin, attempt.about(problem), number)
            else:
                recipe = replace(origin, tuning=attempt.case.tuning)
                self._add_generated(own, recipe, attempt.about(problem), number)

    def reason_to_skip(self, recipe: Recipe) -> Problem | None:
        """Why a case should be left out, if it would likely only crash or hang once more."""
        if self._crashes >= STOP_AFTER:
            return _TOO_MANY_CRASHES
        costly = (x for x in self._found if x.problem.is_fatal or x.problem.kind == Kind.HANG)
        if self._crashes >= SKIP_AFTER and any(_has_all_of(x.recipe, recipe) for x in costly):
            return _LIKE_A_CRASH
        return None

    def _add_stored(self, runner: Runner, path: Path, found: Attempt, number: int) -> None:
        case = found.case
        like = recipe_like(runner.check.op, case)
        recipe = replace(like, dims=case.full_dims, layouts=case.layouts, tuning=case.tuning)
        finding = _Finding(runner, recipe, found, True, ())
        if not self._is_known(finding):
            failure = explain(runner, found, found, None, None, self._settings.pictures)
            self._record(finding, with_command(failure, path, runner.check, self._settings), number)

    def _add_generated(self, runner: Runner, recipe: Recipe, found: Attempt, number: int) -> None:
        """Record a case's fault if it still fails without what each known fault needs."""
        assert found.problem is not None
        if found.kind == Kind.LESS_ACCURATE:  # which no other case could show
            failure = explain(runner, found, found, recipe, None)
            self._save(_Finding(runner, recipe, found, False, ()), failure, number)
            return
        earlier = [known for known in self._found if known.may_account_for(found.problem)]
        avoid = partial(avoiding, [known.fault for known in earlier])
        apart = avoid(recipe)
        if apart is None:
            self.unexamined += any(known.fault.is_unfinished for known in earlier)
            return
        if (key := _similarity_key(apart, found.problem)) in self._examined:
            return
        if apart != recipe:
            runner, again = runner.try_recipe(apart)
            if not (again and again.problem and again.problem.symptom == found.problem.symptom):
                return
            found = again
        if earlier and self._fruitless_seconds > FRUITLESS_SECONDS:
            self.unexamined += 1
            return
        start = time.monotonic()
        recipe, shrunk = shrink(runner, apart, found, lambda smaller: avoid(smaller) == smaller)
        seconds, finding = (
            time.monotonic() - start,
            _Finding(runner, recipe, shrunk, False, earlier),
        )
        if self._is_known(finding):
            self._examined.add(key)
            self._fruitless_seconds += time.monotonic() - start
            return
        if not self._settings.fails_past_2_31 and _is_huge(runner, shrunk.case):
            sizes = " ".join(f"{name}={size}" for name, size in shrunk.case.full_dims.items())
            if (line := shrunk.failure.line) not in self._lines_past_2_31:
                self.limits.append(f"sizes from {sizes} on, which fail: {shrunk.failure.message}")
            self._lines_past_2_31.add(line)
            self.reported.add(shrunk.failure.symptom)
            return
        failure = explain(runner, found, shrunk, recipe, round(seconds, 1), self._settings.pictures)
        self._save(finding, failure, number)

    def _save(self, finding: _Finding, failure: Failure, number: int) -> None:
        check = finding.runner.check
        content = encode_case(check.op.name, finding.attempt.case)
        self._record(finding, with_saved_case(failure, content, check, self._settings), number)

    def _is_known(self, finding: _Finding) -> bool:
        rivals = (known for known in self._found if known.may_account_for(finding.problem))
        return any(known.fault.needs_the_same_as(finding.fault) for known in rivals)

    def _record(self, finding: _Finding, failure: Failure, number: int) -> None:
        self._found[finding] = replace(failure, case=number)
        if not Fault(finding.problem.symptom).is_ambiguous:
            problems = finding.problem, *finding.attempt.also_wrong
            self.reported.update(problem.symptom for problem in problems)
        finding.runner.restart_worker()  # a wrong kernel may have damaged it


def _is_huge(runner: Runner, case: Case) -> bool:
    """Whether it is a dry run in which an input or an output has about 2^31 elements."""
    if not case.dry:
        return False
    graph = graph_of(runner.check.op, (), case, **case.full_dims)
    inputs = runner.check.op.shapes({**case.scalars, **case.full_dims}).values()
    return max(map(math.prod, [*inputs, *(x.shape for x in graph.outputs.values())])) >= HUGE


def _similarity_key(recipe: Recipe, problem: Problem) -> object:
    """A key that is the same for cases which are likely to shrink to the same fault."""
    sizes = [size.bit_length() // 4 for size in recipe.dims.values()]
    return problem.symptom, frozenset(recipe.layouts), max(sizes, default=0), repr(recipe.scalars)


def _has_all_of(shrunk: Recipe, recipe: Recipe) -> bool:
    return (
        all(recipe.dims[name] >= size for name, size in shrunk.dims.items())
        and {*shrunk.layouts.values()} <= {*recipe.layouts.values()}
        and {*shrunk.values.values()} <= {*recipe.values.values()}
    )


def case_path(content: bytes, check: Check, settings: Settings) -> Path:
    return settings.out / file_name(check, content, ".safetensors")


def with_saved_case(failure: Failure, content: bytes, check: Check, settings: Settings) -> Failure:
    """Write `content` as the failure's case file, and add the command that runs it again."""
    path = case_path(content, check, settings)
    try:
        write_atomically(path, content)
    except OracleError as error:  # the failure stands all the same
        return replace(failure, hints=[*failure.hints, f"the case is not saved: {error}"])
    return with_command(failure, path, check, settings)


def with_command(failure: Failure, path: Path, check: Check, settings: Settings) -> Failure:
    if check.pickled:
        command = f"oracle.verify(..., case={short_path(path)!r})"
        return replace(failure, case_file=short_path(path), command=command)
    target = short_path(check.source) if check.source.endswith(".py") else check.source
    words = ["oracle", "check", target]
    if check.is_one_of_several:
        words += ["--subject", check.subject.name]
    if settings.tolerances:
        words += ["--tolerances", short_path(settings.tolerances)]
    if settings.timeout != Settings.timeout:
        words += ["--timeout", f"{settings.timeout:g}"]
    if settings.sanitize:
        words.append("--sanitize")
    command = " ".join(map(_quoted, [*words, "--case", short_path(path)]))
    return replace(failure, case_file=short_path(path), command=command)


def _quoted(word: str) -> str:
    """Quote a word for a shell, on one line and with no control character."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
