"""Families of indices, for an `Array` with `index_of`."""

import math

import numpy as np

from oracle.declare.inputs import Array

Shape = tuple[int, ...]


def index_families(spec: Array) -> list[str]:
    families = ["normal", "ends", "sorted", *["repeats"] * (not spec.unique)]
    return families + ["no_sentinels", "all_sentinels"] * _scatters_sentinels(spec)


def make_indices(
    rng: np.random.Generator, spec: Array, shape: Shape, dtype: np.dtype, family: str, count: int
) -> np.ndarray:
    """Indices below `count`. Most families leave a sentinel in about one place in five."""
    if 0 in shape or count == 0 or family == "all_sentinels":
        return np.full(shape, spec.sentinel or 0, dtype)
    width = spec.distinct(shape) if spec.unique else math.prod(shape)
    rows = (math.prod(shape) // width, width)
    indices = (_distinct if spec.unique else _any)(rng, rows, family, count)
    if family == "sorted":
        indices = np.sort(indices)
    if _scatters_sentinels(spec) and family != "no_sentinels":
        indices[rng.random(rows) < 0.2] = spec.sentinel
    return indices.astype(dtype).reshape(shape)


def _scatters_sentinels(spec: Array) -> bool:
    return spec.sentinel is not None and not spec.used


def _any(rng: np.random.Generator, shape: Shape, family: str, count: int) -> np.ndarray:
    if family == "repeats":
        return rng.choice(rng.integers(0, count, rng.integers(1, 3)), shape)
    # Every family has some of the ends, since the last index is the one in a tile of its own.
    at_an_end = rng.random(shape) < (1 if family == "ends" else 0.25)
    ends = rng.choice([0, count - 1, count - 1], shape)
    return np.where(at_an_end, ends, rng.integers(0, count, shape))


def _distinct(rng: np.random.Generator, shape: Shape, family: str, count: int) -> np.ndarray:
    rows, width = shape
    if family == "ends":
        ends = np.r_[: width // 2, count - (width + 1) // 2 : count]
        return rng.permuted(np.tile(ends, (rows, 1)), axis=1)
    # Sorted draws with repeats become distinct when each is moved up by its rank.
    spread = np.sort(rng.integers(0, count - width + 1, shape)) + np.arange(width)
    return rng.permuted(spread, axis=1)
