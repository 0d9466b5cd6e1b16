"""One problem, with all that its answers share."""

import os
import sys
import tempfile
import time
from pathlib import Path

import msgspec

from oracle import machine
from oracle.errors import DeclarationError, OracleError
from oracle.model.result import Result
from oracle.worker.answers import AnswerSubject
from oracle.worker.answers.loading import PACKAGE, Answer
from oracle.worker.client import Worker

from .answer_run import AnswerRun, unloaded
from .cases import ProblemCases
from .flashinfer import FlashInferProblem
from .kernelbench import KernelBenchProblem
from .problem import BenchmarkProblem, Unusable
from .records import Options
from .runners import Runners


class ProblemJudge:
    """Declares a problem, and keeps its cases and their bounds for every answer."""

    def __init__(self, problem: BenchmarkProblem, options: Options, jobs: int = 1) -> None:
        machine.keep_freed_memory()
        try:
            self._declaration, self._options = problem.declare(), options
            room = machine.memory() // 3 // jobs
            self.cases = ProblemCases(self._declaration, options.seed, room)
            self.cases.require_traced()
        except DeclarationError as error:  # whose advice is for a reference's author
            why = str(error).removesuffix(" Write that step with other functions.")
            raise OracleError(f"no answer to this problem can be judged. {why}") from None

    def result_of(self, answer: Answer | Unusable) -> Result:
        if isinstance(answer, Unusable):
            return unloaded(self.cases.op.name, answer.name, answer.problem)
        start = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="oracle-", ignore_cleanup_errors=True) as name:
            result = self._judged_in(folder := Path(name).resolve(), answer)
        result.unchecked = [*self._declaration.unchecked, *result.unchecked] if result.cases else []
        result.seconds = round(time.monotonic() - start, 2)
        return _with_own_paths(result, folder / PACKAGE)

    def _judged_in(self, folder: Path, answer: Answer) -> Result:
        op, options = self.cases.op, self._options
        subject = AnswerSubject(
            answer, folder, self._declaration.interface, op.name, tuple(op.inputs), op.writes,
            op.subjects[0].mutates, options.precision is not None, options.timeout,
        )  # fmt: skip
        worker = Worker("torch", None, search_path=[os.path.realpath(x) for x in sys.path])
        try:
            answer.write(folder)
            return AnswerRun(Runners(self.cases, subject, worker), options.precision).to_verdict()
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
