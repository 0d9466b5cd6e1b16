"""What the parent and the worker say to each other."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oracle.model.case import Sample, Tuning
from oracle.model.problem import WRONG_RESULTS, Kind, Problem


@dataclass(frozen=True)
class LoadRequest:
    """Load a subject. The answer is `Ready`, or a `Problem`."""

    source: str
    op: str
    subject: str
    pickled: bytes | None = None  # a function that gives its op, in place of the source


@dataclass(frozen=True)
class Ready:
    """The worker has started its framework, and loaded the subject if it was asked to."""

    device: str  # as reports show it
    accelerated: bool
    captures: bool  # CUDA graphs
    kinds: frozenset[str]  # that it satisfies: of the `DEVICES`, and the framework's own type
    is_emulated: bool = False  # every kernel runs in software that stands in for other hardware
    capability: int | None = None  # of an NVIDIA device

    @property
    def kind(self) -> str:
        """A name for the devices that round as this one does: "cpu", "sm90", or else its own."""
        if self.capability:
            return f"sm{self.capability}"
        return self.device if self.accelerated else "cpu"

    def is_on(self, device: str) -> bool:
        """Whether its device is of this kind. "" stands for any."""
        return not device or device in self.kinds


@dataclass(frozen=True)
class ArraySpec:
    """An array as the kernel sees it. Along `axis`, its first `period` indices repeat."""

    shape: tuple[int, ...]
    dtype: np.dtype
    layout: str = "contiguous"
    axis: int | None = None
    period: int = 0
    is_reserved: bool = False  # it takes memory only where it is touched


@dataclass(frozen=True)
class CaseRequest:
    """Run one case. The answer is an `Outcome`."""

    inputs: Mapping[str, ArraySpec]  # and cotangents
    values: Mapping[str, np.ndarray]
    warm_up_values: Mapping[str, np.ndarray] | None  # run first, to expose stale state
    scalars: Mapping[str, Any]
    outputs: Mapping[str, ArraySpec]
    out_parameters: Mapping[str, str]  # the output for each `out` parameter
    scratch: Mapping[str, ArraySpec]
    cotangents: Mapping[str, np.ndarray]
    specified: Mapping[str, np.ndarray]  # the masks of those outputs that have one
    tuning: Tuning
    budget: int | None  # the steps that the Triton emulator may take in one call
    finishes_long_loops: bool = (
        False  # the budget stops a launch between programs, and never within one
    )
    across_calls: bool = False  # also look for faults over several calls; needs `warm_up_values`
    later_calls: int = 0  # extra calls that an earlier result must outlive
    repeats: int = 0  # unjudged calls before all others, as far as they fit in `repeat_seconds`
    repeat_seconds: float = 0.0
    is_lenient: bool = False  # take results as returned, and round a wider dtype to the reference's
    compiles: bool = False  # with no GPU, take Triton kernels through the real compiler too
    generator_seed: int | None = None  # for the global random generators, before each call
    calls_once: bool = False  # under one poison, for a case that has passed under another seed
    is_dry: bool = False  # only the inputs in `values` hold anything, and few programs run
    is_probe: bool = False  # only ask whether the wrapper takes it, and stop at a launch


@dataclass(frozen=True)
class Working:
    """A heartbeat: the emulator is still finishing programs, so a slow case is no hang."""


@dataclass(frozen=True)
class Compiling:
    """Triton's compiler has begun, or ended. If time runs out in between, that is no hang."""

    has_begun: bool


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
    """The outputs whose bits changed when the case was run in another way."""

    kind: Kind  # of the failure, if they are wrong
    how: str  # that way, in words
    result: Mapping[str, Sample]


@dataclass(frozen=True)
class Outcome:
    """What came of one case: the subject's results, and the faults that the guards found."""

    results: list[Mapping[str, Sample]] = field(default_factory=list)  # several if its bits vary
    problem: Problem | None = None  # what ended the case before it had results
    steps: int = 0  # that the Triton emulator took in one call
    tuned: tuple[Tuned, ...] = ()
    race: Problem | None = None  # the race that gave the last result
    unchecked: tuple[str, ...] = ()  # what the guards had to pass over
    faults: tuple[Problem, ...] = ()  # those that did not end the case
    reruns: tuple[Rerun, ...] = ()
    lines: Collection[tuple[str, int, bool]] = ()  # of emulated kernels, and whether each ran
    tiles: Mapping[str, int] = field(default_factory=dict)  # the largest of each such kernel
    launches_on_a_gpu: bool = False  # a Triton kernel

    @property
    def obstacle(self) -> Problem | None:
        """Why its results cannot be compared with another call's, if they cannot."""
        return self.problem or next((x for x in self.faults if x.kind in WRONG_RESULTS), None)


@dataclass(frozen=True)
class TurnRequest:
    """Time the last case, for about so many `seconds` a measure. The answer is `Times`."""

    seconds: float
    with_copy: bool = False


@dataclass(frozen=True)
class Times:
    """The seconds that calls took, one by one."""

    whole: Sequence[float] = ()  # from the host's start until the results are ready
    device: Sequence[float] = ()  # none on a CPU
    is_upper_bound: bool = False  # `device` is of calls in a row, so the host may have held them up
    copy: Sequence[float] = ()  # for the device to read and write as many bytes

    def __add__(self, more: "Times") -> "Times":
        whole, device = [*self.whole, *more.whole], [*self.device, *more.device]
        return Times(whole, device, more.is_upper_bound, [*self.copy, *more.copy])


class NumbersRequest:
    """Asks for the `OwnNumbers` of the subject that is loaded."""
