"""Experiments that run the kernel at other sizes: tiles' edges, and offsets past 2^31."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping

import numpy as np

from oracle.declare.inputs import Array
from oracle.declare.subject import Subject
from oracle.gate.attempt import Attempt
from oracle.model.memory import SAFE_SPANS, brought_within
from oracle.model.names import is_cotangent

from .experiments import Experiments, Hint

NEIGHBOURS = 9
ROUND_SIZES = (2048, 256, 32)  # any tile divides the first, if the domain and the budget allow it
TAIL = 3  # steps of the dimension


def last_tile(experiments: Experiments) -> Iterator[Hint]:
    """Give a hint if, at two sizes just past whole tiles, only what lies past them is wrong."""
    for name in experiments.dims:
        for whole in ROUND_SIZES:
            if (longer := _past(experiments, name, whole)) is None:
                continue
            shorter = _past(experiments, name, whole // 2)
            if shorter and longer.failed and _is_confined(name, longer, whole, shorter):
                size = longer.case.dims[name]
                yield Hint(
                    f"only the last tile: at {name} = {size}, all is right before {whole}: look at "
                    "how the grid is rounded, and at the last tile's mask",
                    "last_tile",
                )
                return
            break


def _past(experiments: Experiments, name: str, whole: int) -> Attempt | None:
    """Run the case with one dimension a few sizes past `whole`, if the domain has such a size."""
    assert experiments.recipe is not None
    sizes = experiments.runner.domain.sizes(name, experiments.recipe.scalars)
    place = bisect_left(sizes, whole)
    tail = sizes[place + 1 : place + TAIL + 1]
    is_near = bool(tail) and sizes[place] == whole and tail[-1] < 1.25 * whole
    return experiments.run({name: tail[-1]}) if is_near else None


def _is_confined(name: str, longer: Attempt, whole: int, shorter: Attempt) -> bool:
    """Whether both are right up to their last whole tile: `whole`, and half of it."""
    output, wrong = longer.failure.output, longer.failure.where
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


def some_sizes(experiments: Experiments) -> Iterator[Hint]:
    for name in experiments.dims:
        if text := _by_size(experiments, name):
            yield Hint(text, "some_sizes")


def _by_size(experiments: Experiments, name: str) -> str | None:
    assert experiments.recipe is not None
    size = experiments.dims[name]
    sizes = experiments.runner.domain.sizes(name, experiments.recipe.scalars, size)
    place = bisect_left(sizes, size)
    near = sizes[:NEIGHBOURS] if place < NEIGHBOURS else sizes[place - 2 : place + 3]
    verdicts = {n: experiments.fails({name: n}) for n in near if n or not size}
    if False not in verdicts.values():  # it may be right on whole tiles alone
        tiled = (
            {n: experiments.fails({name: n}) for n in (whole, whole + 1)} for whole in ROUND_SIZES
        )
        verdicts |= next((pair for pair in tiled if None not in pair.values()), {})
    fails, passes = ([n for n in verdicts if verdicts[n] is own] for own in (True, False))
    # A size of 1 hides many a fault, and some values hide one at any size.
    seeds = range(experiments.recipe.seed + 1, experiments.recipe.seed + 3)
    if not fails or max(passes, default=0) <= (0 not in fails):
        return None
    firm = [(max(passes), False), (size, True), (max(fails), True)]
    if any(experiments.fails({name: n}, seed=seed) is not own for n, own in firm for seed in seeds):
        return None
    if any(other and other.failed for other in experiments.on_other_values({name: max(passes)})):
        return None
    failing, passing = (", ".join(map(str, own)) for own in (fails, passes))
    text = f"fails at {name} = {failing}; passes at {passing}"
    only_powers = all(n.bit_count() <= 1 for n in passes) and all(n.bit_count() > 1 for n in fails)
    if only_powers and len(fails) > 1:
        return f"{text}: look at how padding lanes are masked"
    return text


def rows_far_apart(experiments: Experiments) -> Iterator[Hint]:
    """Give a hint if a case with rows past element 2^31 passes once they lie closer."""
    layouts = experiments.shrunk.case.layouts
    if not (names := [name for name, own in layouts.items() if own == "far"]):
        return
    for span in SAFE_SPANS:
        if experiments.fails(layouts=brought_within(span, layouts)) is False:
            yield _offset_hint(experiments, names, span)
            return


def vast_array(experiments: Experiments) -> Iterator[Hint]:
    """Give a hint if a case with over 2^31 elements or bytes passes once it has fewer."""
    if not (experiments.recipe and experiments.dims):
        return
    op, scalars = experiments.runner.check.op, experiments.recipe.scalars
    longest = max(experiments.dims, key=experiments.dims.__getitem__)

    def elements(size: int) -> Mapping[str, int]:
        shapes = op.shapes({**experiments.dims, **scalars, longest: size})
        return {name: math.prod(shape) for name, shape in shapes.items()}

    sizes = experiments.runner.domain.sizes(longest, scalars, experiments.dims[longest])
    for span in SAFE_SPANS:
        names = [
            name for name, count in elements(experiments.dims[longest]).items() if count > span
        ]
        fitting = bisect_right(sizes, span, key=lambda n: max(elements(n).values(), default=0))
        if names and fitting and experiments.fails({longest: sizes[fitting - 1]}) is False:
            yield _offset_hint(
                experiments, names, span, f", here up to {longest} = {sizes[fitting - 1]}"
            )
            return


def _offset_hint(experiments: Experiments, names: list[str], span: int, here: str = "") -> Hint:
    power, subject = span.bit_length() - 1, experiments.runner.check.subject
    keywords = [_size_limit(experiments, names[0], power)]
    if any("far" in own for own in subject.layouts.values()):
        keywords.append(f"layouts={_without_far(subject)}")
    return Hint(
        f"only where an offset passes 2^31: look for one held in int32\n"
        f"the largest safe size of {', '.join(names)} is 2^{power} elements from first to last"
        f"{here}\nif it never meets more, declare in subject(...): {', '.join(keywords)}",
        "past_2_31",
    )


def _without_far(subject: Subject) -> list[str] | dict[str, list[str]]:
    used = {n: own for n, own in subject.layouts.items() if subject.grad or not is_cotangent(n)}
    kept = {n: [x for x in own if x != "far"] or ["contiguous"] for n, own in used.items()}
    first = next(iter(kept.values()))
    return first if all(own == first for own in kept.values()) else kept


def _size_limit(experiments: Experiments, name: str, power: int) -> str:
    spec = experiments.runner.check.op.arrays.get(name)
    if not (isinstance(spec, Array) and spec.shape.names):
        return "supports=lambda ..."
    factors = (x.text if x.text.isidentifier() else f"({x.text})" for x in spec.shape.axes)
    parameters = ", ".join(dict.fromkeys(spec.shape.names))
    return f"supports=lambda {parameters}: {' * '.join(factors)} <= 2**{power}"
