"""`oracle bench`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from oracle.errors import OracleError

from . import shared
from .shared import command, find_targets


def bench(
    targets: shared.Targets = None,
    ops: shared.Ops = None,
    subjects: shared.Subjects = None,
    sizes: shared.Sizes = None,
    against: Annotated[
        str | None, Option(metavar="REV", help="Take turns with this commit, and compare.")
    ] = None,
    repo: shared.Repo = None,
    build: shared.Build = None,
    seed: shared.Seed = 0,
    timeout: shared.Timeout = 60,
    tolerances: shared.Tolerances = None,
    json: shared.Json = None,
    out: shared.Out = Path(".oracle"),
) -> None:
    """Time each subject at its op's examples, once it passes there.

    Exit status: 0 timed; 1 a kernel is wrong, or slower than at --against; 2 the call, a
    declaration or a file is wrong; 3 inconclusive, or nothing was timed.
    """
    with command() as terminal:
        from oracle.commands.bench.against import compare_with_commit
        from oracle.commands.bench.report import Report
        from oracle.commands.bench.side_by_side import side_by_side
        from oracle.commands.bench.timer import Timer
        from oracle.commands.bench.workload import workloads_of
        from oracle.commands.revisions.commits import Commits
        from oracle.commands.revisions.processes import scratch_folder
        from oracle.declare.project import read_project
        from oracle.gate.settings import Settings
        from oracle.report.files import write_fields
        from oracle.storage import is_stream

        if json and not is_stream(json):
            write_fields(json, complete=False, against=None, results=[])
        if (repo or build) and not against:
            raise OracleError("--repo and --build are for --against")
        settings = Settings(
            seed=seed, timeout=timeout, tolerances=tolerances, project=read_project(), out=out
        )
        found = find_targets(terminal, targets, ops, subjects)
        groups = workloads_of([check for own in found.values() for check in own], sizes or ())
        works, report = [work for group in groups for work in group], Report(terminal)
        for op in (op for op in found if not (sizes or op.examples)):
            terminal.say(("not timed", "yellow"), f" {op.name}: it has no examples; give --size")
        with scratch_folder() as scratch, terminal.status() as status, Timer(settings) as timer:
            if against:
                history = Commits(repo or Path(), against, against, build, scratch)
                report.against = history.describe(history.good)
                for work, compared in compare_with_commit(timer, history, works, status):
                    report.add(work, timer.devices.get(work), compared)
            else:
                for group in groups:
                    for work, times in side_by_side(timer, group, status).items():
                        report.add(work, timer.devices.get(work), times)
        report.finish(json)
    raise typer.Exit(report.exit_status)
