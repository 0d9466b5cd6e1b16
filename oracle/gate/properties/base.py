"""The interface of a property, and the comparison of bits that most of them make."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from oracle.declare.subject import Subject
from oracle.declare.targets import Check
from oracle.declare.tolerances import Policy
from oracle.envelope.draws.base import Outcomes
from oracle.envelope.expected import Expected
from oracle.model.case import Case, Sample
from oracle.model.dtypes import as_bits, is_float
from oracle.model.problem import Kind, Problem, first_marked
from oracle.worker.client import Worker
from oracle.worker.messages import Outcome, Ready

from ..requests import request_for

SecondWorker = Callable[[Subject], Worker]  # for another subject, to run beside the one judged


@dataclass(frozen=True)
class RightRun:
    """A case on which the subject's values were right, and the means to run it on others."""

    check: Check
    case: Case
    outcome: Outcome
    expected: Expected
    warmed_up: bool  # False for most cases where runs are costly, as in the Triton emulator
    budget: int | None
    worker: Worker
    timeout: float
    expect: Callable[[Case], Expected]
    sought: Kind | None = None  # the only kind that counts, while a fault is being diagnosed
    drawn: Outcomes = field(default_factory=dict)  # how a random op's draws fell
    scalars: Mapping[str, object] = field(default_factory=dict)  # with any that a runner added

    def run(self, case: Case, generator_seed: int = 0) -> Outcome:
        """Run the subject on another case, under its guards but without judging its values."""
        request = request_for(self.check, case, False, None, generator_seed)
        scalars = {**self.scalars, **request.scalars}
        self.worker.submit(replace(request, scalars=scalars, calls_once=generator_seed > 0))
        return self.worker.outcome(self.timeout)


@dataclass(frozen=True)
class Property:
    """One claim about one subject. A subclass's fields hold what it has tested so far."""

    rank: ClassVar[int] = 100  # lower ranks go first, and the first problem ends a case
    claim: ClassVar[str | None] = None  # its name in a subject's `claims=`, if it has one

    @classmethod
    def of(cls, check: Check, second_worker: SecondWorker | None) -> list[Self]:
        """An instance for each claim of this sort that the subject makes. Often there is none."""
        return [cls()] if cls.claim in check.subject.claims else []

    def loaded(self, ready: Ready, policy: Policy) -> Self:
        """Get ready to test, now that the subject is loaded in its worker."""
        return self

    def test(self, run: RightRun) -> tuple[Self, Problem | None]:
        """Test the claim on one case. Return a copy that has counted it, and the failure if any."""
        raise NotImplementedError

    def held(self) -> Iterator[str]:
        """The report's lines on what was shown to hold, for a subject that had no failure."""
        yield from ()

    def unchecked(self) -> Iterator[str]:
        """The report's lines on what could not be tested. Each follows the words "not checked"."""
        yield from ()


def differences(
    ours: Mapping[str, Sample], theirs: Mapping[str, Sample], whose: str
) -> Iterator[tuple[str, str]]:
    """The name of each output that both results have with different bits, and a message on it."""
    for name in (name for name in ours if name in theirs):
        here, there = ours[name].period, theirs[name].period
        if (differs := _differs(here, there)).any():
            at = first_marked(differs)
            message = (
                f"{differs.sum()} of {differs.size} elements of {name} differ from those of "
                f"{whose}; first at {list(at)}\n  got {here[at]}   and there {there[at]}"
            )
            yield name, message


def _differs(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Where the bits differ. All NaNs count as equal, and so do equal integers of two widths."""
    if not is_float(ours.dtype):
        return np.asarray(ours != theirs)
    with np.errstate(invalid="ignore"):
        return np.asarray((as_bits(ours) != as_bits(theirs)) & ~(np.isnan(ours) & np.isnan(theirs)))
