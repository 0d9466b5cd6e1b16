"""The ways in which a reduction gathers its terms: along axes, running, or in windows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from oracle.dtypes import is_float

from ..graph import Node
from .moves import padded


@dataclass(frozen=True)
class Grouping:
    """
    fold(function, terms): each group's terms, combined.
    spread(values): for each term, the largest of the values of the groups that it is in.
    """

    fold: Callable[[np.ufunc, np.ndarray], np.ndarray]
    spread: Callable[[np.ndarray], np.ndarray]

    def sum(self, terms: np.ndarray) -> np.ndarray:
        return self.fold(np.add, terms.astype(np.int32) if terms.dtype == np.bool_ else terms)

    def any(self, terms: np.ndarray) -> np.ndarray:
        return self.fold(np.logical_or, terms)


def identity(function: np.ufunc, dtype: np.dtype) -> np.ndarray:
    """What a group of no terms gives."""
    if function.identity is not None:
        return np.asarray(function.identity).astype(dtype)
    if dtype == np.bool_:
        return np.asarray(function is np.minimum)
    ends = (-np.inf, np.inf) if is_float(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(ends[function is np.minimum], dtype)


def _reduce(function: np.ufunc, x: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    return np.asarray(function.reduce(x, tuple(axes), initial=identity(function, x.dtype)))


def along_axes(node: Node) -> Grouping:
    axes = tuple(node.params["axes"])
    return Grouping(lambda f, x: _reduce(f, x, axes), lambda values: np.expand_dims(values, axes))


def running(node: Node) -> Grouping:
    axis = node.params["axis"]
    flipped = (axis,) * node.params["reverse"]
    return Grouping(
        lambda f, x: np.flip(f.accumulate(np.flip(x, flipped), axis), flipped),
        lambda values: values.max(axis, keepdims=True, initial=0),
    )


def in_windows(node: Node) -> Grouping:
    def fold(function: np.ufunc, x: np.ndarray) -> np.ndarray:
        terms = pooled(node, x, identity(function, x.dtype))
        return _reduce(function, terms, range(x.ndim, terms.ndim))

    return Grouping(fold, lambda values: values.max(initial=0))


def at_places(places: np.ndarray, shape: tuple[int, ...]) -> Grouping:
    """Each term has a flat place in an array of this shape, or one past its end to be dropped."""
    size = int(np.prod(shape))

    def fold(function: np.ufunc, terms: np.ndarray) -> np.ndarray:
        result = np.full(size + 1, identity(function, terms.dtype))
        function.at(result, places, terms)
        return result[:size].reshape(shape)

    return Grouping(fold, lambda values: np.append(values, 1.0)[places])


def pooled(node: Node, x: np.ndarray, fill: np.ndarray | float) -> np.ndarray:
    params, ones = node.params, (1,) * x.ndim
    return windows(
        x, fill, params["window_dimensions"], params["window_strides"], params["padding"],
        params.get("base_dilation", ones), params.get("window_dilation", ones),
    )  # fmt: skip


def windows(
    x: np.ndarray,
    fill: np.ndarray | float,
    sizes: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    base_dilation: Sequence[int],
    window_dilation: Sequence[int],
) -> np.ndarray:
    """A view whose first axes pick a window, and whose last run along it."""
    x = padded(x, fill, [(*ends, n - 1) for ends, n in zip(padding, base_dilation, strict=True)])
    spans = [max((size - 1) * n + 1, 0) for size, n in zip(sizes, window_dilation, strict=True)]
    counts = [
        max((n - span) // s + 1, 0) for n, span, s in zip(x.shape, spans, strides, strict=True)
    ]
    if 0 in counts or 0 in spans:
        return np.zeros((*counts, *sizes), x.dtype)
    steps = tuple(slice(None, None, step) for step in (*strides, *window_dilation))
    return sliding_window_view(x, spans)[steps]
