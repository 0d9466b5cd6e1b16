"""Primitives that only rearrange elements."""

from collections.abc import Callable

import numpy as np

from ..graph import Node
from ..interval import NO_NAN, Interval
from ..precision import Step
from .rule import Rule, always, on_intervals, widen

Move = Callable[..., np.ndarray]


def _moves(move: Move) -> Rule:
    def point(node: Node, *xs: np.ndarray) -> np.ndarray:
        return move(node, *(map(widen, xs) if len({x.dtype for x in xs}) > 1 else xs))

    def bounds(step: Step, *xs: Interval) -> Interval:
        node, nan = step.node, NO_NAN
        if any(x.nan.any() for x in xs):
            nan = move(node, *(np.broadcast_to(x.nan, x.low.shape) for x in xs))
        low = move(node, *(x.low for x in xs))
        points = all(x.low is x.high for x in xs)
        return Interval(low, low if points else move(node, *(x.high for x in xs)), nan)

    return Rule(point, on_intervals(bounds), always)


def _reshape(node: Node, x: np.ndarray) -> np.ndarray:
    order = node.params.get("dimensions") if node.primitive == "reshape" else None
    return np.reshape(x if order is None else np.transpose(x, order), node.shape)


def _broadcast(node: Node, x: np.ndarray) -> np.ndarray:
    sizes = dict(zip(node.params["broadcast_dimensions"], x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(i, 1) for i in range(len(node.shape))]), node.shape)


def _slice(node: Node, x: np.ndarray) -> np.ndarray:
    steps = node.params["strides"] or [1] * x.ndim
    return x[tuple(map(slice, node.params["start_indices"], node.params["limit_indices"], steps))]


def _pad(node: Node, x: np.ndarray, fill: np.ndarray) -> np.ndarray:
    """Negative padding crops."""
    result = np.full(node.shape, fill, x.dtype)
    sources, targets = [], []
    for size, total, (before, _, between) in zip(
        x.shape, node.shape, node.params["padding_config"], strict=True
    ):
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
    return np.broadcast_to(
        np.arange(node.shape[axis]).astype(node.dtype).reshape(shape), node.shape
    )


RULES = {
    "reshape": _moves(_reshape),
    "squeeze": _moves(_reshape),
    "broadcast_in_dim": _moves(_broadcast),
    "transpose": _moves(lambda node, x: np.transpose(x, node.params["permutation"])),
    "rev": _moves(lambda node, x: np.flip(x, tuple(node.params["dimensions"]))),
    "slice": _moves(_slice),
    "pad": _moves(_pad),
    "tile": _moves(lambda node, x: np.tile(x, node.params["reps"])),
    "concatenate": _moves(lambda node, *xs: np.concatenate(xs, node.params["dimension"])),
    "stack": _moves(lambda node, *xs: np.stack(xs, node.params["axis"])),
    "split": _moves(_split),
    "unstack": _moves(lambda node, x: np.take(x, node.params["result"], node.params["axis"])),
    "iota": _moves(_iota),
}
