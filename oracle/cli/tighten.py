"""`oracle tighten`."""

from pathlib import Path

import typer

from . import shared
from .shared import command, find_targets

_STYLES = {"+": "green", "-": "red"}


def tighten(
    targets: shared.Targets = None,
    ops: shared.Ops = None,
    subjects: shared.Subjects = None,
    seed: shared.Seed = 0,
    timeout: shared.Timeout = 60,
    tolerances: shared.Tolerances = None,
    out: shared.Out = Path(".oracle"),
) -> None:
    """Record in tolerances.yaml how accurate each passing subject is. The gate then holds it there.

    Exit status: 0 passed; 1 a kernel is wrong; 2 the call, a declaration or a file is wrong;
    3 inconclusive, or nothing ran.
    """
    with command() as terminal:
        from oracle.commands.tighten.limits import limits_of
        from oracle.commands.tighten.record import record
        from oracle.declare.project import read_project
        from oracle.diagnose.findings import Findings
        from oracle.engine import Engine
        from oracle.gate.settings import Settings
        from oracle.model.result import exit_status

        if tolerances and tolerances.parent.is_dir() and not tolerances.exists():
            tolerances.touch()
        settings = Settings(
            seed=seed, timeout=timeout, tolerances=tolerances, project=read_project(), out=out
        )
        found = find_targets(terminal, targets, ops, subjects)
        checks, results = [check for own in found.values() for check in own], []
        with Engine(settings) as engine, terminal.progress() as progress:
            for check, result in zip(checks, engine.run(checks, progress), strict=True):
                findings, limits = Findings(settings), None
                if result.verdict == "pass":
                    limits = limits_of(engine.runner(check), findings, progress)
                results.append(result := result.with_failures(result.failures or findings.failures))
                if result.verdict != "pass":
                    terminal.result(result)
                    continue
                change = record(check, limits, settings) if limits else []
                what = "tightened" if change else "as recorded" if limits else "nothing to record"
                terminal.say((what, "bold"), f": {result.op} / {result.subject}   {result.device}")
                for line in change:
                    terminal.say("  ", (line, _STYLES.get(line[0], "")))
        terminal.summary(results, [op.name for op in found if not op.subjects])
    raise typer.Exit(exit_status(results))
