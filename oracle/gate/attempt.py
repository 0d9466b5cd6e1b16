"""What the runner gives back for one case."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from oracle.envelope.expected import Expected
from oracle.model.case import Case, Sample
from oracle.model.problem import NOT_FAILURES, WRONG_RESULTS, Kind, Problem
from oracle.worker.messages import Tuned

from .properties.base import Property


@dataclass(frozen=True)
class History:
    """What a subject's cases have shown so far. The runner takes one, and returns the next."""

    properties: tuple[Property, ...] = ()
    most_steps: int = 0  # that an emulator took in one call
    is_accelerated: bool = False
    uses_triton: bool = False
    long_loops_left: int = 3  # cases with a long loop that may still be run to their end
    may_reuse_buffers: bool = True  # until a result has outlived many later calls
    unchecked: frozenset[str] = frozenset()  # what the guards or the rules had to pass over


@dataclass(frozen=True, eq=False)
class Attempt:
    """One case as it was run and judged. It passed if it has no `problem`."""

    case: Case
    expected: Expected
    history: History  # with this case in it
    problem: Problem | None
    others: tuple[Problem, ...] = ()  # further faults that the same run showed
    result: Mapping[str, Sample] = field(default_factory=dict)
    tuned: tuple[Tuned, ...] = ()
    steps: int = 0  # that an emulator took in one call
    lines: Collection[tuple[str, int, bool]] = ()  # of emulated kernels, and whether each ran
    tiles: Mapping[str, int] = field(default_factory=dict)  # the largest of each such kernel
    stall: Problem | None = None  # a hang or a kill, after which the case was run again and passed

    @property
    def failed(self) -> bool:
        return self.problem is not None and self.problem.kind not in NOT_FAILURES

    @property
    def failure(self) -> Problem:
        """The `problem` of an attempt that is known to have failed."""
        assert self.problem is not None
        return self.problem

    @property
    def kind(self) -> Kind | None:
        return self.problem.kind if self.problem else None

    @property
    def cuts(self) -> tuple[int, ...]:
        return self.problem.cuts if self.problem else ()

    @property
    def also_wrong(self) -> list[Problem]:
        """The problems of the other outputs that went wrong in the same way as the first."""
        if not (self.problem and self.problem.output):
            return []
        kinds = WRONG_RESULTS if self.problem.kind in WRONG_RESULTS else {self.problem.kind}
        return [other for other in self.others if other.output and other.kind in kinds]

    def about(self, problem: Problem) -> Self:
        """A copy in which this one of its faults is the `problem`, and the rest are `others`."""
        others = (x for x in (self.problem, *self.others) if x and x is not problem)
        return replace(self, problem=problem, others=tuple(others))

    def failed_as(self, other: "Attempt") -> bool:
        """Whether both have the same kind and origin and, for shape or dtype, the same output."""
        ours, theirs = self.problem, other.problem
        if not (ours and theirs and (ours.kind, ours.origin) == (theirs.kind, theirs.origin)):
            return False
        return ours.kind not in (Kind.SHAPE, Kind.DTYPE) or ours.output == theirs.output
