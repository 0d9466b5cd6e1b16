"""Experiments that show an offset held in int32, and the largest arrays that are safe from it."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping

from oracle.declare.inputs import Array
from oracle.declare.results import is_cotangent
from oracle.declare.subject import Subject
from oracle.generate.layouts import SAFE_SPANS, brought_within

from .lab import Hint, Lab


def rows_far_apart(lab: Lab) -> Iterator[Hint]:
    """A small case, whose rows lie so far apart that the last starts past element 2^31."""
    layouts = lab.shrunk.case.layouts
    if not (names := [name for name, own in layouts.items() if own == "far"]):
        return
    for span in SAFE_SPANS:
        if lab.fails(layouts=brought_within(span, layouts)) is False:
            yield _hint(lab, names, span)
            return


def vast_array(lab: Lab) -> Iterator[Hint]:
    """A case with an array of more than 2^31 elements or bytes."""
    if not (lab.recipe and lab.dims):
        return
    op, scalars = lab.trial.check.op, lab.recipe.scalars
    longest = max(lab.dims, key=lab.dims.__getitem__)

    def elements(size: int) -> Mapping[str, int]:
        shapes = op.shapes({**lab.dims, **scalars, longest: size})
        return {name: math.prod(shape) for name, shape in shapes.items()}

    sizes = lab.trial.domain.sizes(longest, scalars, lab.dims[longest])
    for span in SAFE_SPANS:
        names = [name for name, count in elements(lab.dims[longest]).items() if count > span]
        fitting = bisect_right(sizes, span, key=lambda n: max(elements(n).values(), default=0))
        if names and fitting and lab.fails({longest: sizes[fitting - 1]}) is False:
            yield _hint(lab, names, span, f", here up to {longest} = {sizes[fitting - 1]}")
            return


def _hint(lab: Lab, names: list[str], span: int, here: str = "") -> Hint:
    power, subject = span.bit_length() - 1, lab.trial.check.subject
    keywords = [_size_limit(lab, names[0], power)]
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


def _size_limit(lab: Lab, name: str, power: int) -> str:
    spec = lab.trial.check.op.arrays.get(name)
    if not (isinstance(spec, Array) and spec.shape.names):
        return "supports=lambda ..."
    factors = (x.text if x.text.isidentifier() else f"({x.text})" for x in spec.shape.axes)
    parameters = ", ".join(dict.fromkeys(spec.shape.names))
    return f"supports=lambda {parameters}: {' * '.join(factors)} <= 2**{power}"
