"""Holds the limits that `oracle tighten` would record to values that it has not seen.

    python -m benchmarks.regressions.accuracy [TARGET] [--op NAME] [--draws N]

The gate always runs the same values, so this is the harder test. Other values give other rounding
errors, as a harmless rewrite of a kernel does.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.loading import KERNELS, checks_by_op
from oracle.cases.accuracy import accuracy_recipes
from oracle.cases.repeat import make_case
from oracle.commands.tighten.limits import DRAWS, limits_of
from oracle.diagnose.findings import Findings
from oracle.engine import Engine
from oracle.envelope.expected import leading_dtype
from oracle.gate.measuring import measure
from oracle.gate.runner import Runner
from oracle.gate.settings import Settings
from oracle.gate.subject_run import silently
from oracle.model.error_size import Measured
from oracle.model.problem import Problem


def shares_used(runner: Runner, settings: Settings, draws: int) -> Iterator[float]:
    """For each further draw, the greatest share of any limit that an error takes."""
    loaded, ready = runner.load()
    if isinstance(ready, Problem):
        return
    limits = limits_of(runner, Findings(settings), silently)
    for draw in range(DRAWS, DRAWS + draws) if limits else ():
        shares = []
        for family, recipe in accuracy_recipes(loaded.domain, draw):
            case = make_case(loaded.domain, recipe)
            for output, errors in measure(loaded, case).errors.items():
                place = Measured(ready.kind, leading_dtype(case.arrays), output, family)
                shares += [a / b for a, b in zip(errors, limits.get(place, ()), strict=False)]
        yield max(shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("target", type=Path, nargs="?", default=KERNELS)
    parser.add_argument("--op", action="append", help="by default, all")
    parser.add_argument("--draws", type=int, default=20)
    arguments, shares = parser.parse_args(), []
    checks = checks_by_op(arguments.target)
    print("| op | subject | draws past a limit | most of a limit used |\n|---|---|---|---|")
    with TemporaryDirectory() as out, Engine(Settings(out=Path(out))) as engine:
        for check in (check for op in arguments.op or checks for check in checks[op]):
            if own := [*shares_used(engine.runner(check), engine.settings, arguments.draws)]:
                figures = f"{sum(x > 1 for x in own)} | {max(own):.2f}"
                print(f"| {check.op.name} | {check.subject.name} | {figures} |", flush=True)
                shares += own
    print(f"{sum(x > 1 for x in shares)} of {len(shares)} draws are past a limit")


if __name__ == "__main__":
    main()
