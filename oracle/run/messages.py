"""What the parent and the worker say to each other."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oracle.declare.subject import device_type
from oracle.generate.case import Tuning

# Problems that are no fault of the kernel's.
EXCUSES = {
    "missing",  # a device or module that the subject needs
    "declaration",  # the worker cannot load it
    "unsupported",  # by Triton's interpreter, the TPU simulator, or a CPU that stands in for a GPU
    "refused",  # an unusual layout, or any case by a trusted function
    "out_of_memory",
    "driver_limit",  # a software driver cut a shader's loop short
    "too_large",  # for the sweep
    "over_budget",  # in the interpreter, over many programs
    "long_loop",  # or in one
    "repeat",  # of a crash or a hang that is already reported
}

# One fault shows as any of these, by chance or by what lies where it reads.
WRONG_RESULTS = {"value", "stale", "nondeterministic", "stray_read", "unwritten", "different_bits"}
WRONG_RESULTS |= {"race"}

# After these, the worker's memory or its device cannot be trusted.
FATAL = {"crash", "out_of_bounds", "cuda_graph"}


@dataclass(frozen=True)
class Open:
    """Load a subject. The answer is `Ready`, or a `Problem`."""

    source: str
    op: str
    subject: str


@dataclass(frozen=True)
class Ready:
    device: str
    accelerated: bool
    captures: bool  # CUDA graphs

    def is_on(self, device: str) -> bool:
        """One of the `DEVICES`, or a type of the framework's own. "" stands for any."""
        own = device_type(self.device)
        # As JAX puts it. wgpu names its back end after a comma, and that is never CUDA.
        is_cuda = bool(re.fullmatch(r"gpu \(NVIDIA[^,]*\)", self.device))
        return device in ("", own, "gpu" * self.accelerated, "cuda" * is_cuda)


@dataclass(frozen=True)
class Spec:
    """An array as the kernel sees it. Along `axis`, its first `period` indices repeat."""

    shape: tuple[int, ...]
    dtype: np.dtype
    layout: str = "contiguous"
    axis: int | None = None
    period: int = 0


@dataclass(frozen=True)
class Job:
    """One case. With `decoys`, the subject first runs on those, in the same buffers."""

    inputs: Mapping[str, Spec]  # and cotangents
    values: Mapping[str, np.ndarray]
    decoys: Mapping[str, np.ndarray] | None
    scalars: Mapping[str, Any]
    outputs: Mapping[str, Spec]
    buffers: Mapping[str, str]  # the output for each `out` parameter
    scratch: Mapping[str, Spec]
    cotangents: Mapping[str, np.ndarray]
    specified: Mapping[str, np.ndarray]  # the masks of those outputs that have one
    tuning: Tuning
    budget: int | None  # the steps that Triton's interpreter may take in one call
    is_patient: bool = False  # the budget stops a launch between programs, and never within one
    across_calls: bool = False  # also look for faults that take several calls. It needs decoys.
    later_calls: int = 0  # beyond the usual ones, which an earlier result must outlive


@dataclass(frozen=True)
class Sample:
    """An output. Of one that repeats, only the `indices` along `axis` that tell something new."""

    values: np.ndarray
    indices: np.ndarray | None = None
    axis: int = 0
    length: int = 0  # of a period

    @property
    def period(self) -> np.ndarray:
        """The whole output, or its first period."""
        whole = self.indices is None
        return self.values if whole else np.take(self.values, range(self.length), self.axis)


@dataclass(frozen=True)
class Problem:
    """A failure, unless its `kind` is among the `EXCUSES`."""

    kind: str
    message: str
    output: str | None = None
    prevented: bool = False  # the interpreter stopped it before it did harm
    where: np.ndarray | None = field(default=None, compare=False)  # the output's wrong elements
    at: tuple[int, ...] | None = None  # the element that the message ends with, for its true value
    input: str | None = None  # the one that it wrote to
    is_mistake: bool = False  # an exception that no author intends, so it is never a refusal

    @property
    def is_fatal(self) -> bool:
        return self.kind in FATAL and not self.prevented

    @property
    def origin(self) -> str:
        """What tells one exception or crash from another: where it arose, and its type."""
        if self.kind not in ("exception", "crash"):
            return ""
        types = re.findall(r"\b(\w+(?:Error|Exception)|SIG[A-Z]+)\b", self.message)[:1]
        return " ".join(filter(None, [self.line, *types]))

    @property
    def line(self) -> str | None:
        """The first line of source that its message names, such as "kernels.py:42"."""
        found = re.search(r'([^/\s"]+\.py)(?::|", line )(\d+)', self.message)
        return f"{found[1]}:{found[2]}" if found else None

    @property
    def symptom(self) -> str:
        """What stays the same when one fault shows in another case."""
        if self.kind in WRONG_RESULTS:
            return f"wrong {self.output}"
        place = self.line if self.kind in ("out_of_bounds", "allocation") else self.output
        return f"{self.kind} {self.input or place or self.origin}".strip()


@dataclass(frozen=True)
class Working:
    """The interpreter is still finishing programs, so a slow case is no hang."""


@dataclass(frozen=True)
class Tuned:
    """An autotuned kernel is about to run one of its `choices`. It is sent ahead of any crash."""

    kernel: str
    config: str
    choices: int
    key: str  # the arguments by which the real autotuner would choose
    tiles: tuple[tuple[int, ...], ...] = ()  # the whole numbers in each of its configs


@dataclass(frozen=True)
class Rerun:
    """The outputs whose bits changed when the case was run in another way, which `how` describes.

    If they are wrong, the failure is of this `kind`.
    """

    kind: str
    how: str
    result: Mapping[str, Sample]


@dataclass(frozen=True)
class Outcome:
    """`results` has more than one entry only for a subject whose bits may vary.

    `problem` ended the case before it had results. `findings` are faults that did not.
    """

    results: list[Mapping[str, Sample]] = field(default_factory=list)
    problem: Problem | None = None
    steps: int = 0  # that Triton's interpreter took in one call
    tuned: tuple[Tuned, ...] = ()
    race: str | None = None  # that the last result came of
    unchecked: tuple[str, ...] = ()  # what the guards had to pass over
    findings: tuple[Problem, ...] = ()
    reruns: tuple[Rerun, ...] = ()

    @property
    def obstacle(self) -> Problem | None:
        """Why its results cannot be compared with another call's, if they cannot."""
        return self.problem or next((x for x in self.findings if x.kind in WRONG_RESULTS), None)


class Stop(BaseException):
    """Ends a case inside the worker. Not an Exception, so that no subject's code catches it."""

    def __init__(self, kind: str, message: str, output: str | None = None, **more: Any) -> None:
        self.problem = Problem(kind, message, output, **more)
