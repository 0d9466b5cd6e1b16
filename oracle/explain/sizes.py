"""Experiments that run the kernel at other sizes."""

from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

from oracle.trial import Attempt

from .lab import Hint, Lab

NEIGHBOURS = 9
ROUND_SIZES = (2048, 256, 32)  # any tile divides the first, if the domain and the budget allow it
TAIL = 3  # steps of the dimension


def last_tile(lab: Lab) -> Iterator[Hint]:
    """At two sizes that lie just past whole tiles, nothing is wrong but what lies past them."""
    for name in lab.dims:
        for whole in ROUND_SIZES:
            if (longer := _past(lab, name, whole)) is None:
                continue
            shorter = _past(lab, name, whole // 2)
            if shorter and longer.failed and _is_confined(name, longer, whole, shorter):
                size = longer.case.dims[name]
                yield Hint(
                    f"only the last tile: at {name} = {size}, all is right before {whole}: look at "
                    "how the grid is rounded, and at the last tile's mask",
                    "last_tile",
                )
                return
            break


def _past(lab: Lab, name: str, whole: int) -> Attempt | None:
    assert lab.recipe is not None
    sizes = lab.trial.domain.sizes(name, lab.recipe.scalars)
    place = bisect_left(sizes, whole)
    tail = sizes[place + 1 : place + TAIL + 1]
    is_near = bool(tail) and sizes[place] == whole and tail[-1] < 1.25 * whole
    return lab.run({name: tail[-1]}) if is_near else None


def _is_confined(name: str, longer: Attempt, whole: int, shorter: Attempt) -> bool:
    assert longer.problem is not None
    output, wrong = longer.problem.output, longer.problem.where
    if wrong is None or output not in shorter.expected.graph.outputs:
        return False
    other = shorter.expected.graph.outputs[output].shape
    axes = [axis for axis, size in enumerate(wrong.shape) if size != other[axis]]

    def starts_after(attempt: Attempt, size: int, axis: int) -> bool:
        where = attempt.problem.where if attempt.problem else None
        if where is None or where.shape[axis:] == ():
            return not attempt.failed
        return np.nonzero(where)[axis].min() >= where.shape[axis] * size // attempt.case.dims[name]

    return any(
        starts_after(longer, whole, axis) and starts_after(shorter, whole // 2, axis)
        for axis in axes
    )


def some_sizes(lab: Lab) -> Iterator[Hint]:
    for name in lab.dims:
        if text := _by_size(lab, name):
            yield Hint(text, "some_sizes")


def _by_size(lab: Lab, name: str) -> str | None:
    assert lab.recipe is not None
    size = lab.dims[name]
    sizes = lab.trial.domain.sizes(name, lab.recipe.scalars, size)
    place = bisect_left(sizes, size)
    near = sizes[:NEIGHBOURS] if place < NEIGHBOURS else sizes[place - 2 : place + 3]
    verdicts = {n: lab.fails({name: n}) for n in near if n or not size}
    if False not in verdicts.values():  # it may be right on whole tiles alone
        tiled = ({n: lab.fails({name: n}) for n in (whole, whole + 1)} for whole in ROUND_SIZES)
        verdicts |= next((pair for pair in tiled if None not in pair.values()), {})
    fails, passes = ([n for n in verdicts if verdicts[n] is own] for own in (True, False))
    # A size of 1 hides many a fault, and some values hide one at any size.
    seeds = range(lab.recipe.seed + 1, lab.recipe.seed + 3)
    if not fails or max(passes, default=0) <= (0 not in fails):
        return None
    firm = [(max(passes), False), (size, True), (max(fails), True)]
    if any(lab.fails({name: n}, seed=seed) is not own for n, own in firm for seed in seeds):
        return None
    if any(other and other.failed for other in lab.on_other_values({name: max(passes)})):
        return None
    failing, passing = (", ".join(map(str, own)) for own in (fails, passes))
    text = f"fails at {name} = {failing}; passes at {passing}"
    only_powers = all(n.bit_count() <= 1 for n in passes) and all(n.bit_count() > 1 for n in fails)
    return text + ": look at how padding lanes are masked" * (only_powers and len(fails) > 1)
