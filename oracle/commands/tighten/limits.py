"""From a subject's errors on several draws of values to the limits that it is held to."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from oracle.cases.accuracy import LONG_ROWS, accuracy_recipes
from oracle.cases.repeat import make_case
from oracle.diagnose.findings import Findings
from oracle.envelope.expected import leading_dtype
from oracle.errors import OracleError, TooLarge
from oracle.gate.emulator import MOST_STEPS
from oracle.gate.measuring import measure
from oracle.gate.runner import Runner
from oracle.gate.subject_run import Progress
from oracle.model.error_size import ONE_ROUNDING, ErrorSize, Limits, Measured
from oracle.model.problem import Problem

DRAWS = 5  # of each case's values. The gate runs the first.
MARGIN = 1.5
FEW_ELEMENTS = 2.0  # over the root of their number, it adds to the margin
# Steps, for an output of 32 bits or more. It is worked out in its own precision, so a harmless
# rewrite such as x * (1 / s) for x / s shows in it.
FURTHER_ROUNDINGS = 2 * ONE_ROUNDING


def limits_of(runner: Runner, findings: Findings, progress: Progress) -> Limits:
    """The limits for a subject. If a case fails, it goes to `findings`, and there are none."""
    runner, ready = runner.load()
    if isinstance(ready, Problem):
        raise OracleError(f"a worker cannot load the subject again: {ready.message}")
    draws = [[*accuracy_recipes(runner.domain, draw)] for draw in range(DRAWS)]
    limits, done = dict[Measured, ErrorSize](), 0
    for alike in zip(*draws, strict=True):
        errors, outputs = defaultdict[Measured, list[ErrorSize]](list), {}
        for family, recipe in alike:
            progress(runner.check, done := done + 1, DRAWS * len(draws[0]))
            try:
                case = make_case(runner.domain, recipe)
            except TooLarge:
                continue
            budget = MOST_STEPS if family == LONG_ROWS else None
            found = measure(replace(runner, budget=budget), case)
            if found.attempt.failed:
                findings.add(runner, recipe, found.attempt, done)
                return {}
            for output, error in found.errors.items():
                place = Measured(ready.kind, leading_dtype(case.arrays), output, family)
                errors[place].append(error)
                expected = found.attempt.expected
                is_wide = expected.graph.outputs[output].dtype.itemsize >= 4
                outputs[place] = int(expected.judged_mask(output).sum()), is_wide
        for place, own in errors.items():
            limit = [_limit(figures, *outputs[place]) for figures in zip(*own, strict=True)]
            limits[place] = ErrorSize(*map(max, limit, limits.get(place, limit)))
    return limits


def _limit(figures: Sequence[float], elements: int, is_wide: bool) -> float:
    """The worst figure, with a margin that grows as they differ and as the elements are few."""
    worst = max(figures)
    spread = max(worst, ONE_ROUNDING) / max(median(figures), ONE_ROUNDING)
    limit = max(worst * spread * (MARGIN + FEW_ELEMENTS / math.sqrt(elements)), ONE_ROUNDING)
    limit = max(limit, worst + is_wide * FURTHER_ROUNDINGS)
    unit = 10.0 ** (math.floor(math.log10(limit)) - 1)
    return float(f"{math.ceil(limit / unit) * unit:.2g}")
