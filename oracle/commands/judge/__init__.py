"""Judging answers to a benchmark's problem, such as those that a model has written.

| file | job |
|---|---|
| `kernelbench`, `flashinfer`, `problem` | Read a format, and declare its problem as an op |
| `cases`, `precisions` | Make that op's cases, and keep their bounds under each precision |
| `runners`, `answer_run`, `hollow` | Take one answer to its verdict, with `oracle.worker.answers` |
| `problem_judge`, `records` | Join those for one problem, and give each answer a worker |
| `batch`, `results` | Find many answers, share them among jobs, and keep a line for each |
"""

import os
from importlib.util import find_spec
from pathlib import Path

from oracle.errors import OracleError, extra
from oracle.gate.settings import Settings

from .records import Judgement, Options

PathLike = str | os.PathLike[str]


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
        if not find_spec("torch"):
            raise OracleError(f"Judge needs {extra('triton')}")
        from .problem_judge import (  # `from oracle import *` needs no torch
            ProblemJudge,
            read_problem,
        )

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
