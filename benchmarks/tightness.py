"""Whether the gate catches a right output that is scaled a little. It must, for every one.

    python -m benchmarks.tightness [OP...]

Each op's first subject runs the gate, narrowed to one dtype. Each of its outputs and gradients is
then scaled alone, rounded to its dtype, and judged again.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from oracle.cases.sweep import gate_recipes
from oracle.declare.targets import Check
from oracle.declare.tolerance_file import policy_for
from oracle.envelope.compare import first_miss
from oracle.gate.attempt import Attempt
from oracle.gate.runner import Runner
from oracle.gate.sweeper import Sweeper
from oracle.model.case import Sample
from oracle.worker.client import Worker
from oracle.worker.messages import LoadRequest

from .loading import checks_by_op

FACTORS = {"float32": 1.001, "bfloat16": 1.03}
# A query's gradient is what is left when its probabilities' gradients have nearly cancelled.
LOOSER = {("attention", "bfloat16", "grad:q"): 1.15, ("attention", "bfloat16", "grad:k"): 1.15}


def catches(check: Check, dtype: str, worker: Worker, quick: bool = False) -> dict[str, float]:
    """For each output, the share of the gate's cases that catch it. `quick` ends once all are."""
    caught, cases = Counter[str](), 0
    for attempt in _attempts(check, dtype, worker):
        cases += 1
        for name, sample in attempt.result.items():
            factor = LOOSER.get((check.op.name, dtype, name), FACTORS[dtype])
            with np.errstate(all="ignore"):
                scaled = (sample.values.astype(np.float64) * factor).astype(sample.values.dtype)
            caught[name] += first_miss(attempt.expected, {name: Sample(scaled)}) is not None
        if quick and all(caught.values()):
            break
    return {name: count / cases for name, count in caught.items()}


def _attempts(check: Check, dtype: str, worker: Worker) -> Iterator[Attempt]:
    dtypes = {n: (dtype,) if dtype in own else own for n, own in check.subject.dtypes.items()}
    check = replace(check, subject=replace(check.subject, dtypes=dtypes))
    worker.open(LoadRequest(check.source, check.op.name, check.subject.name))
    runner = Runner.of(check, policy_for(check.op, None), worker, 120)
    recipes = gate_recipes(runner.domain, 0)
    for _, attempt in Sweeper(runner, recipes, 0).sweep(recipes):
        if isinstance(attempt, Attempt) and attempt.problem is None:
            yield attempt


def main() -> None:
    worker, missed = Worker("torch", "cpu"), False
    print("| op |", " | ".join(f"{dtype} x {factor}" for dtype, factor in FACTORS.items()), "|")
    print("|---|---|---|")
    for op, checks in checks_by_op().items():
        if op in sys.argv[1:] or not sys.argv[1:]:
            found = [catches(checks[0], dtype, worker) for dtype in FACTORS]
            cells = (", ".join(f"{n} {share:.0%}" for n, share in own.items()) for own in found)
            print(f"| {op} | {' | '.join(cells)} |", flush=True)
            missed |= not all(own and all(own.values()) for own in found)
    worker.stop()
    sys.exit(missed)


if __name__ == "__main__":
    main()
