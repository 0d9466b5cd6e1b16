"""From a subject's errors on several draws of values to the limits that it is held to."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from oracle.cases.accuracy import accuracy_recipes
from oracle.cases.repeat import make_case
from oracle.diagnose.findings import Findings
from oracle.envelope.expected import leading_dtype
from oracle.errors import OracleError, TooLarge
from oracle.gate.measuring import measure
from oracle.gate.runner import Runner
from oracle.gate.subject_run import Progress
from oracle.model.error_size import ONE_ROUNDING, ErrorSize, Limits, Measured
from oracle.model.problem import Problem

DRAWS = 5  # of each case's values. The gate runs the first.
MARGIN = 1.5
FEW_ELEMENTS = 2.0  # over the root of their number, it adds to the margin


def limits_of(runner: Runner, findings: Findings, progress: Progress) -> Limits:
    """The limits for a subject. If a case fails, it goes to `findings`, and there are none."""
    runner, ready = runner.load()
    if isinstance(ready, Problem):
        raise OracleError(f"a worker cannot load the subject again: {ready.message}")
    draws = [[*accuracy_recipes(runner.domain, draw)] for draw in range(DRAWS)]
    limits, done = dict[Measured, ErrorSize](), 0
    for alike in zip(*draws, strict=True):
        errors, elements = defaultdict[Measured, list[ErrorSize]](list), {}
        for family, recipe in alike:
            progress(runner.check, done := done + 1, DRAWS * len(draws[0]))
            try:
                case = make_case(runner.domain, recipe)
            except TooLarge:
                continue
            found = measure(runner, case)
            if found.attempt.failed:
                findings.add(runner, recipe, found.attempt, done)
                return {}
            for output, error in found.errors.items():
                place = Measured(ready.kind, leading_dtype(case.arrays), output, family)
                errors[place].append(error)
                elements[place] = int(found.attempt.expected.judged_mask(output).sum())
        for place, own in errors.items():
            limit = [_limit(figures, elements[place]) for figures in zip(*own, strict=True)]
            limits[place] = ErrorSize(*map(max, limit, limits.get(place, limit)))
    return limits


def _limit(figures: Sequence[float], elements: int) -> float:
    """The worst figure, with a margin that grows as they differ and as the elements are few."""
    worst = max(figures)
    spread = max(worst, ONE_ROUNDING) / max(median(figures), ONE_ROUNDING)
    limit = max(worst * spread * (MARGIN + FEW_ELEMENTS / math.sqrt(elements)), ONE_ROUNDING)
    unit = 10.0 ** (math.floor(math.log10(limit)) - 1)
    return float(f"{math.ceil(limit / unit) * unit:.2g}")
