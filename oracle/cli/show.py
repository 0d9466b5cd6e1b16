"""`oracle list`, `oracle doctor` and `oracle --version`, which judge nothing."""

from typing import Annotated

import typer

from .shared import Ops, Subjects, Targets, command, find


def list_ops(targets: Targets = None, ops: Ops = None, subjects: Subjects = None) -> None:
    """Show the declared ops and their subjects."""
    with command() as terminal:
        terminal.ops(find(terminal, targets, ops, subjects))


def doctor() -> None:
    """Show what can run here, and how to get the rest."""
    with command() as terminal:
        from oracle.doctor import examine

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
