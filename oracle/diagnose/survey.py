"""For a report to look at: where a failure lies in its output, and at which sizes it shows."""

from bisect import bisect_left
from itertools import product

import numpy as np

from oracle.gate.attempt import Attempt
from oracle.model.problem import Kind
from oracle.model.result import Survey, WrongMap

from .experiments import Experiments

CELLS = 32, 96  # the most rows and columns of a map
SIZES = 16, 6  # along a survey's first dimension, and its second


def wrong_map(attempt: Attempt) -> WrongMap | None:
    """Map an output's wrong elements, with its last axis across and the others down."""
    problem = attempt.problem
    if problem is None or problem.where is None or not problem.where.size or attempt.case.repeat:
        return None
    counts = problem.where.reshape(-1, problem.where.shape[-1] if problem.where.ndim else 1)
    steps = [-(-size // most) for size, most in zip(counts.shape, CELLS, strict=True)]
    totals = np.ones(counts.shape, int)
    for axis, step in enumerate(steps):
        starts = np.arange(0, counts.shape[axis], step)
        counts, totals = (np.add.reduceat(x, starts, axis, int) for x in (counts, totals))
    shares = np.ceil(100 * counts / totals).astype(int).tolist()
    return WrongMap(
        problem.output or "", list(problem.where.shape), steps, shares, attempt.case.dims
    )


def maps(experiments: Experiments, found: Attempt) -> list[WrongMap]:
    """Map the shrunk case's wrong elements, and a larger case's, which may show a pattern."""
    if (first := wrong_map(experiments.shrunk)) is None:
        return []
    with experiments.in_time():
        experiments.run_larger()
    others = (
        wrong_map(x) for x in (found, *experiments.attempts) if x.failed_as(experiments.shrunk)
    )

    def merit(own: WrongMap) -> tuple[bool, int]:
        return not np.all(own.percent), int(np.prod(own.shape))

    best = max(filter(None, others), key=merit, default=first)
    return [first] if best.shape == first.shape else [first, best]


def survey(experiments: Experiments) -> Survey | None:
    """Try a grid of sizes of the two longest dimensions, with the others as in the shrunk case."""
    problem = experiments.shrunk.problem
    if (
        not (experiments.recipe and experiments.dims and problem)
        or problem.is_fatal
        or problem.kind == Kind.HANG
    ):
        return None
    names = sorted(experiments.dims, key=lambda name: experiments.dims[name])[::-1][:2]
    sizes = [_around(experiments, name, count) for name, count in zip(names, SIZES, strict=False)]
    grid = [dict(zip(names[::-1], own, strict=True)) for own in product(*sizes[::-1])]
    fails: list[bool | None] = [None] * len(grid)
    with experiments.in_time():
        for place, dims in enumerate(grid):
            fails[place] = experiments.fails(dims)
    rows = np.array(fails, object).reshape(-1, len(sizes[0])).tolist()
    return Survey(dict(zip(names, sizes, strict=True)), rows)


def _around(experiments: Experiments, name: str, count: int) -> list[int]:
    """The shrunk size with its neighbours, the least sizes, and those at and past powers of two."""
    assert experiments.recipe is not None
    sizes = experiments.runner.domain.sizes(
        name, experiments.recipe.scalars, experiments.dims[name]
    )
    own = bisect_left(sizes, experiments.dims[name])
    powers = [bisect_left(sizes, 2**n) + more for n in (3, 4, 5, 6, 8, 10) for more in (0, 1)]
    places = dict.fromkeys([own, own - 1, own + 1, *range(5), *powers])
    return sorted([sizes[place] for place in places if 0 <= place < len(sizes)][:count])
