"""Batch invariance: a row's bits must be the same in any batch that holds it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oracle.cases import Domain
from oracle.cases.fill import recipe_like
from oracle.cases.repeat import make_case
from oracle.declare.targets import Check
from oracle.envelope.compare import first_miss
from oracle.envelope.evaluate import true_values
from oracle.envelope.reference import graph_of
from oracle.errors import DeclarationError
from oracle.model.case import Case, Sample
from oracle.model.dtypes import bit_width, is_float
from oracle.model.problem import NOT_FAILURES, Kind, Problem
from oracle.worker.messages import Outcome

from ..regroup import Rows
from .base import Property, RightRun, SecondWorker, differences

# The larger batch: enough rows to fill any GPU, where elements and the emulator's steps allow.
MOST_ROWS, MOST_ELEMENTS, MOST_STEPS = 1031, 2**23, 19_200
ROWS_ALONE = 64  # for a 16-bit output, whose rounding hides another order of summation in most
FEW_ROWS = 3  # in which to ask whether the reference couples them
ONE_IN = 3  # of the cases that are not warmed up. It is odd, since the sweep's dtypes come in twos.


@dataclass(frozen=True)
class BatchInvariance(Property):
    rank, claim = 20, "batch_invariant"

    dim: str
    compared: frozenset[str] = frozenset()  # outputs whose rows were the same in another batch
    coupled: frozenset[str] = frozenset()  # outputs whose rows depend on others in the reference
    obstacle: str = "no output has rows, or the domain admits no other batch"
    doubt: str | None = None  # a failure in a batch that may lie outside the op's domain
    costly_cases: int = 0  # those that were not warmed up, of which only some are tested

    @classmethod
    def of(cls, check: Check, second_worker: SecondWorker | None) -> list[Self]:
        dims, claims = check.op.dims, check.subject.claims
        named = [name for name in dims if f"{cls.claim}:{name}" in claims]
        if cls.claim in claims:
            if not dims:
                raise DeclarationError(f"{cls.claim} needs an op with a dimension that counts rows")
            named += [name for name, dim in dims.items() if dim.independent] or list(dims)[:1]
        if named and not check.subject.deterministic:
            raise DeclarationError(f"bits that change from run to run cannot be {cls.claim}")
        return [cls(dim) for dim in dict.fromkeys(named)]

    def test(self, run: RightRun) -> tuple[Self, Problem | None]:
        own = self if run.warmed_up else replace(self, costly_cases=self.costly_cases + 1)
        if not run.warmed_up and own.costly_cases % ONE_IN:
            return own, None
        case, whole = run.case, run.outcome
        rows = Rows.of(Domain(run.check.op, run.check.subject), case, self.dim)
        if rows is None:
            return replace(own, obstacle="the inputs do not come apart into rows"), None
        # A layout may change a row's bits, and a lone row has fewer layouts than a batch.
        usual = rows.regrouped(case, np.arange(case.dims[self.dim]))
        if usual.layouts != case.layouts or (case.repeat and case.repeat.dim != self.dim):
            case, whole = usual, run.run(usual)
        if whole.obstacle:
            return replace(own, obstacle=_first_line(whole.obstacle)), None
        return own._in_other_batches(run, rows, case, whole)

    def held(self) -> Iterator[str]:
        if self.compared:
            yield f"batch invariant along {self.dim}, in {', '.join(sorted(self.compared))}"

    def unchecked(self) -> Iterator[str]:
        claim = f"the claim batch_invariant along {self.dim}"
        if names := ", ".join(sorted(self.coupled - self.compared)):
            yield f"{claim} for {names}, where the reference itself depends on the other rows"
        elif not self.compared and not self.doubt:
            yield f"{claim}: {self.obstacle}"
        if self.doubt:
            yield f"{claim} {self.doubt}. That batch may break a rule of the op's own inputs."

    def _in_other_batches(
        self, run: RightRun, rows: Rows, case: Case, whole: Outcome
    ) -> tuple[Self, Problem | None]:
        """Compare the rows of `whole`, the case's own outcome, with the same in other batches."""
        own, there = self, {name: sample.period for name, sample in whole.results[0].items()}
        independence, whose = _Independence(rows, case), f"the batch of {case.full_dims[self.dim]}"
        for order, how in _orders(rows, case, there, whole.steps):
            wanted = {n: Sample(x) for n, x in rows.results(there, case, order).items()}
            batch = rows.regrouped(case, order)
            for outcome, tuning in _outcomes(run, batch, whole):
                if problem := outcome.obstacle:
                    own = replace(own, obstacle=_first_line(problem))
                    if problem.kind in NOT_FAILURES:
                        continue
                    if rows.stay_valid:
                        return own, replace(problem, message=f"{problem.message}\n  {how}{tuning}")
                    own = replace(own, doubt=f"{how}, where it fails: {own.obstacle}")
                    continue
                result = outcome.results[0]
                different = dict(differences(result, wanted, whose))
                for name in [n for n in wanted if n in different or n not in own.compared]:
                    if not independence.holds(name, order if name in different else None):
                        own = replace(own, coupled=own.coupled | {name})
                    elif name not in different:
                        own = replace(own, compared=own.compared | {name})
                    elif rows.stay_valid or not first_miss(run.expect(batch), result):
                        message = f"{how}{tuning}, {different[name]}"
                        return own, Problem(Kind.BATCH_DEPENDENT, message, name)
                    else:
                        own = replace(own, doubt=f"{how}, where {name} is outside the envelope")
        return own, None


def _first_line(problem: Problem) -> str:
    return problem.message.splitlines()[0]


def _outcomes(run: RightRun, batch: Case, whole: Outcome) -> Iterator[tuple[Outcome, str]]:
    """Run a batch, and again under another config if its size may lead the autotuner to one."""
    outcome = run.run(batch)
    yield outcome, ""
    keys = {(tuned.kernel, tuned.key) for tuned in whole.tuned}
    if any(t.choices > 1 and (t.kernel, t.key) not in keys for t in outcome.tuned):
        tuning = replace(batch.tuning, config=batch.tuning.config + 1)
        outcome = run.run(replace(batch, tuning=tuning))
        configs = "; ".join(tuned.config for tuned in outcome.tuned)
        yield outcome, f", for which the autotuner may choose {configs}"


def _orders(
    rows: Rows, case: Case, outputs: Mapping[str, np.ndarray], steps: int
) -> Iterator[tuple[np.ndarray, str]]:
    """The rows of each other batch, and words for it: some alone, and then all in a larger one."""
    dim, count = rows.dim, case.dims[rows.dim]
    growing = [case.arrays[name] for name in rows.inputs]
    growing += [x for name, x in outputs.items() if name in rows.outputs]
    costs = (sum(x.size for x in growing), MOST_ELEMENTS), (steps, MOST_STEPS), (count, MOST_ROWS)
    room = min(count * limit // cost for cost, limit in costs if cost)
    most = max(room, count, 2) if rows.may_repeat else count
    least, most = (_admitted(rows, case, x) for x in (range(1, count), range(most, count, -1)))
    is_coarse = any(is_float(x.dtype) and bit_width(x.dtype) < 32 for x in outputs.values())
    alone = np.unique(np.linspace(0, count - 1, ROWS_ALONE if is_coarse else 2).astype(int))
    if count > 1 and (least == 1 or rows.may_repeat):
        for row in alone:
            company = "alone" if least == 1 else f"among {least - 1} copies of itself"
            yield np.full(least, row), f"with index {row} of {dim} {company}"
    if rows.stay_valid and most > 1:
        again = f", over and over to {dim}={most}" if most > count else ""
        yield ~np.arange(most) % count, f"with the {dim} in reverse{again}"
    elif most > count:  # what a user's function has sorted stays so
        yield np.arange(most) * count // most, f"with each of the {dim} repeated, to {dim}={most}"


def _admitted(rows: Rows, case: Case, sizes: range) -> int:
    """The first of these numbers of rows that the domain admits, or else the case's own."""
    fitting = (n for n in sizes if rows.domain.admits({**case.dims, rows.dim: n}, case.scalars))
    return next(fitting, case.dims[rows.dim])


class _Independence:
    """Tells whether the reference itself gives an output's rows the same in another batch.

    It asks on ordinary values first, since on a case's own values it may do so by chance.
    """

    def __init__(self, rows: Rows, case: Case) -> None:
        self._rows, self._case = rows, case
        self._usually: set[str] | None = None

    def holds(self, output: str, order: np.ndarray | None) -> bool:
        rows, case = self._rows, self._case
        if self._usually is None:
            count = _admitted(rows, case, range(FEW_ROWS, FEW_ROWS + MOST_ROWS))
            recipe = replace(recipe_like(rows.domain.op, case), dims={**case.dims, rows.dim: count})
            ordinary = make_case(rows.domain, recipe)
            least = _admitted(rows, ordinary, range(1, count))
            first, last = (self._unchanged(ordinary, np.full(least, n)) for n in (0, count - 1))
            self._usually = first & last
        return output in self._usually and (order is None or output in self._unchanged(case, order))

    def _unchanged(self, case: Case, order: np.ndarray) -> set[str]:
        rows = self._rows
        case = rows.regrouped(case, np.arange(case.dims[rows.dim]))
        before = rows.results(self._values(case), case, order)
        after = self._values(rows.regrouped(case, order))

        def is_same(x: np.ndarray, y: np.ndarray) -> bool:
            noise = 1e-9 * np.abs(x[np.isfinite(x)]).max(initial=0)
            return np.allclose(x, y, 0, noise, equal_nan=True)

        return {name for name, x in before.items() if is_same(x, after[name])}

    def _values(self, case: Case) -> dict[str, np.ndarray]:
        domain = self._rows.domain
        found = true_values(graph_of(domain.op, domain.subject.grad, case), case.inputs)
        return {
            n: np.where(case.specified.get(n, True), x.astype(float), 0) for n, x in found.items()
        }
