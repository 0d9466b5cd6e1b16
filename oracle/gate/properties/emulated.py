"""On a GPU, a Triton subject's small cases also get the emulator's checks of bounds and races."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf
from typing import Self

from oracle.declare.targets import Check
from oracle.envelope.compare import first_miss
from oracle.model.problem import Kind, Problem

from ..emulator import Emulator
from ..requests import request_for
from .base import Property, RightRun, SecondWorker

MOST_ELEMENTS = 2**16  # in a case's inputs, unless it is at most twice the smallest
PATIENCE = 4  # cases, after which an emulator that has run none is given up on


@dataclass(frozen=True)
class Emulated(Property):
    rank = 0

    emulator: Emulator
    smallest: float = inf  # elements in a case so far
    checked: int = 0  # cases
    passed_over: frozenset[str] = frozenset()  # in those
    obstacles: tuple[str, ...] = ()  # to the first few

    @classmethod
    def of(cls, check: Check, second_worker: SecondWorker | None) -> list[Self]:
        applies = check.subject.framework == "torch" and not check.is_trusted
        return [cls(Emulator(check, second_worker))] if applies and second_worker else []

    def test(self, run: RightRun) -> tuple[Self, Problem | None]:
        elements = sum(x.size for x in run.case.arrays.values())
        is_large = run.case.repeat or elements > max(MOST_ELEMENTS, 2 * self.smallest)
        if is_large or not run.outcome.launches_on_a_gpu:
            return self, None
        # A far smaller case may run where those so far could not.
        obstacles = () if 2 * elements < self.smallest else self.obstacles
        if not self.checked and len(obstacles) == PATIENCE:
            return self, None
        own = replace(self, smallest=min(self.smallest, elements), obstacles=obstacles)
        return own._in_the_emulator(run)

    def _in_the_emulator(self, run: RightRun) -> tuple[Self, Problem | None]:
        """Only what its own checks find counts. The GPU has judged the rest."""
        outcome = self.emulator.run(request_for(run.check, run.case, False, None), run.timeout)
        problems = [x for x in (*outcome.faults, outcome.problem) if x]
        if fault := next((x for x in problems if x.prevented or x.kind == Kind.RACE), None):
            return self, fault
        if outcome.problem or not outcome.steps:
            why = outcome.problem.message if outcome.problem else "it launches no kernel there"
            return replace(self, obstacles=(*self.obstacles, why)[:PATIENCE]), None
        if outcome.race:  # in a subject whose bits may vary
            in_order, raced = (first_miss(run.expected, own) for own in outcome.results)
            if raced and not in_order:
                return self, replace(outcome.race, message=f"{outcome.race.message}\n{raced}")
        passed_over = self.passed_over.union(outcome.unchecked)
        return replace(self, checked=self.checked + 1, passed_over=passed_over), None

    def held(self) -> Iterator[str]:
        if self.checked:
            yield f"the Triton emulator found no stray access or race in {self.checked} small cases"

    def unchecked(self) -> Iterator[str]:
        yield from sorted(self.passed_over)
        if self.obstacles and not self.checked:
            yield f"bounds and races, in the Triton emulator: {self.obstacles[0].splitlines()[0]}"
