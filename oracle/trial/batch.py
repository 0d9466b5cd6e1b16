"""Batch invariance: a row's bits must be the same in any batch that holds it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from oracle.declare.results import cotangent_key
from oracle.declare.targets import Check
from oracle.envelope.evaluate import true_values
from oracle.generate.case import Case
from oracle.generate.domain import Domain
from oracle.generate.fill import decoy_for
from oracle.generate.graphs import graph_of
from oracle.generate.regroup import Rows
from oracle.run.client import Worker
from oracle.run.messages import EXCUSES, Outcome, Problem, Sample

from .bits import differences
from .job import job_for

# The larger batch: enough rows to fill any GPU, where elements and the interpreter's steps allow.
MOST_ROWS, MOST_ELEMENTS, MOST_STEPS = 1031, 2**23, 600


@dataclass
class Batches:
    """Checks one subject's claim along one dimension."""

    check: Check
    dim: str
    worker: Worker
    compared: set[str] = field(default_factory=set)  # outputs
    coupled: set[str] = field(default_factory=set)  # in the reference, in some case
    obstacle: str = "no output has rows, or the domain admits no other batch"

    def unchecked(self) -> Iterator[str]:
        claim = f"the claim batch_invariant along {self.dim}"
        if names := ", ".join(sorted(self.coupled - self.compared)):
            yield f"{claim} for {names}, where the reference itself depends on the other rows"
        elif not self.compared:
            yield f"{claim}: {self.obstacle}"

    def difference(self, case: Case, whole: Outcome, timeout: float) -> Problem | None:
        """`whole` is the case's own outcome."""
        rows = Rows.of(Domain(self.check.op, self.check.subject), case, self.dim)
        if rows is None:
            self.obstacle = "the inputs do not come apart into rows"
            return None
        # A layout may change a row's bits, and a lone row has fewer layouts than a batch.
        usual = rows.regrouped(case, np.arange(case.dims[self.dim]))
        if usual.layouts != case.layouts or (case.repeat and case.repeat.dim != self.dim):
            case, whole = usual, self._run(usual, timeout)
        if whole.problem:
            return None
        there = {name: sample.period for name, sample in whole.results[0].items()}
        coupled: set[str] = set()
        for order, how in _orders(rows, case, whole.steps):
            wanted = {n: Sample(x) for n, x in rows.results(there, case, order).items()}
            for outcome, tuning in self._runs(rows.regrouped(case, order), whole, timeout):
                if problem := outcome.problem:
                    if rows.stay_valid and problem.kind not in EXCUSES:
                        return replace(problem, message=f"{problem.message}\n  {how}{tuning}")
                    continue
                whose = f"the batch of {case.full_dims[self.dim]}"
                different = dict(differences(outcome.results[0], wanted, whose))
                for name in [name for name in different if name not in coupled]:
                    if _stands_alone(rows, case, order, name):
                        return Problem("batch_dependent", f"{how}{tuning}, {different[name]}", name)
                    coupled.add(name)
                self.compared |= wanted.keys() - coupled
        self.coupled |= coupled
        return None

    def _runs(self, case: Case, whole: Outcome, timeout: float) -> Iterator[tuple[Outcome, str]]:
        """An autotuner that is keyed on the batch's size may choose any config for this one."""
        outcome = self._run(case, timeout)
        yield outcome, ""
        keys = {(tuned.kernel, tuned.key) for tuned in whole.tuned}
        if any(t.choices > 1 and (t.kernel, t.key) not in keys for t in outcome.tuned):
            tuning = replace(case.tuning, config=case.tuning.config + 1)
            outcome = self._run(replace(case, tuning=tuning), timeout)
            configs = "; ".join(tuned.config for tuned in outcome.tuned)
            yield outcome, f", for which the autotuner may choose {configs}"

    def _run(self, case: Case, timeout: float) -> Outcome:
        self.worker.submit(job_for(self.check, case, decoy=False, budget=None))
        outcome = self.worker.outcome(timeout)
        if outcome.problem:
            self.obstacle = outcome.problem.message.splitlines()[0]
        return outcome


def _orders(rows: Rows, case: Case, steps: int) -> Iterator[tuple[np.ndarray, str]]:
    """The first row alone, the last alone, and all of them backwards in a larger batch."""
    domain, dim, count = rows.domain, rows.dim, case.dims[rows.dim]
    elements = sum(array.size for array in case.arrays.values())
    costs = (elements, MOST_ELEMENTS), (steps, MOST_STEPS), (count, MOST_ROWS)
    room = min(count * limit // cost for cost, limit in costs if cost)
    most = max(room, count, 2) if rows.may_repeat else count

    def admitted(sizes: range) -> int:
        return next((n for n in sizes if domain.admits({**case.dims, dim: n}, case.scalars)), count)

    least, most = admitted(range(1, count)), admitted(range(most, count, -1))
    for row in (0, count - 1) if count > 1 else ():
        if least == 1 or rows.may_repeat:
            company = "alone" if least == 1 else f"among {least - 1} copies of itself"
            yield np.full(least, row), f"with index {row} of {dim} {company}"
    if most > 1:
        again = f", over and over to {dim}={most}" * (most > count)
        yield ~np.arange(most) % count, f"with the {dim} in reverse{again}"


def _stands_alone(rows: Rows, case: Case, order: np.ndarray, output: str) -> bool:
    """Whether the reference gives these rows what it gave them before.

    Ordinary values are asked first: on a case's own, such as zeros, it may do so by chance.
    """
    op, grad, count = rows.domain.op, rows.domain.subject.grad, case.dims[rows.dim]
    ordinary = replace(case, arrays=decoy_for(op, case))

    def value(case: Case) -> np.ndarray:
        inputs = {**case.arrays, **{cotangent_key(n): x for n, x in case.cotangents.items()}}
        found = true_values(graph_of(op, grad, case), inputs)[output].astype(float)
        return np.where(case.specified.get(output, True), found, 0)

    for own, taken in (ordinary, order[: 2 * count]), (case, order):
        own = rows.regrouped(own, np.arange(count))
        before = rows.results({output: value(own)}, own, taken)[output]
        noise = 1e-9 * np.abs(before[np.isfinite(before)]).max(initial=0)
        if not np.allclose(value(rows.regrouped(own, taken)), before, 0, noise, equal_nan=True):
            return False
    return True
