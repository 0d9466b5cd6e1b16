"""What each benchmark's format is read into."""

import linecache
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from oracle.declare.op import DeclaredOp
from oracle.errors import OracleError, describe
from oracle.model.problem import Kind, Problem
from oracle.worker.answers.interfaces import Interface
from oracle.worker.answers.loading import Answer

Arrays = Mapping[str, np.ndarray]
# An answer is called as its benchmark calls it, and may add with atomics.
SUBJECT_OPTIONS = {"framework": "torch", "layouts": ["contiguous"], "deterministic": False}


@dataclass(frozen=True)
class Workload:
    """One of a problem's own shapes. `given` has, for a seed, the inputs that it dictates."""

    dims: Mapping[str, int]
    scalars: Mapping[str, Any]
    given: Callable[[int], Arrays] = lambda seed: {}


@dataclass(frozen=True)
class Declaration:
    """A problem as an op. Its one subject stands for every answer, and is never called."""

    op: DeclaredOp
    workloads: Sequence[Workload]  # the smallest first
    interface: Interface
    initial_weights: Arrays = field(default_factory=dict)
    unchecked: Sequence[str] = ()


@dataclass(frozen=True)
class Unusable:
    """What stands in an answer's place, and cannot be loaded as one."""

    name: str
    problem: Problem

    @classmethod
    def for_its_form(cls, name: str, error: Exception | str) -> Self:
        """The fault may be the file's and not its author's, so this is no failure."""
        return cls(name, Problem(Kind.DECLARATION, f"it is not an answer: {error}"))


class BenchmarkProblem(Protocol):
    """A problem as it was read from its files. It can be sent to a job, and has run no code."""

    @property
    def name(self) -> str: ...

    @property
    def answer_suffix(self) -> str: ...

    def declare(self) -> Declaration: ...

    def answer_in(self, content: bytes, name: str) -> Answer | Unusable | None:
        """The answer in a file or a line. None if it says that it is for another problem."""

    def answer_in_line(self, line: bytes, name: str) -> Answer | Unusable | None: ...


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise OracleError(f"cannot read {path}: {error.strerror}") from None


def lines_of(path: Path) -> Iterator[tuple[str, bytes]]:
    """The lines of a JSON Lines file that are not blank, each with its place."""
    for number, line in enumerate(without_bom(read_bytes(path)).splitlines(), 1):
        if line.strip():
            yield f"{path}:{number}", line


def without_bom(content: bytes) -> bytes:
    return content.removeprefix("\ufeff".encode())


def run_source(source: str, file: str, names: Sequence[str]) -> list[Any]:
    """Run a problem's own code, and return what it defines under these names."""
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    scope: dict[str, Any] = {"__name__": "oracle_problem"}
    with problems_own_code(file):
        exec(compile(source, file, "exec"), scope)
    if missing := [name for name in names if name not in scope]:
        raise OracleError(f"{file} is not a problem: it defines no {', '.join(missing)}")
    return [scope[name] for name in names]


@contextmanager
def problems_own_code(file: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise OracleError(f"the problem {file} cannot run: {describe(error)}") from None
