"""`oracle judge`."""

import sys
from collections import Counter
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from oracle.errors import OracleError, extra

from . import shared
from .shared import command


def judge(
    problem: Annotated[
        Path, Argument(help="A KernelBench problem, or a FlashInfer-Bench definition.")
    ],
    answers: Annotated[
        list[Path], Argument(metavar="ANSWER...", help="Files, folders or JSON Lines files.")
    ],
    workloads: Annotated[
        Path | None, Option(help="The definition's, if not in `workloads` beside `definitions`.")
    ] = None,
    precision: Annotated[
        str | None,
        Option(metavar="NAME", help="The lowest that answers may use: tf32, float16 or bfloat16."),
    ] = None,
    seed: shared.Seed = 0,
    timeout: shared.Timeout = 60,
    results: Annotated[
        Path, Option(help="A line for each answer goes here, and a run resumes from it.")
    ] = Path(".oracle/judged.jsonl"),
    json: shared.Json = None,
    junit: shared.Junit = None,
    markdown: shared.Markdown = None,
    html: shared.Html = None,
    jobs: Annotated[
        int | None, Option(min=1, help="Answers at once. By default 1, or all of Ray's GPUs.")
    ] = None,
    ray: shared.Ray = None,
) -> None:
    """Judge answers to a benchmark's problem. Their code runs with your rights: it is no sandbox.

    Exit status: as for check.
    """
    from oracle.report.files import ReportFiles

    reports = ReportFiles(seed, json, junit, markdown, html)
    with command(reports) as terminal, ExitStack() as stack:
        if not find_spec("torch"):
            raise OracleError(f"judge needs {extra('triton')}")
        import jax

        from oracle.commands.judge.batch import find_answers, jobs_for, judged_in_jobs
        from oracle.commands.judge.problem_judge import ProblemJudge, read_problem
        from oracle.commands.judge.records import Options
        from oracle.commands.judge.results import ResultsFile
        from oracle.model.result import Result, exit_status
        from oracle.report.wording import plural, totals

        jax.config.update("jax_platforms", "cpu")  # this process only traces
        options, read = Options(precision, seed, timeout), read_problem(problem, workloads)
        found = find_answers(read, answers, problem)
        file = ResultsFile(results, (read, options, bool(ray)), found)
        left = [(index, own) for index, own in enumerate(found) if index not in file.finished]
        if file.finished:
            terminal.say(f"{plural(len(file.finished), 'result')} taken from {results}")

        def so_far() -> list[Result]:
            return [result for _, result in sorted(file.finished.items())]

        try:
            for result in so_far():
                terminal.result(result)
            if left and (ray or (jobs or 1) > 1):
                pool = stack.enter_context(jobs_for(ray, jobs, terminal.say))
                judged = judged_in_jobs(pool, read, options, left)
            else:
                here = ProblemJudge(read, options) if left else None
                judged = ((index, here.result_of(own)) for index, own in left if here)
            for index, result in judged:
                file.add(index, result)
                terminal.result(result)
        finally:
            reports.write(so_far(), complete=sys.exception() is None)
        kinds = Counter(result.failure.kind for result in so_far() if result.failure)
        counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
        terminal.say(totals(so_far()), f"; the failures: {counts}" if counts else "")
    raise typer.Exit(exit_status(so_far()))
