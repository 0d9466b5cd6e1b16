"""`oracle init`, `oracle list`, `oracle doctor` and `oracle --version`, which judge nothing."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from oracle.errors import OracleError
from oracle.storage import write_atomically

from .shared import Ops, Subjects, Targets, command, find

STARTER = Path(__file__).with_name("starter")


def list_ops(targets: Targets = None, ops: Ops = None, subjects: Subjects = None) -> None:
    """Show the declared ops and their subjects."""
    with command() as terminal:
        terminal.ops(find(terminal, targets, ops, subjects))


def doctor() -> None:
    """Show what can run here, and how to get the rest."""
    with command() as terminal:
        from oracle.commands.doctor import examine

        terminal.findings(examine())


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib import metadata

        print(f"kernel-oracle {metadata.version('kernel-oracle')}")
        raise typer.Exit


def version(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def init(folder: Annotated[Path, Argument(help="Where to write them.")] = Path()) -> None:
    """Write a small checks.py and tolerances.yaml to start from. No file is replaced."""
    with command() as terminal:
        checks = folder / "checks.py"
        if os.path.lexists(checks):
            raise OracleError(f"{checks} exists already; name another folder: oracle init FOLDER")
        short = folder / "tolerances.yml"
        for path in checks, short if os.path.lexists(short) else folder / "tolerances.yaml":
            if is_new := not os.path.lexists(path):
                write_atomically(path, (STARTER / path.name).read_bytes())
            terminal.say(f"{'wrote' if is_new else 'kept'} {path}")
        terminal.say(f"next: oracle check {shlex.quote(str(checks))}")
