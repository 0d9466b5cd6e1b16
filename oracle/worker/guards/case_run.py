"""What the guards share while they run one case: the watch on each call, and what they found."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from oracle.declare.op import DeclaredOp
from oracle.declare.subject import Subject
from oracle.emulators.triton import budget
from oracle.emulators.triton.watch import LaunchWatch, watching
from oracle.errors import describe
from oracle.model.case import Sample
from oracle.model.memory import place
from oracle.model.problem import Kind, Problem, Stop, Symptom, first_marked

from ..frameworks import Framework
from ..messages import ArraySpec, CaseRequest
from ..mistakes import bytes_wanted, is_mistake, line_of
from .buffers import CaseBuffers, Outputs, sample

MOST_MAPPED = 2**22  # elements in an output, up to which the parent is told which are wrong
# A failed allocation is the kernel's fault if it passes both so many bytes, and that many times
# the case's own.
WORKSPACE_BYTES, WORKSPACE_FACTOR = 2**33, 256


@dataclass
class CaseRun:
    framework: Framework
    op: DeclaredOp
    subject: Subject
    request: CaseRequest
    faults: dict[Symptom, Problem] = field(default_factory=dict)  # the first with each symptom
    unchecked: set[str] = field(default_factory=set)

    @property
    def bytes(self) -> int:
        """The memory that the case's arrays span."""
        groups = self.request.inputs, self.request.outputs, self.request.scratch
        return sum(_span(spec) for specs in groups for spec in specs.values())

    def new_buffers(self) -> CaseBuffers:
        return CaseBuffers(self.framework, self.op, self.subject, self.request)

    @contextmanager
    def watched(
        self, poison: int, work: int = 1, asked: LaunchWatch | None = None
    ) -> Iterator[LaunchWatch]:
        """Guard one call's allocations and launches. It may take `work` times the budget."""
        budget.begin(
            self.request.budget and self.request.budget * work, self.request.finishes_long_loops
        )
        asked = replace(asked or LaunchWatch(), compiles=self.request.compiles)
        with self.framework.watch_allocations(poison), watching(asked) as watch:
            yield watch
        self.unchecked.update(watch.unchecked)

    def report(self, fault: Problem) -> None:
        self.faults.setdefault(fault.symptom, fault)

    def problem_of(self, error: BaseException) -> Problem:
        """Classify an exception that ended a call."""
        if isinstance(error, Stop):
            return error.problem
        problem = partial(Problem, line=line_of(error), error_type=type(error).__name__)
        if not isinstance(error, Exception):
            return problem(Kind.CRASH, f"it ends the process: {describe(error)}")
        kind, message = self.framework.classify(error), describe(error)
        if reason := self.framework.lacks(error):
            return problem(Kind.UNSUPPORTED, f"{reason}: {message}")
        most = max(WORKSPACE_BYTES, WORKSPACE_FACTOR * self.bytes)
        if kind == Kind.OUT_OF_MEMORY and bytes_wanted(error) > most:
            size = f"its arrays hold only {self.bytes:,} bytes"
            return problem(Kind.ALLOCATION, f"{message}\nthat is out of all proportion: {size}")
        return problem(kind, message, is_mistake=kind == Kind.EXCEPTION and is_mistake(error))

    def samples(self, outputs: Outputs) -> dict[str, Sample]:
        """Bring outputs to the host, for the parent to judge."""
        specs = self.request.outputs.items()
        return {n: sample(self.framework, outputs[n], spec) for n, spec in specs if n in outputs}

    def host_mask(self, mask: Any) -> np.ndarray | None:
        return self.framework.download(mask) if math.prod(mask.shape) <= MOST_MAPPED else None

    def counted(self, name: str, mask: Any) -> str:
        """Start a sentence on the marked elements: "3 of 8 elements of y, from [2] on,"."""
        found = self.framework.download(mask)
        first = list(first_marked(found))
        return f"{np.count_nonzero(found)} of {found.size} elements of {name}, from {first} on,"

    def first_values(self, name: str, mask: Any, *calls: Outputs) -> tuple[tuple[int, ...], str]:
        """The first element that the mask marks, and a line on what each call gave for it."""
        at = first_marked(self.framework.download(mask))
        one = ArraySpec((1,), self.request.outputs[name].dtype)
        elements = (sample(self.framework, x[name][(*at, None)], one) for x in calls)
        return at, "\n  got " + ", and then ".join(f"{x.values[0].item():.9g}" for x in elements)


def differing(ours: Outputs, theirs: Outputs) -> list[str]:
    """The names of those among `ours` whose bits are not the same in `theirs`."""
    return [name for name, bits in ours.items() if (bits != theirs[name]).any()]


def _span(spec: ArraySpec) -> int:
    strides = place(spec.layout, spec.shape).strides
    reach = sum(max(size - 1, 0) * step for size, step in zip(spec.shape, strides, strict=True))
    return (reach + 1) * spec.dtype.itemsize
