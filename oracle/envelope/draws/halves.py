"""Bytes that pack two 4-bit fields, each with a draw of its own. A last axis holds the two."""

from collections.abc import Mapping
from functools import cache

import numpy as np

from oracle.graph import Node
from oracle.model.dtypes import bit_width

from ..choices import Members, members_of
from ..interval import Interval, Value
from ..packing import number_in
from ..rules import RULES, moves

NONE = -1  # for an element that depends on no draw
_CASTS = "convert_element_type", "bitcast_convert_type"
_RAISED_BY = {"shift_left": 4, "mul": 16}


def places_in_halves(
    node: Node, places: list[np.ndarray], halves: Mapping[Node, np.ndarray]
) -> np.ndarray | None:
    """The draws in the halves of a node's integers, given its operands'. None if it has none."""
    if node.float_bits or bit_width(node.dtype) < 8:
        return None
    first, known = node.operands[0], [halves.get(x) for x in node.operands]
    if node.primitive == "bitcast_convert_type" and first.shape == (*node.shape, 2):
        return places[0] if bit_width(first.dtype) == 4 else None
    if node.primitive in _RAISED_BY:
        if all(number_in(x) != _RAISED_BY[node.primitive] for x in node.operands):
            return None
        field = next((own for own in places if (own != NONE).any()), places[0])
        return _both(np.array(NONE), np.broadcast_to(field, node.shape))
    if all(own is None for own in known):
        return None
    # An integer that nothing has raised is a low field.
    own = [_both(x, np.array(NONE)) if y is None else y for x, y in zip(places, known, strict=True)]
    if node.primitive in moves.RULES:
        move = RULES[node.primitive].point
        return _both(*(move(node, *(x[..., half] for x in own)) for half in (0, 1)))
    if node.primitive in _CASTS and first.shape == node.shape:
        return own[0]
    is_joined = node.primitive in ("or", "xor", "add", "and")
    return np.maximum(*own) if is_joined and ((own[0] == NONE) | (own[1] == NONE)).all() else None


def halves_of(bytes_: np.ndarray) -> np.ndarray:
    whole = bytes_.astype(np.int64)
    return _both(whole & 15, whole >> 4 & 15)


def allowed_halves(allowed: Value) -> Value:
    """What each half may be, in bytes that may be this."""
    if isinstance(allowed, np.ndarray):
        return halves_of(allowed)

    @cache
    def ends(members: Members) -> np.ndarray:
        own = halves_of(np.array([*(members or (0, 255))]))
        return np.array([own.min(0), own.max(0)])

    low, high = (halves_of(end).astype(float) for end in (allowed.low, allowed.high))
    if (is_open := allowed.low < allowed.high).any():
        found = np.array([*map(ends, members_of(allowed)[is_open])])
        low[is_open], high[is_open] = found[:, 0], found[:, 1]
    return Interval(low, high)


def _both(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.stack(np.broadcast_arrays(low, high), -1)
