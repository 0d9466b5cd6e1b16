"""The cases on which a subject's accuracy is measured.

Users' files hold the errors that were measured on these, so a change of their sizes or families
would fail kernels that have not changed.
"""

import random
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from oracle.declare.inputs import Shaped
from oracle.model.case import Recipe

from . import Domain, Scalars, values
from .space import RecipeSpace

# Kernels often have a path of their own for long rows, and sums lose most on terms of one sign.
LONG_ROWS = "long"
# Ordinary values; those that make a softmax confident, or saturate; and terms of one sign.
FAMILIES = "normal", "fourfold", "positive", LONG_ROWS
EVERY_FAMILY = tuple(dict.fromkeys([*FAMILIES, *values.FAMILIES]))

# Lengths are in a dimension's steps. Each set has its most elements in the inputs.
_USUAL = (1021, 509, 251, 127, 61, 31, 19, 13, 9, 7, 5, 4, 3, 2), 2**15
_OF_LONG_ROWS = (40009, 20011, 10007, 5003, 2503), 2**18
_SHORT = 4

_Shape = tuple[dict[str, int], dict[str, Any]]  # dimensions and scalars


def accuracy_recipes(
    domain: Domain, draw: int = 0, families: Sequence[str] = FAMILIES
) -> Iterator[tuple[str, Recipe]]:
    """Each family with each dtype, at a few shapes. Another `draw` changes only the values."""
    space, dtypes = RecipeSpace(domain), domain.subject.dtypes
    turns = range(max(map(len, dtypes.values()), default=1))
    usual, floats = _shapes(space), [name for name, own in space.families.items() if "large" in own]
    long = [shape for shape in _with_long_rows(space) if shape not in usual]
    for family in families if floats else [x for x in families if x in (families[0], LONG_ROWS)]:
        shapes = long if family == LONG_ROWS else usual
        chosen = dict.fromkeys(floats, "positive" if family == LONG_ROWS else family)
        for turn, (number, (dims, scalars)) in product(turns, enumerate(shapes)):
            seed = 1000 * draw + number
            yield family, Recipe(dims, scalars, _in_turn(dtypes, turn), {}, chosen, seed)


def _shapes(space: RecipeSpace) -> list[_Shape]:
    """All dimensions long together, and then each alone. Between them they take every scalar."""
    op, found = space.domain.op, []
    long_ones = [[*op.dims], *([name] for name in op.dims)]
    for turn in range(max(map(len, [long_ones, *op.choices.values()]))):
        names = long_ones[turn % len(long_ones)]
        shape = _longest(space, names, _in_turn(op.choices, turn), *_USUAL)
        if shape and shape not in found:
            found.append(shape)
    return found


def _with_long_rows(space: RecipeSpace) -> list[_Shape]:
    """The shape that is long in the last axis of the input with the most axes, if it can be."""
    op, (lengths, most) = space.domain.op, _OF_LONG_ROWS
    axes = max(
        (x.shape.axes for x in op.arrays.values() if isinstance(x, Shaped)), key=len, default=()
    )
    names = [name for axis in axes[-1:] for name in axis.names if name in op.dims][-1:]
    shape = _longest(space, names, _in_turn(op.choices, 0), lengths, most) if names else None
    is_long = shape and shape[0][names[0]] > max(_USUAL[0])
    return [shape] if shape and is_long and space.domain.elements(*shape) <= most else []


def _longest(
    space: RecipeSpace, names: Sequence[str], scalars: Scalars, lengths: Sequence[int], most: int
) -> _Shape | None:
    """The first shape with at most so many elements, or else the last."""
    domain, shape = space.domain, None
    for long in lengths:
        steps = {name: long if name in names else min(long, _SHORT) for name in domain.op.dims}

        def wanted(scalars: Scalars, steps: Mapping[str, int] = steps) -> dict[str, int]:
            return {name: space.size(name, scalars, own) for name, own in steps.items()}

        shape = space.near(random.Random(0), scalars, wanted) or shape
        if shape and domain.elements(*shape) <= most:
            break
    return shape


def _in_turn(choices: Mapping[str, Sequence[Any]], turn: int) -> dict[str, Any]:
    return {name: own[turn % len(own)] for name, own in choices.items()}
