"""The cases on which a subject's accuracy is measured.

Users' files hold the errors that were measured on these, so a change of their sizes or families
would fail kernels that have not changed.
"""

import random
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from oracle.model.case import Recipe

from . import Domain, Scalars, values
from .space import RecipeSpace

# Ordinary values; those that make a softmax confident, or saturate; and terms of one sign.
FAMILIES = "normal", "fourfold", "positive"
EVERY_FAMILY = tuple(dict.fromkeys([*FAMILIES, *values.FAMILIES]))
MOST_ELEMENTS = 2**15  # in the inputs, unless the smallest case has more
_LONG, _SHORT = (1021, 509, 251, 127, 61, 31, 19, 13, 9, 7, 5, 4, 3, 2), 4  # in a dimension's steps


def accuracy_recipes(
    domain: Domain, draw: int = 0, families: Sequence[str] = FAMILIES
) -> Iterator[tuple[str, Recipe]]:
    """Each family with each dtype, at a few shapes. Another `draw` changes only the values."""
    space, dtypes = RecipeSpace(domain), domain.subject.dtypes
    turns = range(max(map(len, dtypes.values()), default=1))
    shapes = [*enumerate(_shapes(space))]
    for family, turn, (number, (dims, scalars)) in product(families, turns, shapes):
        chosen = {name: family for name, own in space.families.items() if "large" in own}
        if chosen or family == families[0]:
            seed = 1000 * draw + number
            yield family, Recipe(dims, scalars, _in_turn(dtypes, turn), {}, chosen, seed)


def _shapes(space: RecipeSpace) -> list[tuple[dict[str, int], dict[str, Any]]]:
    """All dimensions long together, and then each alone. Between them they take every scalar."""
    op, found = space.domain.op, []
    long_ones = [[*op.dims], *([name] for name in op.dims)]
    for turn in range(max(map(len, [long_ones, *op.choices.values()]))):
        shape = _longest(space, long_ones[turn % len(long_ones)], _in_turn(op.choices, turn))
        if shape and shape not in found:
            found.append(shape)
    return found


def _longest(
    space: RecipeSpace, names: Sequence[str], scalars: Scalars
) -> tuple[dict[str, int], dict[str, Any]] | None:
    domain, shape = space.domain, None
    for long in _LONG:
        steps = {name: long if name in names else min(long, _SHORT) for name in domain.op.dims}

        def wanted(scalars: Scalars, steps: Mapping[str, int] = steps) -> dict[str, int]:
            return {name: space.size(name, scalars, own) for name, own in steps.items()}

        shape = space.near(random.Random(0), scalars, wanted) or shape
        if shape and domain.elements(*shape) <= MOST_ELEMENTS:
            break
    return shape


def _in_turn(choices: Mapping[str, Sequence[Any]], turn: int) -> dict[str, Any]:
    return {name: own[turn % len(own)] for name, own in choices.items()}
