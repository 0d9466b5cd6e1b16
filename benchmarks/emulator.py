"""How quickly right Triton kernels run with no GPU, beside another commit's emulator.

    python -m benchmarks.emulator REVISION [--op NAME]

Each figure is the least time of a few calls, forward and backward, with every check on. The two
commits run one after the other for each op, each in a process of its own.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
SIZES = {"small": 2**6, "large": 2**20}  # elements in the inputs
CALLS, SECONDS = 7, 3  # the most, after the first two calls


def serve() -> None:
    """Answer each op's name on the standard input with its subjects' times."""
    import oracle

    oracle.interpret_triton()
    from benchmarks.loading import checks_by_op
    from oracle.worker.frameworks import start

    framework, ops = start("torch", None), checks_by_op()
    print(json.dumps([*ops]), flush=True)
    for op in map(str.strip, sys.stdin):
        checks = [x for x in ops[op] if x.subject.name.startswith(("triton", "liger"))]
        times = {x.subject.name: [_time(framework, x, n) for n in SIZES.values()] for x in checks}
        print(json.dumps(times), flush=True)


def _time(framework, check, elements):
    from oracle.cases import Domain
    from oracle.cases.repeat import make_case
    from oracle.gate.requests import request_for
    from oracle.worker.frameworks import autotune
    from oracle.worker.guards.case_run import CaseRun

    domain = Domain(check.op, check.subject)
    case = make_case(domain, recipe_of_about(domain, elements))
    run = CaseRun(framework, check.op, check.subject, request_for(check, case, False, None))
    buffers, times = run.new_buffers(), []
    autotune.begin(0)
    while len(times) < 2 or (len(times) < 2 + CALLS and sum(times) < SECONDS):
        buffers.load(case.arrays, 0)
        start = time.perf_counter()
        with run.watched(0):
            buffers.call()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def recipe_of_about(domain, elements):
    """All dimensions about as long, as far as the domain lets them be."""
    from oracle.model.case import Recipe

    scalars = {name: own[0] for name, own in domain.op.choices.items()}
    allowed, found = {name: domain.sizes(name, scalars) for name in domain.op.dims}, None
    for length in (int(1.1**power) for power in range(8, 150)):
        dims = {n: min(own, key=lambda x: abs(x - length)) for n, own in allowed.items()}
        if found and domain.elements(dims, scalars) > elements:
            break
        found = dims if domain.admits(dims, scalars) else found
    return Recipe(found, scalars, {name: own[0] for name, own in domain.subject.dtypes.items()})


def _server(tree):
    environment = os.environ | {"PYTHONPATH": str(tree), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-P", "-W", "ignore", __file__, "--serve"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=tree, env=environment, text=True, **pipes)


def _ask(server, op):
    print(op, file=server.stdin, flush=True)
    return json.loads(server.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("revision")
    parser.add_argument("--op", action="append")
    options, ratios = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as other:
        archive = subprocess.check_output(["git", "archive", options.revision], cwd=ROOT)
        subprocess.run(["tar", "-xC", other], input=archive, check=True)
        with _server(ROOT) as ours, _server(other) as theirs:
            ops, _ = (json.loads(server.stdout.readline()) for server in (ours, theirs))
            print("| op | subject | small, ms | times as fast | large, ms | times as fast |")
            print("|---" * 6 + "|")
            for op in options.op or ops:
                new, old = _ask(ours, op), _ask(theirs, op)
                for name, times in new.items():
                    ratios.append([a / b for a, b in zip(old[name], times, strict=True)])
                    cells = (
                        f"{1e3 * t:.1f} | {x:.1f}" for t, x in zip(times, ratios[-1], strict=True)
                    )
                    print(f"| {op} | {name} | {' | '.join(cells)} |", flush=True)
    for size, own in zip(SIZES, zip(*ratios, strict=True), strict=True):
        mean = statistics.geometric_mean(own)
        print(f"{size}: {mean:.1f} times as fast, and at least {min(own):.1f}")


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["--serve"] else main()
