"""Counts the slowdowns that `oracle bench --against` finds, and its false alarms.

    python -m benchmarks.regressions.speed [--gpu] [--runs N] [--slowdown SHARE]

Each run of the command compares a kernel with its last commit at one size where it does more work,
and at ten where it does the same.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from oracle.commands.revisions.processes import Git

CHECKS = Path(__file__).with_name("spinning.py").read_text()
UNCHANGED_SIZES = 10


def comparisons(folder: Path, on_gpu: bool) -> list[dict]:
    """The results of one run. The first is at an odd size."""
    unit = 2**18 if on_gpu else 2**10
    sizes = [8 * unit - 1, *(unit * (1 + i) for i in range(UNCHANGED_SIZES))]
    command = [sys.executable, "-m", "oracle", "bench", "checks.py", "--against", "HEAD"]
    command += ["--json", "report.json", *(f"--size=n={n}" for n in sizes)]
    variables = os.environ | {"SPINS_ON_A_GPU": "1" * on_gpu}
    run = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    results = json.loads((folder / "report.json").read_text())["results"]
    if not results or any(x["verdict"] in ("fail", "not_run") for x in results):
        raise SystemExit(run.stdout + run.stderr)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--slowdown", type=float, default=0.05)
    arguments, found, alarms = parser.parse_args(), 0, 0
    with TemporaryDirectory() as name:
        git, checks = Git.new(Path(name)), Path(name, "checks.py")
        checks.write_text(CHECKS)
        git("add", checks.name)
        git("-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "--message=Spin")
        checks.write_text(CHECKS.replace("WORK = 0.0", f"WORK = {arguments.slowdown}"))
        for _ in range(arguments.runs):
            slowed, *others = comparisons(Path(name), arguments.gpu)
            found += slowed["verdict"] == "slower"
            alarms += sum(x["verdict"] == "slower" for x in others)
            figure = slowed.get("device_time", slowed["whole_time"])
            words = f"{figure['ratio']:.3f} times as long, in {figure['pairs']} pairs"
            print(f"{slowed['device']}: {slowed['verdict']}, {words}; {alarms} alarms", flush=True)
    print(f"found {found} of {arguments.runs} slowdowns")
    print(f"{alarms} false alarms in {UNCHANGED_SIZES * arguments.runs} comparisons")


if __name__ == "__main__":
    main()
