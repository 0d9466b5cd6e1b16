"""The commands that run no kernel: `list`, `doctor`, `power`, `init` and `--version`."""

import os
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from oracle.errors import OracleError
from oracle.storage import write_atomically

from .shared import Json, Ops, Seed, Subjects, Targets, Tolerances, command, find_targets

_STARTER = Path(__file__).with_name("starter")


def list_ops(targets: Targets = None, ops: Ops = None, subjects: Subjects = None) -> None:
    """Show the declared ops and their subjects."""
    with command() as terminal:
        terminal.ops(find_targets(terminal, targets, ops, subjects))


def doctor() -> None:
    """Show what can run here, and how to get the rest."""
    with command() as terminal:
        from oracle.commands.doctor import capabilities

        terminal.capabilities(capabilities())


def power(
    targets: Targets = None,
    ops: Ops = None,
    seed: Seed = 0,
    cases: Annotated[
        int | None, Option(min=1, help="Cases for each op. By default, the whole sweep.")
    ] = None,
    tolerances: Tolerances = None,
    json: Json = None,
) -> None:
    """Plant faults in each reference, and list those that its inputs and tolerance let through.

    No kernel runs, so the exit status is 0, or 2 if the call, a declaration or a file is wrong.
    """
    with command() as terminal:
        from oracle.commands.power import Power, power_lines, power_of
        from oracle.declare.project import read_project
        from oracle.gate.settings import Settings
        from oracle.report.files import write_fields

        settings = Settings(seed=seed, cases=cases, tolerances=tolerances, project=read_project())
        found: list[Power] = []
        try:
            declared = find_targets(terminal, targets, ops, None)
            with terminal.progress() as progress:
                for op in declared:
                    found.append(power_of(op, settings, progress))
                    first, *lines = power_lines(found[-1])
                    terminal.say((op.name, "bold"), f"      {first}")
                    for line in lines:
                        terminal.say("  ", line)
        finally:
            if json:
                write_fields(json, seed=seed, complete=sys.exception() is None, power=found)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib import metadata

        print(f"kernel-oracle {metadata.version('kernel-oracle')}")
        raise typer.Exit


def version(
    _: Annotated[
        bool, Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def init(folder: Annotated[Path, Argument(help="Where to write them.")] = Path()) -> None:
    """Write a small checks.py and tolerances.yaml to start from. No file is replaced."""
    with command() as terminal:
        checks = folder / "checks.py"
        if os.path.lexists(checks):
            raise OracleError(f"{checks} exists already; name another folder: oracle init FOLDER")
        yml = folder / "tolerances.yml"
        tolerances = yml if os.path.lexists(yml) else folder / "tolerances.yaml"
        language = "torch" if find_spec("torch") else "jax"
        for path, start in (checks, f"in_{language}.py"), (tolerances, "tolerances.yaml"):
            if is_new := not os.path.lexists(path):
                write_atomically(path, (_STARTER / start).read_bytes())
            terminal.say(f"{'wrote' if is_new else 'kept'} {path}")
        terminal.say(f"next: oracle check {shlex.quote(str(checks))}")
