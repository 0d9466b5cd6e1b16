"""The noise model's own steps, which move the samples and sum them up. `roundings` places them."""

import math
from typing import Any

import numpy as np

from oracle.graph import Node

from .libraries import Array, Library
from .primitives import RUNS, Step, elementwise

PUSH = 8  # spreads by which two of the samples are moved, ahead of a decision
CHAOTIC_SPREAD = 1  # of a softmax's scores
DIRECTION_SCALE = 40  # a sample is at most √8 spreads out, so this many times that fits an int8
_SIGN_AND_EXPONENT = -(1 << 52)  # of a float64, as the bits of an int64


def _random(xp: Any, node: Node, x: Array, salt: Array, scale: Array) -> Array:
    """For each element and sample, a number between ±scale / 2^63 that depends on x alone.

    It is drawn for x's first "bits" bits, and falls as the later ones rise. So values that nearly
    agree err alike and lose their difference, as they do when they are really rounded. It needs no
    generator, so it hardly depends on how the graph is cut, or on which library runs it.
    """
    whole, bits = x.view(xp.int64), node.params["bits"]
    key = whole & -(1 << 52 - bits)
    if node.params["rescaled"]:
        key |= _SIGN_AND_EXPONENT
    drawn = key * salt
    drawn -= whole << 10 + bits  # the later bits span a quarter of its range
    return drawn * scale


def _rounded(xp: Any, node: Node, x: Array, salt: Array, scale: Array, gain: Array) -> Array:
    result = _random(xp, node, x, salt, scale)
    result += gain
    result *= x
    return result


def _shaken(xp: Any, node: Node, x: Array, size: Array, salt: Array, scale: Array) -> Array:
    size = _finite(xp, node, size)
    return x + size * _random(xp, node, x + size, salt, scale)


def _on_grid(xp: Any, node: Node, x: Array, grid: Array, scale: Array) -> Array:
    """Round to multiples of the grid times the sample's scale. Where that is 0, x is kept."""
    grid = grid * scale
    rounded = xp.round(x / grid) * grid
    return xp.where(xp.isfinite(rounded), rounded, x)


def _finite(xp: Any, node: Node, x: Array) -> Array:
    return xp.nan_to_num(x, posinf=0, neginf=0)


def _limited(xp: Any, node: Node, x: Array, limit: Array) -> Array:
    return xp.where(xp.abs(x) > limit, x * math.inf, x)


def _spread(xp: Any, x: Array) -> Array:
    """The samples' root mean square distance from the centre. It is NaN if one has overflowed."""
    if len(x) == 1:
        return xp.zeros_like(x)
    strays = xp.where(x[1:] == x[:1], 0.0, x[1:] - x[:1])
    return xp.sqrt(xp.mean(strays * strays, 0))[None]


def _lost_if_chaotic(xp: Any, node: Node, x: Array) -> Array:
    """A softmax's largest score, with NaN for its samples where rounding decides what it picks."""
    x = xp.broadcast_to(x, (RUNS, *node.shape))
    is_large = (xp.abs(x[:1]) > node.params["largest"]) & xp.isfinite(x[:1])
    is_lost = (_spread(xp, x) > CHAOTIC_SPREAD) | is_large
    return xp.concatenate([x[:1], xp.where(is_lost, math.nan, x[1:])], 0)


def _pushed(xp: Any, node: Node, x: Array, rival: Array) -> Array:
    """Move two samples far out, one each way, so that they cross any threshold in reach."""
    if not node.params["open_ties"] and len(x) == 1 == len(rival):
        return x
    x, gap = (xp.broadcast_to(own, (RUNS, *node.shape)) for own in (x, x - rival))
    push = xp.nan_to_num(PUSH * _spread(xp, gap))
    if node.params["open_ties"]:
        push = push + (gap[:1] == 0) * (xp.abs(xp.nan_to_num(x[:1])) * 2.0**-50 + 1e-300)
    push = xp.where(gap[1:2] < gap[:1], -push, push)
    moved = xp.where(xp.isfinite(gap[:1]), gap[:1] + rival, x)
    return xp.concatenate([x[:1], moved[1:2] + push, moved[2:3] - push, x[3:]], 0)


def _pushed_apart(library: Library, node: Node, x: Array) -> Array:
    """Like `_pushed`, for values that vie along some axes. Neighbours in rank move opposite ways.

    The other samples break exact ties, each in an order of its own.
    """
    if len(x) == 1 and not node.params["open_ties"]:
        return x
    axes = [axis + 1 for axis in node.params["axes"]]
    last = range(-len(axes), 0)
    runs = np.moveaxis(np.broadcast_to(library.download(x), (RUNS, *node.shape)), axes, last)
    shape, runs = runs.shape, np.array(runs).reshape(*runs.shape[: -len(axes)], -1)
    centre, rivals = runs[0], runs.shape[-1]
    nudge = np.abs(_finite(np, node, centre)) * 2.0**-40 + 1e-290
    push = np.nan_to_num(PUSH * _spread(np, runs)[0]) + nudge
    push *= np.argsort(np.argsort(centre)) % 2 * 2 - 1
    runs[1], runs[2] = centre + push, centre - push
    order = np.linspace(-1, 1, rivals)
    for run in range(3, RUNS, 2):
        runs[run] += order * nudge
        runs[run + 1] -= order * nudge
        order = np.random.default_rng(run).permutation(order)
    return library.upload(np.moveaxis(runs.reshape(shape), last, axes))


def _directions(library: Library, node: Node, x: Array) -> np.ndarray:
    xp, x = library.xp, library.xp.broadcast_to(x, (RUNS, *node.shape))
    scaled = _finite(xp, node, (x[1:] - x[:1]) * (DIRECTION_SCALE / _spread(xp, x)))
    return library.download(xp.asarray(scaled, dtype=xp.int8))


PERTURBATIONS: dict[str, Step] = {
    "centre": lambda lib, node, x: x[:1],
    "spread": lambda lib, node, x: _spread(lib.xp, x),
    "directions": _directions,
    "rounded": elementwise(_rounded),
    "shaken": elementwise(_shaken),
    "on_grid": elementwise(_on_grid),
    "finite": elementwise(_finite),
    "lost_if_chaotic": elementwise(_lost_if_chaotic),
    "limited": elementwise(_limited),
    "pushed": elementwise(_pushed),
    "pushed_apart": _pushed_apart,
}
