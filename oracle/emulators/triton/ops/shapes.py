"""Ops that make, move and count a block's elements."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir import Op
from ..memory import Batch
from ..values import moved, whole
from .kinds import Builder, Function

# These copy nothing.
FREE = {"tt.broadcast", "tt.expand_dims", "tt.splat", "tt.trans", "tt.bitcast", "arith.constant"}


def _moving(move_for: Callable[[Op], Function]) -> Builder:
    def build(op: Op) -> Function:
        move = move_for(op)
        return (lambda *xs: moved(move, *xs)) if op.type.is_pointer else move

    return build


def _splat(op: Op) -> Function:
    index = (slice(None), *[None] * len(op.type.shape))
    return lambda x: x[index]


def _expand_dims(op: Op) -> Function:
    index = (*[slice(None)] * (op.number("axis") + 1), None)
    return lambda x: x[index]


def _reshape(op: Op) -> Function:
    old, new = op.operands[0].type.shape, op.type.shape
    return lambda x: (
        whole(x, old).reshape(-1, *new) if x.size > len(x) else x.reshape(-1, *[1] * len(new))
    )


def _transpose(op: Op) -> Function:
    order = 0, *(axis + 1 for axis in op.numbers("order"))
    return lambda x: x.transpose(order)


def _cat(op: Op) -> Function:
    shape = op.operands[0].type.shape
    return lambda *xs: np.concatenate(np.broadcast_arrays(*[whole(x, shape) for x in xs]), 1)


def _split(batch: Batch, pairs: Any) -> list[Any]:
    return [moved(lambda x: x[..., 0], pairs), moved(lambda x: x[..., -1], pairs)]


def _gather(op: Op) -> Function:
    """An index out of range gives some value on a GPU, which a right kernel then discards."""
    axis = op.number("axis") + 1

    def gather(source: Any, indices: np.ndarray) -> Any:
        indices = indices.astype(np.intp)
        return moved(lambda x: np.take_along_axis(x, indices % x.shape[axis], axis), source)

    return gather


def _histogram(op: Op) -> Function:
    (bins,), shape = op.type.shape, op.operands[0].type.shape

    def count(x: np.ndarray, mask: Any = True) -> np.ndarray:
        x, counted = np.broadcast_arrays(whole(x, shape), (x >= 0) & (x < bins) & mask)
        places = x.astype(np.intp) + bins * np.arange(len(x))[:, None]
        return np.bincount(places[counted], None, bins * len(x)).astype(np.int32).reshape(-1, bins)

    return count


def _range(op: Op) -> Function:
    return lambda: np.arange(op.number("start"), op.number("end"), dtype=np.int32)[None]


PURE: dict[str, Builder] = {
    "tt.broadcast": lambda op: lambda x: x,
    "tt.cat": _moving(_cat),
    "tt.expand_dims": _moving(_expand_dims),
    "tt.gather": _gather,
    "tt.histogram": _histogram,
    "tt.join": _moving(lambda op: lambda *xs: np.stack(np.broadcast_arrays(*xs), -1)),
    "tt.make_range": _range,
    "tt.reshape": _moving(_reshape),
    "tt.splat": _moving(_splat),
    "tt.trans": _moving(_transpose),
    "tt.unsplat": _moving(lambda op: lambda x: x.reshape(-1)),
}
EFFECTS: dict[str, Builder] = {"tt.split": lambda op: _split}  # since it has two results
