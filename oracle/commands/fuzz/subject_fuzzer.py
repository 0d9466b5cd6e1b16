"""Running one subject's fresh cases in one job, and telling the campaign what they show."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from oracle.cases.space import Space
from oracle.cases.sweep import gate_recipes
from oracle.diagnose.explain import explain, unexplained_failure
from oracle.diagnose.faults import Fault, first_sight, identify
from oracle.envelope.compare import envelope_used
from oracle.gate.attempt import Attempt
from oracle.gate.runner import Runner
from oracle.gate.subject_run import load_subject
from oracle.gate.sweeper import Sweeper
from oracle.gate.tally import EMPTY_DOMAIN, Tally, record_conditions
from oracle.gate.traced import check_traced_at
from oracle.gate.tunings import LEAST_SHARE
from oracle.model.case import Recipe
from oracle.model.problem import Kind, Problem
from oracle.model.result import Failure
from oracle.storage.case_files import encode_case
from oracle.storage.corpus import Corpus, Entry
from oracle.worker.messages import Ready

REPORT_SECONDS = 0.5
REPEATS_SHARE = 0.3  # of its time, for shrinking cases that are likely to show a known fault
Dims = Mapping[str, int]


@dataclass(frozen=True)
class Started:
    """Its subjects are loaded, and its clock runs."""


@dataclass(frozen=True)
class Counted:
    """The cases since the last of these, and what they changed in the corpus."""

    index: int
    tally: Tally
    kept: list[Entry]
    mended: list[Recipe]  # that failed in an earlier campaign, and now pass


@dataclass(frozen=True)
class Found:
    """A fault comes twice: at once, so that a kill cannot lose it, and then shrunk."""

    index: int
    fault: Fault
    failure: Failure
    recipe: Recipe
    case_file: bytes

    @property
    def is_shrunk(self) -> bool:
        return self.failure.shrink_seconds is not None


class SubjectFuzzer:
    """It starts with a small case, and then the corpus as the last campaign left it."""

    def __init__(
        self,
        index: int,
        runner: Runner,
        corpus: Corpus,
        seed: int,
        tell: Callable[[object], None],
        pictures: bool,
    ) -> None:
        self._pictures = pictures
        self.index, self.space, self._tell = index, Space(runner.domain), tell
        self.waiting = gate_recipes(runner.domain, seed, 1)
        self.is_over = not self.waiting
        for recipe in self.waiting:
            check_traced_at(runner, recipe)
            self.space.add_cotangents(recipe)
        self._sweeper = Sweeper(runner, self.waiting, seed, LEAST_SHARE)
        self.corpus = Corpus(entry for entry in corpus.entries if self.space.holds(entry.recipe))
        self.waiting += [entry.recipe for entry in self.corpus.entries]
        self.frontier = Frontier()
        self.cases, self.seconds = 0, 0.0
        self._failed_before = [entry.recipe for entry in self.corpus.entries if entry.failed]
        self._faults: dict[Fault, Recipe] = {}  # each with its shrunk recipe
        self._examining = 0.0  # seconds
        self._ready: Ready | None = None
        self._is_tainted = False
        self._news, self._reported = self._blank(), time.monotonic()
        self._news.tally.result.reason = EMPTY_DOMAIN if self.is_over else None
        self.not_compared: list[str] = []  # of its reference, with `agrees_with`

    @property
    def runner(self) -> Runner:
        return self._sweeper.runner

    @property
    def has_begun(self) -> bool:
        """However short the time, it runs one case, and those that failed in the last campaign."""
        return self.cases > len(self._failed_before)

    def begin(self) -> None:
        """A turn with the worker, which subjects share."""
        self._ready = load_subject(self._sweeper, self._news.tally)
        self.is_over |= self._ready is None
        self._reported = time.monotonic()

    def end(self) -> None:
        if self._is_tainted:  # a wrong kernel may have damaged its worker
            self.runner.restart_worker()
        self._is_tainted = False
        self._report()

    def follow(self, recipe: Recipe) -> float:
        """The share of the envelope that its case uses, and 0 unless it passes."""
        self.cases += 1
        tally, case, used = self._news.tally, self._sweeper.make(recipe), 0.0
        if isinstance(case, Problem):
            tally.leave_out(recipe.dims, case.message)
            return used
        # An old failure is forgotten once it passes, so it must meet all that made it fail.
        in_full = recipe in self._failed_before
        with tally.timed(self.runner.worker):
            attempt = self._sweeper.run(recipe, case, self.cases - 1, in_full=in_full)
        tally.add(attempt)
        self.frontier.learn(recipe, attempt.problem)
        if attempt.failed:
            self._is_tainted = True
            start = time.monotonic()
            recipe = replace(recipe, tuning=attempt.case.tuning)
            for problem in filter(None, (attempt.problem, *attempt.others)):
                if problem not in attempt.also_wrong:
                    self._examine(recipe, attempt.about(problem))
            # `tally` may have been sent by now.
            self._news.tally.spend({"shrinking and explaining": time.monotonic() - start})
        elif attempt.problem is None:
            used = round(envelope_used(attempt.expected, attempt.result), 4)
            tally.result.envelope_used = max(used, tally.result.envelope_used or 0)
            self._keep(recipe, used)
        elif attempt.problem.kind == Kind.UNSUPPORTED:
            tally.result.reason, self.is_over = attempt.problem.message, True
        if time.monotonic() - self._reported > REPORT_SECONDS:
            self._report()
        return used

    def _keep(self, recipe: Recipe, used: float) -> None:
        if recipe in self._failed_before:
            self.corpus.forget(recipe)
            self._news.mended.append(recipe)
        if self.corpus.offer(entry := Entry(recipe, used)):
            self._news.kept.append(entry)

    def _examine(self, recipe: Recipe, found: Attempt) -> None:
        assert found.problem is not None
        runner, seen = self.runner.looking_for(found.problem), first_sight(found.problem)
        start = time.monotonic()
        if not any(map(seen.is_like, self._faults)):
            self._found(seen, unexplained_failure(runner, found), recipe, found)
        elif not seen.is_ambiguous or (
            self._is_foreseen(recipe, seen) and not self._has_time_to_spare
        ):
            return
        fault, recipe, shrunk = identify(runner, recipe, found, self._faults)
        seconds = time.monotonic() - start
        self._examining += seconds
        if not any(map(fault.is_like, self._faults)):
            self._faults[fault] = recipe
            failure = explain(runner, found, shrunk, recipe, round(seconds, 1), self._pictures)
            self._found(fault, failure, recipe, shrunk)

    def _is_foreseen(self, recipe: Recipe, seen: Fault) -> bool:
        """Whether it has all that the shrunk case of some known fault has."""
        return any(
            fault.symptom == seen.symptom
            and all(recipe.dims[name] >= size for name, size in known.dims.items())
            and (recipe.layouts or not known.layouts)
            for fault, known in self._faults.items()
        )

    @property
    def _has_time_to_spare(self) -> bool:
        return self._examining < REPEATS_SHARE * self.seconds

    def _found(self, fault: Fault, failure: Failure, recipe: Recipe, attempt: Attempt) -> None:
        self._report()
        content = encode_case(self.runner.check.op.name, attempt.case)
        self._tell(Found(self.index, fault, failure, recipe, content))

    def _report(self) -> None:
        news, now = self._news, time.monotonic()
        result = news.tally.result
        result.seconds, result.tried = now - self._reported, self._sweeper.tunings.tried
        if self._ready:
            record_conditions(result, self.runner, self._ready)
        result.unchecked += self.not_compared
        self.seconds += result.seconds
        self._news, self._reported = self._blank(), now
        self._tell(news)

    def _blank(self) -> Counted:
        return Counted(self.index, Tally.of(self.runner.check, self._pictures), [], [])


class Frontier:
    """A recipe is in it if it is no smaller, in any dimension, than one that cost too much."""

    def __init__(self) -> None:
        self._costly: list[Dims] = []

    def __contains__(self, recipe: Recipe) -> bool:
        return any(_covers(recipe.dims, costly) for costly in self._costly)

    def learn(self, recipe: Recipe, problem: Problem | None) -> None:
        if problem is None:
            self._costly = [dims for dims in self._costly if not _covers(recipe.dims, dims)]
        elif problem.kind in (Kind.OVER_BUDGET, Kind.LONG_LOOP) and recipe not in self:
            self._costly = [dims for dims in self._costly if not _covers(dims, recipe.dims)]
            self._costly.append(recipe.dims)


def _covers(large: Dims, small: Dims) -> bool:
    return all(large[name] >= size for name, size in small.items())
