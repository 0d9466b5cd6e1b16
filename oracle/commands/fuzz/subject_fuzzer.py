"""Running one subject's fresh cases in one job, and the events that it sends its campaign."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from oracle.cases.space import RecipeSpace
from oracle.cases.sweep import gate_recipes
from oracle.diagnose.explain import explain, unexplained_failure
from oracle.diagnose.faults import Fault, identify
from oracle.envelope.compare import envelope_used
from oracle.envelope.evidence import Evidence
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
from oracle.parallel import Send
from oracle.storage.case_files import encode_case
from oracle.storage.corpus import Corpus, CorpusEntry
from oracle.worker.messages import Ready

REPORT_SECONDS = 0.5
REPEATS_SHARE = 0.3  # of its time, for shrinking cases that are likely to show a known fault
Dims = Mapping[str, int]


class JobStarted:
    """A job has loaded its subjects, and its time has begun."""


@dataclass(frozen=True)
class CasesRun:
    """A subject's cases since the last such event, and what they changed in the corpus."""

    index: int  # of the check
    tally: Tally
    kept: list[CorpusEntry]
    mended: list[Recipe]  # that failed in an earlier campaign, and now pass


@dataclass(frozen=True)
class FaultFound:
    """A failing case. It is sent at once, so that a kill cannot lose it, and again when shrunk."""

    index: int  # of the check
    fault: Fault
    failure: Failure
    recipe: Recipe
    case_file: bytes

    @property
    def is_shrunk(self) -> bool:
        return self.failure.shrink_seconds is not None


class SubjectFuzzer:
    """Runs recipes for one subject. `waiting` starts with a small case, and then the corpus."""

    def __init__(
        self, index: int, runner: Runner, corpus: Corpus, seed: int, send: Send, pictures: bool
    ) -> None:
        self._pictures = pictures
        self.index, self.space, self._send = index, RecipeSpace(runner.domain), send
        self.waiting = gate_recipes(runner.domain, seed, 1)
        self.is_over = not self.waiting
        for recipe in self.waiting:
            check_traced_at(runner, recipe)
            self.space.add_cotangents(recipe)
        self._sweeper = Sweeper(runner, self.waiting, seed, LEAST_SHARE)
        self.corpus = Corpus(entry for entry in corpus.entries if self.space.holds(entry.recipe))
        self.waiting += [entry.recipe for entry in self.corpus.entries]
        self.costly_sizes = CostlySizes()
        self.cases, self.seconds = 0, 0.0
        self._failed_before = [entry.recipe for entry in self.corpus.entries if entry.failed]
        self._faults: dict[Fault, Recipe] = {}  # each with its shrunk recipe
        self._examining = 0.0  # seconds
        self._ready: Ready | None = None
        self._is_tainted = False
        self._evidence = Evidence()  # of which only the regions count
        self._unsent, self._sent_at = self._blank(), time.monotonic()
        self._unsent.tally.result.reason = EMPTY_DOMAIN if self.is_over else None
        self.not_compared: list[str] = []  # what `agrees_with` left unchecked in its reference

    @property
    def runner(self) -> Runner:
        return self._sweeper.runner

    @property
    def has_run_minimum(self) -> bool:
        """Whether it has run what even a short campaign must: one case, and the old failures."""
        return self.cases > len(self._failed_before)

    def begin_turn(self) -> None:
        """Load the subject in its worker, which other subjects may have used since."""
        self._ready = load_subject(self._sweeper, self._unsent.tally)
        self.is_over |= self._ready is None
        self._sent_at = time.monotonic()

    def end_turn(self) -> None:
        if self._is_tainted:  # a wrong kernel may have damaged its worker
            self.runner.restart_worker()
        self._is_tainted = False
        self._send_cases()

    def run(self, recipe: Recipe) -> float:
        """Run a recipe's case. Return the share of the envelope that it uses, or 0 if no pass."""
        self.cases += 1
        tally, case, used = self._unsent.tally, self._sweeper.make(recipe), 0.0
        if isinstance(case, Problem):
            tally.leave_out(recipe.dims, case.message)
            return used
        # An old failure is forgotten once it passes, so it gets every tuning and a warm-up.
        in_full = recipe in self._failed_before
        with tally.timed(self.runner.worker):
            attempt = self._sweeper.run(recipe, case, self.cases - 1, in_full=in_full)
        tally.add(attempt, recipe.is_plain)
        self.costly_sizes.learn(recipe, attempt.problem)
        if attempt.failed:
            self._is_tainted = True
            start = time.monotonic()
            recipe = replace(recipe, tuning=attempt.case.tuning)
            for problem in filter(None, (attempt.problem, *attempt.others)):
                if problem not in attempt.also_wrong:
                    self._examine(recipe, attempt.about(problem))
            # `tally` may have been sent by now.
            self._unsent.tally.spend({"shrinking and explaining": time.monotonic() - start})
        elif attempt.problem is None:
            used = round(envelope_used(attempt.expected, attempt.result), 4)
            tally.result.envelope_used = max(used, tally.result.envelope_used or 0)
            self._keep(recipe, used)
            self._evidence.absorb(tally.evidence)
            if self._evidence.unproven and not recipe.is_plain:  # its values may be to blame
                self.run(replace(recipe, values={}))
        elif attempt.problem.kind == Kind.UNSUPPORTED:
            tally.result.reason, self.is_over = attempt.problem.message, True
        if time.monotonic() - self._sent_at > REPORT_SECONDS:
            self._send_cases()
        return used

    def _keep(self, recipe: Recipe, used: float) -> None:
        if recipe in self._failed_before:
            self.corpus.forget(recipe)
            self._unsent.mended.append(recipe)
        if self.corpus.offer(entry := CorpusEntry(recipe, used)):
            self._unsent.kept.append(entry)

    def _examine(self, recipe: Recipe, found: Attempt) -> None:
        """Shrink and explain a failure, and send it on, unless it repeats a known fault."""
        runner, seen = self.runner.looking_for(found.failure), Fault(found.failure.symptom)
        start = time.monotonic()
        if not any(map(seen.is_like, self._faults)):
            self._send_fault(seen, unexplained_failure(runner, found), recipe, found)
        elif not seen.is_ambiguous or (self._seems_old(recipe, seen) and not self._has_spare_time):
            return
        fault, recipe, shrunk = identify(runner, recipe, found, self._faults)
        seconds = time.monotonic() - start
        self._examining += seconds
        if not any(map(fault.is_like, self._faults)):
            self._faults[fault] = recipe
            failure = explain(runner, found, shrunk, recipe, round(seconds, 1), self._pictures)
            self._send_fault(fault, failure, recipe, shrunk)

    def _seems_old(self, recipe: Recipe, seen: Fault) -> bool:
        """Whether a known fault has this symptom, on a case no larger and no more strided."""
        return any(
            fault.symptom == seen.symptom
            and all(recipe.dims[name] >= size for name, size in known.dims.items())
            and (recipe.layouts or not known.layouts)
            for fault, known in self._faults.items()
        )

    @property
    def _has_spare_time(self) -> bool:
        return self._examining < REPEATS_SHARE * self.seconds

    def _send_fault(self, fault: Fault, failure: Failure, recipe: Recipe, attempt: Attempt) -> None:
        self._send_cases()
        content = encode_case(self.runner.check.op.name, attempt.case)
        self._send(FaultFound(self.index, fault, failure, recipe, content))

    def _send_cases(self) -> None:
        unsent, now = self._unsent, time.monotonic()
        result = unsent.tally.result
        result.seconds, result.tried = now - self._sent_at, self._sweeper.tunings.tried
        if self._ready:
            record_conditions(result, self.runner, self._ready)
        result.unchecked += self.not_compared
        self.seconds += result.seconds
        self._unsent, self._sent_at = self._blank(), now
        self._send(unsent)

    def _blank(self) -> CasesRun:
        return CasesRun(self.index, Tally.of(self.runner.check, self._pictures), [], [])


class CostlySizes:
    """The sizes at which an emulator gave up, where each further try would waste a whole budget.

    It contains a recipe that is no smaller, in any dimension, than one that cost too much.
    """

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
