"""Bisecting by error, where both ends may pass: on the case whose errors differ most."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import NamedTuple

from oracle.cases import Domain
from oracle.cases.accuracy import EVERY_FAMILY, accuracy_recipes
from oracle.cases.fill import adapt
from oracle.cases.repeat import make_case
from oracle.declare.targets import Check
from oracle.diagnose.findings import case_path
from oracle.errors import TooLarge, short_path
from oracle.gate.measuring import measure
from oracle.model.case import Case, Recipe
from oracle.model.error_size import MEASURES, ONE_ROUNDING
from oracle.storage import write_atomically
from oracle.storage.captured import cases_in
from oracle.storage.case_files import encode_case

from ..revisions.history import RevisionHistory, Unusable, relative
from .figure import Ends, FigureProber
from .finder import Finder
from .probe import Prober, Sought
from .revision_runner import RevisionRunner, load

LEAST_RATIO = 1.5  # of the errors. Another order of the same steps may change them by less.
MOST_CANDIDATES = 8  # cases, that are tried again on other values
DRAWS = 5  # of a candidate's values
_FIRST_DRAW = 100  # past those of `oracle tighten`

Figure = tuple[str, int]  # an output, and one of the `MEASURES` of its error
Errors = dict[Figure, float]


@dataclass(frozen=True)
class _Trial:
    """One subject on one case. A generated one is kept as its recipe."""

    check: Check
    source: Recipe | Case

    @property
    def case(self) -> Case:
        if isinstance(self.source, Case):
            return self.source
        return make_case(Domain(self.check.op, self.check.subject), self.source)


class _Difference(NamedTuple):
    trial: _Trial
    figure: Figure
    good: float
    bad: float

    @property
    def ratio(self) -> float:
        return self.bad / self.good


@dataclass(frozen=True)
class ErrorFinder(Finder):
    baseline: RevisionHistory  # a second checkout, which stays at the good end

    def _find(self, own: bool) -> Prober:
        files = self.revisions.settings.files
        worst = self._of_stored_cases(own) if files else self._of_generated_cases(own)
        (output, kind), check, case = worst.figure, worst.trial.check, worst.trial.case
        errors = f"{output}'s {MEASURES[kind]} went from {worst.good:.3g} to {worst.bad:.3g} steps"
        if worst.ratio < LEAST_RATIO:
            raise self._alike("bad", f"is about as accurate as the good one: at most, {errors}")
        if files:
            path = files[0].path
        else:
            content = encode_case(check.op.name, case)
            write_atomically(path := case_path(content, check, self.revisions.settings), content)
        self.display.note(f"bisecting {check.op.name} / {check.subject.name} on {short_path(path)}")
        self.display.note(f"  {_described(worst.trial)}\n  {errors}")
        sought = Sought(check, own, "less_accurate", path)
        prober = _ErrorProber(self, sought, worst._replace(trial=_Trial(check, case))).with_ends()
        for end in "bad", "good":
            if prober.probe(getattr(self.revisions.history, end), self.risk).verdict != end:
                raise self._alike(end, "has an error that varies too much from run to run")
        return prober

    def _of_stored_cases(self, own: bool) -> _Difference:
        (file,) = self.revisions.settings.files
        cases = ((x, case) for x in self.checks for case in cases_in(x.op, file))
        trials = [_Trial(check, adapt(check.op, check.subject, case)) for check, case in cases]
        found = self._differences(trials, own)
        return max((x for by_figure in found for x in by_figure.values()), key=lambda x: x.ratio)

    def _of_generated_cases(self, own: bool) -> _Difference:
        """Of so many cases one differs by luck, so the worst few are judged on other values."""
        first, *others = (self._trials(draw) for draw in range(1 + DRAWS))
        found = enumerate(self._differences(first, own))
        worst = [(i, max(x.values(), key=lambda x: x.ratio)) for i, x in found if x]
        worst = sorted(worst, key=lambda pair: -pair[1].ratio)[:MOST_CANDIDATES]
        again = iter(self._differences([draw[i] for i, _ in worst for draw in others], own))
        draws = [
            [x[first.figure] for x in (next(again) for _ in others) if first.figure in x] or [first]
            for _, first in worst
        ]
        best = max(draws, key=lambda own: geometric_mean(x.ratio for x in own))
        return sorted(best, key=lambda x: x.ratio)[len(best) // 2]

    def _trials(self, draw: int) -> list[_Trial]:
        draw += _FIRST_DRAW + (1 + DRAWS) * self.revisions.settings.seed
        return [
            _Trial(check, recipe)
            for check in self.checks
            for _, recipe in accuracy_recipes(Domain(check.op, check.subject), draw, EVERY_FAMILY)
        ]

    def _differences(self, trials: Sequence[_Trial], own: bool) -> list[dict[Figure, _Difference]]:
        at_good = self._at(
            "good", RevisionRunner(self.baseline, self.revisions.settings), trials, own
        )
        at_bad = self._at("bad", self.revisions, trials, own)
        found = [
            {key: _Difference(trial, key, good[key], bad[key]) for key in good if key in bad}
            for trial, good, bad in zip(trials, at_good, at_bad, strict=True)
        ]
        if not any(found):
            raise self._alike("bad", "and the good one have no case on which both give results")
        return found

    def _at(
        self, end: str, revisions: RevisionRunner, trials: Sequence[_Trial], own: bool
    ) -> list[Errors]:
        try:
            with self.display.terminal.status() as status:
                status(f"measuring the {end} end's errors on {len(trials)} cases")
                return errors_at(revisions, getattr(revisions.history, end), trials, own)
        except Unusable as reason:
            raise self._alike(end, f"cannot be measured: {reason}") from None


class _ErrorProber(FigureProber):
    def __init__(self, finder: ErrorFinder, sought: Sought, worst: _Difference) -> None:
        self.is_exact = sought.check.subject.deterministic
        ends = Ends(worst.good, worst.bad, chance=0.0 if self.is_exact else 1.0)
        super().__init__(finder.revisions.history, sought, finder.display.probe, ends)
        self._revisions, self._worst = finder.revisions, worst

    def _sample(self, commit: str, own: bool, number: int) -> float:
        (errors,) = errors_at(self._revisions, commit, [self._worst.trial], own)
        if self._worst.figure not in errors:
            raise Unusable(f"it gives no {self._worst.figure[0]} to measure")
        return errors[self._worst.figure]

    def _in_words(self, figure: float) -> str:
        output, kind = self._worst.figure
        at_most = "at most " if figure <= ONE_ROUNDING else ""
        return f"{output}'s {MEASURES[kind]} is {at_most}{figure:.3g} steps"


def errors_at(
    revisions: RevisionRunner, commit: str, trials: Sequence[_Trial], own: bool
) -> list[Errors]:
    """A revision's errors in a fresh process. Those below one rounding are raised to it."""
    checks = [*dict.fromkeys(trial.check for trial in trials)]
    found, obstacles = [Errors() for _ in trials], ["it has no float output that is not exact"]
    with revisions.engine(commit, checks, own) as (engine, origin):
        for check in checks:
            try:
                runner = load(engine.runner(check), origin)
            except Unusable as reason:
                obstacles.append(str(reason))
                continue
            for trial, errors in zip(trials, found, strict=True):
                if trial.check is not check:
                    continue
                try:
                    measured = measure(runner, trial.case)
                except TooLarge:
                    continue
                if problem := measured.attempt.problem:
                    obstacles.append(relative(problem.message, origin))
                for output, size in measured.errors.items():
                    errors |= {(output, i): max(x, ONE_ROUNDING) for i, x in enumerate(size)}
    if not any(found):
        raise Unusable(obstacles[-1])
    revisions.history.require_provenance(origin)
    return found


def _described(trial: _Trial) -> str:
    arrays = [f"{name} {x.dtype}{list(x.shape)}" for name, x in trial.case.arrays.items()]
    families = trial.source.values.values() if isinstance(trial.source, Recipe) else ()
    return "   ".join([*arrays, *(f"{family} values" for family in dict.fromkeys(families))])
