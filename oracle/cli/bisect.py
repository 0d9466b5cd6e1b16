"""`oracle bisect`."""

from contextlib import suppress
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from oracle.errors import OracleError

from .shared import (
    Build,
    Json,
    Ops,
    Out,
    Repo,
    Seed,
    Sizes,
    Subjects,
    Timeout,
    Tolerances,
    command,
    find_targets,
)

Target = Annotated[
    str | None,
    Argument(
        help="A file, folder or module. By default [tool.oracle]'s, or else the built-in suite."
    ),
]


class By(StrEnum):
    FAULT = auto()
    ERROR = auto()
    TIME = auto()


def bisect(
    good: Annotated[str, Option(metavar="REV", help="A commit or release without the fault.")],
    bad: Annotated[str, Option(metavar="REV", help="One with the fault.")],
    target: Target = None,
    by: Annotated[By, Option(help="What is worse at the bad end.")] = By.FAULT,
    repo: Repo = None,
    package: Annotated[
        str | None, Option(metavar="NAME", help="Search this package's releases instead.")
    ] = None,
    build: Build = None,
    case: Annotated[Path | None, Option(help="The case to run. By default, one is found.")] = None,
    sizes: Sizes = None,
    risk: Annotated[
        float, Option(min=1e-12, max=0.5, help="The chance of a lucky verdict that you accept.")
    ] = 0.001,
    ops: Ops = None,
    subjects: Subjects = None,
    seed: Seed = 0,
    cases: Annotated[
        int | None, Option(min=1, help="Cases to try at the bad end. By default, the whole sweep.")
    ] = None,
    timeout: Timeout = 60,
    tolerances: Tolerances = None,
    json: Json = None,
    out: Out = Path(".oracle"),
) -> None:
    """Find the commit that brought a fault in, or, if --good is the newer, that mended it.

    With --by error or --by time, it finds a loss of accuracy or of speed, although both ends pass.

    Exit status: 0 one commit is named; 2 the call, an end or a file is wrong; 3 several are left.
    """
    with command() as terminal:
        from oracle.commands.bisect.by_error import ErrorFinder
        from oracle.commands.bisect.by_fault import FaultFinder
        from oracle.commands.bisect.by_time import TimeFinder
        from oracle.commands.bisect.finder import Finder
        from oracle.commands.bisect.report import Display, write_json, write_no_answer
        from oracle.commands.bisect.revision_runner import RevisionRunner
        from oracle.commands.bisect.search import Search, is_mending
        from oracle.commands.revisions.commits import Commits
        from oracle.commands.revisions.history import RevisionHistory, load_checks
        from oracle.commands.revisions.processes import scratch_folder
        from oracle.commands.revisions.releases import Releases
        from oracle.declare.project import read_project
        from oracle.declare.targets import Check
        from oracle.engine import checks_for_files
        from oracle.gate.settings import Settings
        from oracle.storage.case_files import read_case_file

        if json:
            write_no_answer(json)
        if package and (repo or build):
            raise OracleError("--package searches releases, so it takes neither --repo nor --build")
        if by == By.TIME and case:
            raise OracleError("--by time takes --size, not --case")
        if sizes and by != By.TIME:
            raise OracleError("--size is for --by time")
        if cases and by != By.FAULT:
            raise OracleError(f"--by {by} runs no sweep, so it takes no --cases")
        settings = Settings(
            fail_fast=True,
            seed=seed,
            cases=cases,
            timeout=timeout,
            files=[read_case_file(case)] if case else [],
            tolerances=tolerances,
            project=read_project(),
            out=out,
        )

        def find_checks() -> list[Check]:
            found = find_targets(terminal, [target] if target else None, ops, subjects)
            return checks_for_files(
                [check for own in found.values() for check in own], settings.files
            )

        def history_in(folder: Path) -> RevisionHistory:
            folder.mkdir()
            if package:
                return Releases(package, good, bad, folder)
            return Commits(repo or Path(), good, bad, build, folder)

        with scratch_folder() as scratch:
            history = history_in(scratch / "probed")
            is_mending(history)
            display = Display(terminal)
            checks = load_checks(history, find_checks, display.note)
            if not case:
                _hide_from_git(out)
            parts = RevisionRunner(history, settings), checks, risk, display
            finder: Finder = FaultFinder(*parts)
            if by == By.ERROR:
                finder = ErrorFinder(*parts, history_in(scratch / "good"))
            elif by == By.TIME:
                finder = TimeFinder(*parts, history_in(scratch / "good"), sizes or ())
            prober = finder.find()
            answer = Search(prober, risk).answer()
        display.answer(answer, prober)
        if json:
            write_json(json, answer, prober)
    raise typer.Exit(0 if answer.named else 3)


def _hide_from_git(out: Path) -> None:
    """A new default folder ignores itself, as pytest's cache does, so `git status` is as it was."""
    if out == Path(".oracle"):
        with suppress(OSError):
            out.mkdir()
            (out / ".gitignore").write_text("*\n")
