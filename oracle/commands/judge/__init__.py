"""Judging answers to a benchmark's problem, such as those that a model has written.

| file | job |
|---|---|
| `kernelbench`, `flashinfer`, `problem` | Read a format, and declare its problem as an op |
| `cases`, `precisions` | Make that op's cases, and keep their bounds under each precision |
| `runners`, `answer_run`, `hollow` | Take one answer to its verdict, with `oracle.worker.answers` |
| `batch`, `results` | Find many answers, share them among jobs, and keep a line for each |
"""

import os
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec

from oracle import machine
from oracle.errors import DeclarationError, OracleError, unknown
from oracle.gate.settings import Settings
from oracle.model.result import Result
from oracle.report.wording import report
from oracle.worker.answers import AnswerSubject
from oracle.worker.answers.loading import PACKAGE, Answer
from oracle.worker.client import Worker

from .answer_run import AnswerRun, unloaded
from .cases import ProblemCases
from .flashinfer import FlashInferProblem
from .kernelbench import KernelBenchProblem
from .precisions import PRECISIONS
from .problem import BenchmarkProblem, Unusable
from .runners import Runners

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
    unchecked: list[str]
    report: str

    @classmethod
    def of(cls, result: Result) -> "Judgement":
        kind, others = result.failure.kind.value if result.failure else None, result.other_sizes
        holds = not others.failure if others and (others.failure or others.cases) else None
        return cls(result.verdict, kind, holds, result.unchecked, report(result))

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
        if not isinstance(answer, str):
            raise OracleError(f"an answer is text, not {type(answer).__name__}")
        read = self._problem.answer_in(answer.encode(errors="backslashreplace"), name)
        if read is None:
            raise OracleError(f"{name} is not for {self._problem.name}")
        return Judgement.of(self._judge.result_of(read))


class ProblemJudge:
    """Declares a problem, and keeps its cases and their bounds for every answer."""

    def __init__(self, problem: BenchmarkProblem, options: Options, jobs: int = 1) -> None:
        machine.keep_freed_memory()
        try:
            self._declaration, self._options = problem.declare(), options
            room = machine.memory() // 3 // jobs
            self._cases = ProblemCases(self._declaration, options.seed, room)
            self._cases.require_traced()
        except DeclarationError as error:  # whose advice is for a reference's author
            why = str(error).removesuffix(" Write that step with other functions.")
            raise OracleError(f"no answer to this problem can be judged. {why}") from None

    def result_of(self, answer: Answer | Unusable) -> Result:
        if isinstance(answer, Unusable):
            return unloaded(self._cases.op.name, answer.name, answer.problem)
        start = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="oracle-", ignore_cleanup_errors=True) as name:
            result = self._judged_in(folder := Path(name).resolve(), answer)
        result.unchecked = [*self._declaration.unchecked, *result.unchecked] if result.cases else []
        result.seconds = round(time.monotonic() - start, 2)
        return _with_own_paths(result, folder / PACKAGE)

    def _judged_in(self, folder: Path, answer: Answer) -> Result:
        op, options = self._cases.op, self._options
        subject = AnswerSubject(
            answer, folder, self._declaration.interface, op.name, tuple(op.inputs), op.writes,
            op.subjects[0].mutates, options.precision is not None, options.timeout,
        )  # fmt: skip
        worker = Worker("torch", None, search_path=[os.path.realpath(x) for x in sys.path])
        try:
            answer.write(folder)
            return AnswerRun(Runners(self._cases, subject, worker), options.precision).to_verdict()
        except (OracleError, OSError) as error:  # such as an answer that loads only once
            return Result(op.name, answer.name, "inconclusive", reason=str(error))
        finally:
            worker.stop()


def read_problem(path: Path, workloads: Path | None) -> BenchmarkProblem:
    if path.suffix.lower() == ".json":
        return FlashInferProblem.read(path, workloads)
    if workloads:
        raise OracleError("workloads are for a FlashInfer-Bench definition, a .json file")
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
