"""Why a case did not pass: a failure of the kernel, or a reason why it could not be judged."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # NumPy loads slowly, and empty reports are written before it is needed
    import numpy as np


class Kind(StrEnum):
    """What sort of problem it is. Reports show it in lower case, and docs/cases.md explains it."""

    # Failures of the kernel.
    VALUE = auto()
    SHAPE = auto()
    DTYPE = auto()
    UNWRITTEN = auto()
    STRAY_READ = auto()
    OUT_OF_BOUNDS = auto()
    RACE = auto()
    OVERFLOW = auto()
    INPUT_MODIFIED = auto()
    NONDETERMINISTIC = auto()
    STALE = auto()
    DIFFERENT_BITS = auto()
    DISTRIBUTION = auto()
    LESS_ACCURATE = auto()
    BATCH_DEPENDENT = auto()
    CUT_DEPENDENT = auto()
    CUDA_GRAPH = auto()
    AUTOTUNE_RERUN = auto()
    SECOND_BACKWARD = auto()
    OVERWRITTEN = auto()
    OTHER_STREAM = auto()
    ALLOCATION = auto()
    NO_GRADIENT = auto()
    EXCEPTION = auto()
    CRASH = auto()
    HANG = auto()
    MENDED = auto()  # its `xfail` names a fault that it no longer has
    # Failures that only an answer to a benchmark's problem can have.
    NO_KERNEL = auto()
    LAZY_RESULT = auto()
    PRECISION = auto()

    # Reasons why a case was not judged. Each is also in `NOT_FAILURES`.
    MISSING = auto()  # a device or module that the subject needs
    DECLARATION = auto()  # the worker cannot load the subject
    UNSUPPORTED = auto()  # an emulator cannot model it
    REFUSED = auto()  # the subject rejects an unusual layout
    DECLINED = auto()  # `agrees_with`, or a wrapper whose domain is a guess, does not take it
    OUT_OF_MEMORY = auto()
    DRIVER_LIMIT = auto()  # a software driver cut a shader's loop short
    TOO_LARGE = auto()  # for the sweep
    OVER_BUDGET = auto()  # too much work for an emulator, over many programs
    LONG_LOOP = auto()  # too much work in one program
    REPEAT = auto()  # it would only repeat a crash or a hang that is already reported


NOT_FAILURES = {
    Kind.MISSING, Kind.DECLARATION, Kind.UNSUPPORTED, Kind.REFUSED, Kind.DECLINED, Kind.REPEAT,
    Kind.OUT_OF_MEMORY, Kind.DRIVER_LIMIT, Kind.TOO_LARGE, Kind.OVER_BUDGET, Kind.LONG_LOOP,
}  # fmt: skip
# One fault may show as any of these, by chance or by what lies where it reads.
WRONG_RESULTS = {
    Kind.VALUE, Kind.STALE, Kind.NONDETERMINISTIC, Kind.STRAY_READ, Kind.UNWRITTEN,
    Kind.DIFFERENT_BITS, Kind.RACE,
}  # fmt: skip
# After one of these, the worker's memory or its device cannot be trusted.
FATAL = {Kind.CRASH, Kind.OUT_OF_BOUNDS, Kind.CUDA_GRAPH}


@dataclass(frozen=True)
class WrongOutput:
    """An output that is wrong as a whole, and not in single elements, such as a signal."""

    output: str
    reason: str
    where: "np.ndarray | None" = field(default=None, compare=False)

    def __str__(self) -> str:
        return self.reason


class Symptom(NamedTuple):
    """What stays the same when one fault shows in another case. Any wrong result is a VALUE."""

    kind: Kind
    place: str | None  # an output, an input or a line of source


@dataclass(frozen=True)
class Problem:
    """Why one case did not pass. It is a failure, unless its `kind` is in `NOT_FAILURES`."""

    kind: Kind
    message: str
    output: str | None = None
    prevented: bool = False  # the emulator stopped the access before it did harm
    where: "np.ndarray | None" = field(default=None, compare=False)  # the output's wrong elements
    at: tuple[int, ...] | None = None  # the element whose true value is to follow the message
    input: str | None = None  # the input that the subject wrote to
    is_mistake: bool = False  # an exception that no author intends, so it is never a refusal
    cuts: tuple[int, ...] = ()  # the steps at which a stepper's run was cut, if that showed it
    line: str | None = None  # of the subject's source, where it arose, such as "kernels.py:42"
    error_type: str | None = None  # of an exception or a crash, such as "ValueError" or "SIGSEGV"

    @property
    def is_fatal(self) -> bool:
        return self.kind in FATAL and not self.prevented

    @property
    def may_come_of_overload(self) -> bool:
        """Whether a machine that is busy, or short of memory, could do this to a right kernel."""
        return self.kind == Kind.HANG or (self.kind, self.error_type) == (Kind.CRASH, "SIGKILL")

    @property
    def origin(self) -> str:
        """What tells one exception or crash from another: where it arose, and its type."""
        if self.kind not in (Kind.EXCEPTION, Kind.CRASH):
            return ""
        return " ".join(filter(None, [self.line, self.error_type]))

    @property
    def symptom(self) -> Symptom:
        if self.kind in WRONG_RESULTS:
            return Symptom(Kind.VALUE, self.output)
        has_line = self.kind in (Kind.OUT_OF_BOUNDS, Kind.OVERFLOW, Kind.ALLOCATION)
        place = self.line if has_line else self.output
        return Symptom(self.kind, self.input or place or self.origin)


class Stop(BaseException):
    """Ends a case inside the worker. Not an Exception, so that no subject's code catches it."""

    def __init__(self, kind: Kind, message: str, output: str | None = None, **more: Any) -> None:
        self.problem = Problem(kind, message, output, **more)

    @classmethod
    def of(cls, problem: Problem) -> "Stop":
        return cls(**vars(problem))


def source_line(file: str, number: int | str | None) -> str | None:
    """Format a place as a `Problem.line`. None unless the file is Python source."""
    return f"{PurePath(file).name}:{number}" if file.endswith(".py") else None


def first_marked(mask: "np.ndarray") -> tuple[int, ...]:
    """The index of the first element that a mask marks, as a message gives it."""
    import numpy as np

    return tuple(int(i) for i in np.unravel_index(mask.argmax(), mask.shape))
