"""The options and steps that several commands have."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from oracle.errors import OracleError, printable

if TYPE_CHECKING:
    from oracle.declare.op import DeclaredOp
    from oracle.declare.targets import Check
    from oracle.report.files import ReportFiles
    from oracle.report.terminal import Terminal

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
Seed = Annotated[int, Option(min=0, help="Another seed gives other cases.")]
Cases = Annotated[
    int | None, Option(min=1, help="Cases for each subject. By default as declared, or all.")
]
Timeout = Annotated[float, Option(min=0.001, max=1e6, help="Seconds that a case may take.")]
Tolerances = Annotated[Path | None, Option(help="A tolerances.yaml to use.")]
Json = Annotated[Path | None, Option(help="Write the JSON report here.")]
Junit = Annotated[Path | None, Option(help="Write a JUnit XML report here.")]
Markdown = Annotated[Path | None, Option(help="Write a Markdown summary here.")]
Html = Annotated[Path | None, Option(help="Write a report to look at here, as one HTML file.")]
Sanitize = Annotated[
    bool, Option("--sanitize", help="Run CUDA subjects under NVIDIA's compute-sanitizer.")
]
Require = Annotated[
    list[str] | None,
    Option(
        metavar="NAME",
        help="End with status 3 unless this ran: cuda, gpu, all, an op or a subject. Repeatable.",
    ),
]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Run the jobs on this Ray cluster.")]
Sizes = Annotated[
    list[str] | None,
    Option("--size", metavar="NAME=N,...", help="Time this size, not the examples. Repeatable."),
]
Repo = Annotated[Path | None, Option(help="The repository. By default, the one here.")]
Build = Annotated[
    str | None, Option(metavar="CMD", help="A shell command to run in each checkout.")
]
Out = Annotated[Path, Option(help="The folder for failing cases.")]


def find_targets(
    terminal: "Terminal",
    targets: list[str] | None,
    ops: list[str] | None,
    subjects: list[str] | None,
) -> "dict[DeclaredOp, list[Check]]":
    """Load the targets, or else the default ones, and select the named ops and subjects."""
    import jax

    from oracle.declare.project import read_project
    from oracle.declare.targets import BUILT_IN, find_ops, select

    # This process only traces. Workers start afresh, and see every device.
    jax.config.update("jax_platforms", "cpu")
    if not targets:
        targets = read_project().targets
        if targets:
            terminal.say(f"[tool.oracle] targets: {', '.join(targets)}")
        elif Path("checks.py").is_file():
            terminal.say("the built-in suite, not checks.py: name that, here or in [tool.oracle]")
        else:
            terminal.say("the built-in suite")
    return select(find_ops(targets or [BUILT_IN]), ops or (), subjects or ())


@contextmanager
def command(reports: "ReportFiles | None" = None) -> Iterator["Terminal"]:
    """Wrap a command's work, so that any error ends with status 2: only a wrong kernel gives 1."""
    try:
        if reports:
            reports.begin()
        from oracle.report.terminal import Terminal

        yield Terminal()
    except KeyboardInterrupt:
        raise
    except (OracleError, OSError) as error:  # such as a full disk
        print(f"oracle: {printable(str(error))}", file=sys.stderr)
        raise typer.Exit(2) from None
    except BaseException:  # a user's code may also exit, or raise pytest's Skipped
        traceback.print_exc()
        print("oracle: this is a fault in the oracle, not a verdict on a kernel", file=sys.stderr)
        raise typer.Exit(2) from None
