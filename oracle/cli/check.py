"""`oracle check`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from .shared import Json, Ops, Out, Subjects, Targets, Timeout, Tolerances, command, find


def check(
    targets: Targets = None,
    ops: Ops = None,
    subjects: Subjects = None,
    seed: Annotated[int, Option(min=0, help="Another seed gives other cases.")] = 0,
    cases: Annotated[
        int | None, Option(min=1, help="Cases for each subject. By default, the whole sweep.")
    ] = None,
    timeout: Timeout = 60,
    tolerances: Tolerances = None,
    json: Json = None,
    out: Out = Path(".oracle"),
    files: Annotated[
        list[Path] | None, Option("--case", help="Run this case file instead. Repeatable.")
    ] = None,
    examples: Annotated[
        bool | None, Option(help="Run the production sizes. By default, only on an accelerator.")
    ] = None,
) -> None:
    """Judge each subject against its reference.

    Exit status: 0 passed; 1 a kernel is wrong; 2 the call, a declaration or a file is wrong;
    3 inconclusive, or nothing ran.
    """
    with command() as terminal:
        from oracle.declare.project import read_project
        from oracle.engine import Settings, run_checks
        from oracle.generate.casefile import read_case_file
        from oracle.judge.verdict import exit_status
        from oracle.report.json_file import write_json

        settings = Settings(
            seed=seed,
            cases=cases,
            timeout=timeout,
            examples=examples,
            files=[read_case_file(path) for path in files or ()],
            tolerances=tolerances,
            project=read_project(),
            out=out,
        )
        found = find(terminal, targets, ops, subjects)
        checks = [check for own in found.values() for check in own]
        results = []
        try:
            with terminal.progress() as progress:
                for result in run_checks(checks, settings, progress):
                    terminal.result(result)
                    results.append(result)
            terminal.summary(results)
        finally:  # also what was found before an error or Ctrl-C
            if json:
                write_json(json, results, seed, complete=sys.exception() is None)
    raise typer.Exit(exit_status(results))
