"""`oracle check`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from . import shared
from .shared import command, find_targets


def check(
    targets: shared.Targets = None,
    ops: shared.Ops = None,
    subjects: shared.Subjects = None,
    seed: shared.Seed = 0,
    cases: shared.Cases = None,
    timeout: shared.Timeout = 60,
    tolerances: shared.Tolerances = None,
    json: shared.Json = None,
    junit: shared.Junit = None,
    markdown: shared.Markdown = None,
    html: shared.Html = None,
    sanitize: shared.Sanitize = False,
    out: shared.Out = Path(".oracle"),
    files: Annotated[
        list[Path] | None, Option("--case", help="Run this case file instead. Repeatable.")
    ] = None,
    examples: Annotated[
        bool | None, Option(help="Run the production sizes. By default, only on an accelerator.")
    ] = None,
    require: shared.Require = None,
    fail_fast: Annotated[
        bool, Option("--fail-fast", help="Leave each subject at its first fault.")
    ] = False,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Only part I of N, for one of several machines.")
    ] = None,
    jobs: Annotated[
        int | None,
        Option(min=1, help="Subjects at once, over all GPUs. By default 1, or all for the suite."),
    ] = None,
) -> None:
    """Judge each subject against its reference.

    With no target, it checks the project's, or else the built-in suite on every GPU or core.

    Exit status: 0 passed; 1 a kernel is wrong; 2 the call, a declaration or a file is wrong;
    3 inconclusive, or nothing ran, or not all that --require names.
    """
    from oracle.report.files import ReportFiles

    reports = ReportFiles(seed, json, junit, markdown, html)
    with command(reports) as terminal:
        from oracle.declare.project import read_project
        from oracle.declare.targets import Check, shard_of
        from oracle.engine import checks_for_files
        from oracle.gate.settings import Settings, demands
        from oracle.model.result import Result, exit_status
        from oracle.parallel.local import run_in_jobs
        from oracle.storage.case_files import read_case_file

        settings = Settings(
            seed=seed,
            cases=cases,
            timeout=timeout,
            examples=examples,
            files=[read_case_file(path) for path in files or ()],
            tolerances=tolerances,
            project=read_project(),
            out=out,
            fail_fast=fail_fast,
            sanitize=sanitize,
            pictures=html is not None,
        )
        found = find_targets(terminal, targets, ops, subjects)
        reports = replace(reports, bare_ops=[op.name for op in found if not op.subjects])
        if targets or settings.project.targets or ops or subjects or files:
            jobs = jobs or 1
        checks = [check for of_op in found.values() for check in of_op]
        settings = replace(settings, demands=demands(require or (), checks))
        checks = shard_of(checks_for_files(checks, settings.files), shard or "1/1")
        finished: dict[int, Result] = {}
        under_way: dict[int, Result] = {}  # the result so far of each that has shown a fault

        def results() -> list[Result]:
            return [result for _, result in sorted((under_way | finished).items())]

        def on_fault(check: Check, so_far: Result) -> None:
            under_way[checks.index(check)] = so_far
            terminal.fault_so_far(so_far)
            reports.write_so_far(results())

        try:
            with terminal.progress() as progress:
                for index, result in run_in_jobs(checks, settings, jobs, progress, on_fault):
                    terminal.result(result)
                    finished[index] = result
                    reports.write_so_far(results())
            terminal.summary(results(), reports.bare_ops)
        finally:  # also what was found before an error or Ctrl-C
            for index in sorted(under_way.keys() - finished.keys()):
                terminal.result(under_way[index])
            reports.write(results(), complete=sys.exception() is None)
    raise typer.Exit(exit_status(results()))
