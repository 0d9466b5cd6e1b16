"""Primitives that only rearrange elements."""

from collections.abc import Callable, Sequence

import numpy as np

from oracle.graph import Node

from ..interval import NOWHERE, Interval
from ..precision import Step
from .rule import Rule, Sources, always, beside, on_intervals, whole, widen

Move = Callable[..., np.ndarray]

OF_ONE_OPERAND = ("reshape", "squeeze", "broadcast_in_dim", "transpose", "rev", "slice")


def _moves(move: Move, follows: Callable[[Node, int], Sources] = whole) -> Rule:
    def point(node: Node, *xs: np.ndarray) -> np.ndarray:
        return move(node, *(map(widen, xs) if len({x.dtype for x in xs}) > 1 else xs))

    def bounds(step: Step, *xs: Interval) -> Interval:
        node, nan = step.node, NOWHERE
        if any(x.nan.any() for x in xs):
            nan = move(node, *(np.broadcast_to(x.nan, x.low.shape) for x in xs))
        low = move(node, *(x.low for x in xs))
        points = all(x.low is x.high for x in xs)
        return Interval(low, low if points else move(node, *(x.high for x in xs)), nan)

    return Rule(point, on_intervals(bounds), always, follows)


def _reshape(node: Node, x: np.ndarray) -> np.ndarray:
    order = node.params.get("dimensions") if node.primitive == "reshape" else None
    return np.reshape(x if order is None else np.transpose(x, order), node.shape)


def _broadcast(node: Node, x: np.ndarray) -> np.ndarray:
    sizes = dict(zip(node.params["broadcast_dimensions"], x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(i, 1) for i in range(len(node.shape))]), node.shape)


def _slice(node: Node, x: np.ndarray) -> np.ndarray:
    steps = node.params["strides"] or [1] * x.ndim
    return x[tuple(map(slice, node.params["start_indices"], node.params["limit_indices"], steps))]


def padded(
    x: np.ndarray, fill: np.ndarray | float, config: Sequence[tuple[int, int, int]]
) -> np.ndarray:
    """Pad each axis by (before, after, between its elements). A negative number crops."""
    shape = [
        max(before + size + max(size - 1, 0) * between + after, 0)
        for size, (before, after, between) in zip(x.shape, config, strict=True)
    ]
    result = np.full(shape, fill, x.dtype)
    sources, targets = [], []
    for size, total, (before, _, between) in zip(x.shape, shape, config, strict=True):
        step = between + 1
        first, end = max(0, -(before // step)), min(size, -((before - total) // step))
        if first >= end:
            return result
        sources.append(slice(first, end))
        targets.append(slice(before + first * step, before + (end - 1) * step + 1, step))
    result[tuple(targets)] = x[tuple(sources)]
    return result


def _split(node: Node, x: np.ndarray) -> np.ndarray:
    cuts = np.cumsum(node.params["sizes"])[:-1]
    return np.split(x, cuts, node.params["axis"])[node.params["result"]]


def _iota(node: Node) -> np.ndarray:
    axis = node.params["dimension"]
    shape = [size if i == axis else 1 for i, size in enumerate(node.shape)]
    counted = np.arange(node.shape[axis]).astype(node.dtype)
    return np.broadcast_to(counted.reshape(shape), node.shape)


def _reshape_follows(node: Node, axis: int) -> Sources:
    """A reshape keeps elements in order, so its first axis longer than 1 follows its operand's."""
    long = [axis for axis, size in enumerate(node.operands[0].shape) if size > 1]
    return None if node.primitive == "reshape" and node.params["dimensions"] else [*long[:1]]


def _broadcast_follows(node: Node, axis: int) -> Sources:
    axes, shape = list(node.params["broadcast_dimensions"]), node.operands[0].shape
    return [axes.index(axis) if axis in axes and shape[axes.index(axis)] > 1 else None]


def _slice_follows(node: Node, axis: int) -> Sources:
    shape = node.operands[0].shape
    return [axis] if len(shape) == len(node.shape) and shape[axis] == node.shape[axis] else None


def _pad_follows(node: Node, axis: int) -> Sources:
    return None if any(node.params["padding_config"][axis]) else [axis, None]


def _stack_follows(node: Node, axis: int) -> Sources:
    return [axis] * len(node.operands) if axis < node.params["axis"] else None


RULES = {
    "reshape": _moves(_reshape, _reshape_follows),
    "squeeze": _moves(_reshape, _reshape_follows),
    "broadcast_in_dim": _moves(_broadcast, _broadcast_follows),
    "transpose": _moves(
        lambda node, x: np.transpose(x, node.params["permutation"]),
        lambda node, axis: [node.params["permutation"][axis]],
    ),
    "rev": _moves(
        lambda node, x: np.flip(x, tuple(node.params["dimensions"])), beside("dimensions")
    ),
    "slice": _moves(_slice, _slice_follows),
    "pad": _moves(
        lambda node, x, fill: padded(x, fill, node.params["padding_config"]), _pad_follows
    ),
    "tile": _moves(lambda node, x: np.tile(x, node.params["reps"]), _slice_follows),
    "concatenate": _moves(
        lambda node, *xs: np.concatenate(xs, node.params["dimension"]), beside("dimension")
    ),
    "stack": _moves(lambda node, *xs: np.stack(xs, node.params["axis"]), _stack_follows),
    "split": _moves(_split, beside("axis")),
    "unstack": _moves(
        lambda node, x: np.take(x, node.params["result"], node.params["axis"]), beside("axis")
    ),
    "iota": _moves(_iota, lambda node, axis: None if axis == node.params["dimension"] else []),
}
