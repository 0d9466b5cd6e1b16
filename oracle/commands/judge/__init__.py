"""Judging answers to a benchmark's problem, such as those that a model has written.

| file | job |
|---|---|
| `kernelbench`, `flashinfer`, `problem` | Read a format, and declare its problem as an op |
| `cases` | Make that op's cases, and keep their bounds |
| `answer_run` | Take one answer to its verdict. `oracle.worker.answers` is its other half. |
| `batch`, `results` | Find many answers, share them among jobs, and keep a line for each |
"""

import os
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from oracle.errors import DeclarationError, OracleError, unknown
from oracle.gate.settings import Settings
from oracle.machine import keep_freed_memory
from oracle.model.result import Result
from oracle.report.wording import report
from oracle.worker.answers import AnswerSubject
from oracle.worker.answers.loading import PACKAGE, Answer
from oracle.worker.client import Worker

from .answer_run import PRECISIONS, AnswerRun, Shared
from .cases import ProblemCases
from .flashinfer import FlashInferProblem
from .kernelbench import KernelBenchProblem
from .problem import BenchmarkProblem

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Options:
    precision: str | None = None
    seed: int = 0
    timeout: float = Settings.timeout

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise OracleError(unknown("precision", self.precision, filter(None, PRECISIONS)))


@dataclass(frozen=True, repr=False)
class Judgement:
    """One answer's `verdict`, the `kind` of its failure, and its `report` as the command prints it.

    `other_sizes` says whether it holds at those too. It is None if none of them ran.
    """

    verdict: str
    kind: str | None
    other_sizes: bool | None
    report: str

    @classmethod
    def of(cls, result: Result) -> "Judgement":
        kind, others = result.failure.kind.value if result.failure else None, result.other_sizes
        holds = not others.failure if others and (others.failure or others.cases) else None
        return cls(result.verdict, kind, holds, report(result))

    def __repr__(self) -> str:
        return self.report.partition("\n")[0]

    def __bool__(self) -> bool:
        return self.verdict == "pass"


class Judge:
    """Judges answers to one problem. Each runs in a new process, which is no sandbox.

    problem: a KernelBench problem's file, or a FlashInfer-Bench definition's.
    workloads: that definition's, if they are not in the `workloads` folder beside `definitions`.
    precision: "tf32", "float16" or "bfloat16", if answers may use less than the problem's own.
    timeout: the seconds that a case may take.
    """

    def __init__(
        self,
        problem: PathLike,
        *,
        workloads: PathLike | None = None,
        precision: str | None = None,
        seed: int = 0,
        timeout: float = Settings.timeout,
    ) -> None:
        # Tracing may start JAX's GPU back end, which would take most of the device's memory.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        self._problem = read_problem(Path(problem), Path(workloads) if workloads else None)
        self._judge = ProblemJudge(self._problem, Options(precision, seed, timeout))

    def __call__(self, answer: str, name: str = "answer") -> Judgement:
        """Judge the text of an answer: Python with a `ModelNew`, or a solution's JSON."""
        try:
            read = self._problem.answer_in(answer.encode(errors="backslashreplace"), name)
        except msgspec.DecodeError as error:
            raise OracleError(f"{name} is not a solution: {error}") from None
        if read is None:
            raise OracleError(f"{name} is not for {self._problem.name}")
        return Judgement.of(self._judge.result_of(read))


class ProblemJudge:
    """Declares a problem, and keeps its cases and their bounds for every answer."""

    def __init__(self, problem: BenchmarkProblem, options: Options) -> None:
        keep_freed_memory()
        declaration, self._options = problem.declare(), options
        cases = ProblemCases(declaration, options.seed)
        self._shared = Shared(declaration, cases, options.precision, options.seed)
        cases.require_traced()

    def result_of(self, answer: Answer) -> Result:
        start, declaration = time.monotonic(), self._shared.declaration
        op, options = declaration.op, self._options
        with tempfile.TemporaryDirectory(prefix="oracle-", ignore_cleanup_errors=True) as name:
            answer.write(folder := Path(name).resolve())
            subject = AnswerSubject(
                answer, folder, declaration.interface, op.name, tuple(op.inputs), op.writes,
                op.subjects[0].mutates, options.precision is not None, options.timeout,
            )  # fmt: skip
            worker = Worker("torch", None, search_path=[os.path.realpath(x) for x in sys.path])
            try:
                result = AnswerRun(self._shared, subject, worker).to_verdict()
            except OracleError as error:  # such as an answer that loads only once
                result = Result(op.name, answer.name, "inconclusive", reason=str(error))
            finally:
                worker.stop()
        result = replace(result, seconds=round(time.monotonic() - start, 2))
        return _with_own_paths(result, folder / PACKAGE)


def read_problem(path: Path, workloads: Path | None) -> BenchmarkProblem:
    if path.suffix.lower() == ".json":
        return FlashInferProblem.read(path, workloads)
    if workloads:
        raise DeclarationError("workloads are for a FlashInfer-Bench definition, a .json file")
    return KernelBenchProblem.read(path)


def _with_own_paths(result: Result, root: Path) -> Result:
    """Name the answer's files as it does, and not by the temporary folder that held them."""

    def moved(value: object) -> object:
        if isinstance(value, dict):
            return {key: moved(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [moved(item) for item in value]
        return value.replace(f"{root}/", "") if isinstance(value, str) else value

    return msgspec.convert(moved(msgspec.to_builtins(result)), Result)
