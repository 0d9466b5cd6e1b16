"""The subject whose bits another claims to give, run on the same cases in a worker of its own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from oracle.cases import Domain
from oracle.cases.fill import adapt
from oracle.declare.targets import Check
from oracle.model.case import Case, Sample, Tuning
from oracle.model.dtypes import as_bits, is_float
from oracle.model.problem import Kind, Problem
from oracle.worker.client import Worker
from oracle.worker.messages import LoadRequest

from ..requests import request_for


@dataclass
class Twin:
    check: Check
    worker: Worker
    compared: int = 0  # cases
    obstacle: str = "no case is in its domain"  # why the last case could not be compared
    _is_ready: bool = False

    def open(self) -> None:
        check = self.check
        answer = self.worker.open(LoadRequest(check.source, check.op.name, check.subject.name))
        self._is_ready = not isinstance(answer, Problem)
        self.obstacle = answer.message if isinstance(answer, Problem) else self.obstacle

    def difference(
        self, case: Case, result: Mapping[str, Sample], timeout: float, budget: int | None
    ) -> Problem | None:
        """A case that the twin cannot run is passed over: its own check reports on that."""
        op, twin = self.check.op, self.check.subject
        shared = {n: x for n, x in case.layouts.items() if x in twin.layouts_of(n)}
        case = adapt(op, twin, replace(case, layouts=shared, tuning=Tuning()))
        if not self._is_ready or not Domain(op, twin).holds(case):
            return None
        self.worker.submit(request_for(self.check, case, warm_up=False, budget=budget))
        outcome = self.worker.outcome(timeout)
        if outcome.obstacle:
            self.obstacle = outcome.obstacle.message
            return None
        self.compared += 1
        for name, message in differences(result, outcome.results[0], twin.name):
            return Problem(Kind.DIFFERENT_BITS, message, name)
        return None


def differences(
    ours: Mapping[str, Sample], theirs: Mapping[str, Sample], whose: str
) -> Iterator[tuple[str, str]]:
    """Each output that both have and that differs, and how."""
    for name in (name for name in ours if name in theirs):
        here, there = ours[name].period, theirs[name].period
        if (differs := _differs(here, there)).any():
            at = tuple(int(i) for i in np.argwhere(differs)[0])
            message = (
                f"{differs.sum()} of {differs.size} elements of {name} differ from those of "
                f"{whose}; first at {list(at)}\n  got {here[at]}   and there {there[at]}"
            )
            yield name, message


def _differs(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Any NaN stands for any other, and int64 for int32."""
    if not is_float(ours.dtype):
        return np.asarray(ours != theirs)
    with np.errstate(invalid="ignore"):
        return np.asarray((as_bits(ours) != as_bits(theirs)) & ~(np.isnan(ours) & np.isnan(theirs)))
