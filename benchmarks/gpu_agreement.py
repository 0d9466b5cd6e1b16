"""Whether other people's Triton kernels give the same results in the emulator as on a GPU.

    python -m benchmarks.gpu_agreement [TARGET...] [--op NAME] [--jobs N]

Each case runs on both, and both are judged. Where the envelope allows one value alone, the
arithmetic is exact, and the bits must be equal too.
"""

import argparse
import multiprocessing
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.emulator import recipe_of_about
from benchmarks.loading import checks_by_op
from oracle.cases.repeat import make_case
from oracle.declare.tolerance_file import policy_for
from oracle.envelope.interval import Interval
from oracle.gate.runner import Runner
from oracle.model.dtypes import as_bits
from oracle.model.problem import Problem
from oracle.worker.client import EMULATED, Worker

KERNELS = Path(__file__).with_name("field_kernels")
ELEMENTS = 2**9, 2**17  # in a case's inputs
FAMILIES = "normal", "integers", "ties"
SECONDS = 120  # for a case


def compare(target, op, index):
    """Return the subject's name, its kernels' names, its counts, and what went wrong."""
    check = checks_by_op(target)[op][index]
    workers = [Worker("torch", device) for device in (None, EMULATED)]
    runners = [Runner.of(check, policy_for(check.op, None), own, SECONDS) for own in workers]
    kernels, counts, problems = set(), Counter(), []
    try:
        answers = [runner.load()[1] for runner in runners]
        problems += [answer.message for answer in answers if isinstance(answer, Problem)]
        if not (problems or answers[0].accelerated):
            problems.append("there is no GPU")
        for case in () if problems else _cases(runners[0].domain):
            expected = runners[0].expect(case)
            on_gpu, emulated = (own.attempt(case, False, expected=expected) for own in runners)
            seen = {"on the GPU": on_gpu.problem, "emulated": emulated.problem}
            if on_gpu.failed and emulated.failed and len({x.symptom for x in seen.values()}) == 1:
                counts["fail on both"] += 1
            else:
                problems += [f"{where}, {case.dims}: {x.message}" for where, x in seen.items() if x]
            if not (on_gpu.problem or emulated.problem):
                kernels |= {name.partition(" ")[0] for name in emulated.tiles}
                counts += _counted(on_gpu, emulated)
    finally:
        for worker in workers:
            worker.stop()
    return f"{op} / {check.subject.name}", kernels, counts, problems


def _cases(domain):
    """Small and larger, in each dtype, with each family of values and each scalar in turn."""
    choices = domain.subject.dtypes
    turns = range(max(map(len, choices.values())))
    for seed, (elements, turn, family) in enumerate(product(ELEMENTS, turns, FAMILIES)):
        recipe = recipe_of_about(domain, elements)
        scalars = {name: own[seed % len(own)] for name, own in domain.op.choices.items()}
        dtypes = {name: own[turn % len(own)] for name, own in choices.items()}
        values = dict.fromkeys(domain.op.filled, family)
        yield make_case(
            domain, replace(recipe, scalars=scalars, dtypes=dtypes, values=values, seed=seed)
        )


def _counted(on_gpu, emulated):
    counts = Counter(cases=1)
    for name, sample in on_gpu.result.items():
        is_equal = as_bits(sample.period) == as_bits(emulated.result[name].period)
        bounds = Interval.of(on_gpu.expected.allowed[name])
        is_exact = np.broadcast_to(bounds.low == bounds.high, is_equal.shape)
        counts.update(elements=is_equal.size, equal=int(is_equal.sum()), exact=int(is_exact.sum()))
        counts["exact and unequal"] += int((is_exact & ~is_equal).sum())
    return counts


def _row(name, kernels, counts):
    equal = counts["equal"] / max(counts["elements"], 1)
    cells = [name, len(kernels), counts["cases"], counts["fail on both"], f"{equal:.1%}"]
    return f"| {' | '.join(map(str, [*cells, counts['exact'], counts['exact and unequal']]))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("targets", nargs="*", default=[KERNELS])
    parser.add_argument("--op", action="append")
    parser.add_argument("--jobs", type=int, default=4)
    options = parser.parse_args()
    subjects = [
        (target, op, index)
        for target in options.targets
        for op, checks in checks_by_op(target).items()
        for index, check in enumerate(checks)
        if "triton" in check.subject.requires and op in (options.op or [op])
    ]
    print("| subject | kernels | pass | fail alike | equal bits | exact elements | unequal |")
    print("|---" * 7 + "|")
    agreed, total, is_off = set(), Counter(), False
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for name, kernels, counts, problems in pool.map(compare, *zip(*subjects, strict=True)):
            print(_row(name, kernels, counts), *problems, sep="\n", flush=True)
            if problems or counts["exact and unequal"] or not counts["cases"]:
                is_off = True
            else:
                agreed, total = agreed | kernels, total + counts
    print(_row("all that agree", agreed, total), *sorted(agreed))
    sys.exit(is_off or not agreed)


if __name__ == "__main__":
    main()
