"""Gather, and the scatter-add that is its gradient."""

from collections.abc import Sequence

import numpy as np

from oracle.errors import DeclarationError

from ..graph import Node
from ..interval import Interval, Value, choose
from ..precision import Step
from .rule import Rule, always, widen
from .sums import sum_bounds


def _positions(
    node: Node,
    indices: np.ndarray,
    shape: tuple[int, ...],
    window: Sequence[int],
    window_axes: Sequence[int],
    dropped: Sequence[int],
    indexed: Sequence[int],
    batching: dict[int, int],
) -> tuple[np.ndarray, np.ndarray]:
    """For each gathered or scattered element: its flat place in the operand, and if it is in it.

    The elements form `shape`. Its `window_axes` run along a window of the operand, of sizes
    `window`, less the `dropped` axes; its others pick the window's start from `indices`.
    """
    operand = node.operands[0].shape
    picking_axes = [axis for axis in range(len(shape)) if axis not in window_axes]
    spanned = iter(window_axes)

    def counting(axis: int) -> np.ndarray:
        return np.arange(shape[axis]).reshape([-1 if i == axis else 1 for i in range(len(shape))])

    starts = np.expand_dims(indices.astype(np.int64), tuple(window_axes))
    flat, inside = np.zeros((), np.int64), np.ones((), bool)
    for axis, size in enumerate(operand):
        position = np.zeros((), np.int64)
        if axis in indexed:
            start = starts[..., list(indexed).index(axis)]
            position = np.clip(start, 0, size - window[axis])
            if node.params["mode"].name == "FILL_OR_DROP":
                inside = inside & (position == start)
        if axis in batching:
            position = counting(picking_axes[batching[axis]])
        elif axis not in dropped:
            position = position + counting(next(spanned))
        flat = flat * size + position
    return np.broadcast_to(flat, shape), inside


def _gather_positions(node: Node, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    dims = node.params["dimension_numbers"]
    batching = dict(zip(dims.operand_batching_dims, dims.start_indices_batching_dims, strict=True))
    return _positions(
        node, indices, node.shape, node.params["slice_sizes"],
        dims.offset_dims, dims.collapsed_slice_dims, dims.start_index_map, batching,
    )  # fmt: skip


def _scatter_positions(node: Node, indices: np.ndarray) -> np.ndarray:
    """Flat places, with one past the end for an update that is dropped."""
    dims, operand, updates = node.params["dimension_numbers"], node.shape, node.operands[2].shape
    batching = dict(
        zip(dims.operand_batching_dims, dims.scatter_indices_batching_dims, strict=True)
    )
    sizes = (updates[axis] for axis in dims.update_window_dims)
    single = {*dims.inserted_window_dims, *batching}
    window = [1 if axis in single else next(sizes) for axis in range(len(operand))]
    flat, inside = _positions(
        node, indices, updates, window,
        dims.update_window_dims, dims.inserted_window_dims, dims.scatter_dims_to_operand_dims,
        batching,
    )  # fmt: skip
    return np.where(inside, flat, np.prod(operand, dtype=int)).reshape(-1)


def _known(node: Node, indices: Value) -> np.ndarray:
    if isinstance(indices, np.ndarray):
        return indices
    if not indices.is_point.all():
        raise DeclarationError(
            f"{node.source}: rounding leaves these indices open, and the oracle cannot bound that. "
            "Compute them from exact values, or take them as an input."
        )
    return indices.low


def _fill(node: Node) -> np.ndarray:
    return np.asarray(node.params["fill_value"] or 0).astype(node.dtype)


def _gather(node: Node, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    flat, inside = _gather_positions(node, indices)
    taken = np.take(x, flat)
    return taken if inside.all() else np.where(inside, taken, _fill(node).astype(x.dtype))


def _gather_bounds(step: Step, x: Value, indices: Value) -> Interval:
    flat, inside = _gather_positions(step.node, _known(step.node, indices))
    taken = Interval.of(x).moved(lambda end: np.take(end, flat))
    return choose(inside, taken, Interval.of(_fill(step.node)))


def _accumulate(places: np.ndarray, x: np.ndarray, updates: np.ndarray) -> np.ndarray:
    result = np.append(x, np.zeros((), x.dtype))
    np.add.at(result, places, updates.reshape(-1))
    return result[:-1].reshape(x.shape)


def _scatter_add(node: Node, x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
    return _accumulate(_scatter_positions(node, indices), widen(x), widen(updates))


def _scatter_add_bounds(step: Step, x: Value, indices: Value, updates: Value) -> Interval:
    """A sum like any other, in which each element has its own number of terms."""
    places = _scatter_positions(step.node, _known(step.node, indices))
    shape, size = step.node.shape, int(np.prod(step.node.shape))
    base, added = Interval.of(x), Interval.of(updates)
    terms = Interval(
        *(
            np.concatenate([np.broadcast_to(a, shape), np.broadcast_to(b, added.low.shape)], None)
            for a, b in ((base.low, added.low), (base.high, added.high), (base.nan, added.nan))
        )
    )
    places = np.concatenate([np.arange(size), places])
    return sum_bounds(
        step,
        terms,
        total=lambda values: np.bincount(places, values, size + 1)[:size].reshape(shape),
        spread=lambda values: np.append(values, 1.0)[places],
    )


RULES = {
    "gather": Rule(_gather, _gather_bounds, always),
    "scatter-add": Rule(_scatter_add, _scatter_add_bounds),
}
