"""`oracle power`."""

import sys
from typing import Annotated

from typer import Option

from . import shared
from .shared import command, find


def power(
    targets: shared.Targets = None,
    ops: shared.Ops = None,
    seed: shared.Seed = 0,
    cases: Annotated[
        int | None, Option(min=1, help="Cases for each op. By default, the whole sweep.")
    ] = None,
    tolerances: shared.Tolerances = None,
    json: shared.Json = None,
) -> None:
    """Plant faults in each reference, and list those that its inputs and tolerance let through.

    No kernel runs, so the exit status is 0, or 2 if the call, a declaration or a file is wrong.
    """
    with command() as terminal:
        from oracle.commands.power import Power, power_lines, power_of
        from oracle.declare.project import read_project
        from oracle.gate.settings import Settings
        from oracle.report.json_file import write_fields

        settings = Settings(seed=seed, cases=cases, tolerances=tolerances, project=read_project())
        found: list[Power] = []
        try:
            declared = find(terminal, targets, ops, None)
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
