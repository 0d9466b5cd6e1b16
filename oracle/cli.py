"""The `oracle` command. It imports the engine late, so that --help is instant."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from .errors import OracleError

if TYPE_CHECKING:
    from .declare.op import Op
    from .declare.targets import Check
    from .report.terminal import Terminal

app = typer.Typer(
    help="Tells whether a kernel is right, from a plain JAX reference.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
)

Targets = Annotated[
    list[str] | None,
    Argument(
        metavar="[TARGET]...",
        help="Files, folders or modules. By default [tool.oracle]'s, or else the built-in suite.",
    ),
]
Ops = Annotated[list[str] | None, Option("--op", metavar="NAME", help="Only this op. Repeatable.")]
Subjects = Annotated[
    list[str] | None, Option("--subject", metavar="NAME", help="Only this subject. Repeatable.")
]


@app.command()
def check(
    targets: Targets = None,
    ops: Ops = None,
    subjects: Subjects = None,
    seed: Annotated[int, Option(min=0, help="Another seed gives other cases.")] = 0,
    cases: Annotated[
        int | None, Option(min=1, help="Cases for each subject. By default, the whole sweep.")
    ] = None,
    timeout: Annotated[
        float, Option(min=0.001, max=1e6, help="Seconds that a case may take.")
    ] = 60,
    tolerances: Annotated[Path | None, Option(help="A tolerances.yaml to use.")] = None,
    json: Annotated[Path | None, Option(help="Write the JSON report here.")] = None,
    out: Annotated[Path, Option(help="The folder for failing cases.")] = Path(".oracle"),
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
    with _command() as terminal:
        from .declare.project import read_project
        from .engine import Settings, run_checks
        from .generate.casefile import read_case_file
        from .judge.verdict import exit_status
        from .report.json_file import write_json

        project_tolerances = read_project().tolerances
        settings = Settings(
            seed=seed,
            cases=cases,
            timeout=timeout,
            examples=examples,
            files=[read_case_file(path) for path in files or ()],
            tolerances=tolerances,
            project_tolerances=Path(project_tolerances) if project_tolerances else None,
            out=out,
        )
        found = _find(terminal, targets, ops, subjects)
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


@app.command("list")
def list_ops(targets: Targets = None, ops: Ops = None, subjects: Subjects = None) -> None:
    """Show the declared ops and their subjects."""
    with _command() as terminal:
        terminal.ops(_find(terminal, targets, ops, subjects))


@app.command()
def doctor() -> None:
    """Show what can run here, and how to get the rest."""
    with _command() as terminal:
        from .doctor import examine

        terminal.findings(examine())


def _find(
    terminal: "Terminal",
    targets: list[str] | None,
    ops: list[str] | None,
    subjects: list[str] | None,
) -> "dict[Op, list[Check]]":
    import jax

    from .declare.project import read_project
    from .declare.targets import BUILT_IN, find_ops, select

    # This process only traces. Workers start afresh, and see every device.
    jax.config.update("jax_platforms", "cpu")
    if not targets:
        targets = read_project().targets
        terminal.say(
            f"[tool.oracle] targets: {', '.join(targets)}" if targets else "the built-in suite"
        )
    return select(find_ops(targets or [BUILT_IN]), ops or (), subjects or ())


@contextmanager
def _command() -> Iterator["Terminal"]:
    """Only a wrong kernel may end with status 1, so every error here ends with 2."""
    from .report.terminal import Terminal

    try:
        yield Terminal()
    except OracleError as error:
        print(f"oracle: {error}", file=sys.stderr)
        raise typer.Exit(2) from None
    except Exception:
        traceback.print_exc()
        print("oracle: this is a fault in the oracle, not a verdict on a kernel", file=sys.stderr)
        raise typer.Exit(2) from None
