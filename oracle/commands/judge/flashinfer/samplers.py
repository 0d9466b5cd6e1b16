"""What a sampler's inputs hold: probabilities, and each row's top-k and top-p."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from oracle.declare.inputs import Derived, Input
from oracle.declare.sizes import Shape

from .files import Definition

Fill = Callable[[np.random.Generator, int, int], np.ndarray]  # for so many rows, and tokens


def sampler_input(definition: Definition, name: str, shape: str, dtype: np.dtype) -> Input | None:
    """Declare this input, if it is one of a sampler's."""
    fill = {"probs": _probabilities, "top_k": _top_k, "top_p": _top_p}.get(name)
    axes = definition.inputs["probs"].shape if "probs" in definition.inputs else None
    if definition.op_type != "sampling" or not fill or not axes or len(axes) != 2:
        return None
    of_probs = Shape(" ".join(str(definition.constants.get(axis, axis)) for axis in axes))
    return Derived(shape, partial(_filled, fill, of_probs, dtype))


def _filled(
    fill: Fill, of_probs: Shape, dtype: np.dtype, rng: Any, sizes: Mapping[str, int]
) -> np.ndarray:
    return fill(rng, *of_probs(sizes)).astype(dtype)


def _by_row(rng: np.random.Generator, narrow: np.ndarray, wide: np.ndarray) -> np.ndarray:
    """Every other row keeps so few tokens that one more or less shows in its samples."""
    first = rng.integers(2) if len(narrow) == 1 else 0
    return np.where(np.arange(len(narrow)) % 2 == first, narrow, wide)


def _probabilities(rng: np.random.Generator, rows: int, tokens: int) -> np.ndarray:
    """Rows that fall off as a power of their rank, from nearly flat to a few likely tokens."""
    powers = _by_row(rng, rng.uniform(1.3, 2.5, rows), rng.uniform(0, 1.5, rows))
    ranks = rng.permuted(np.broadcast_to(np.arange(1.0, tokens + 1), (rows, tokens)), axis=1)
    weights = ranks ** -powers[:, None]
    return weights / weights.sum(-1, keepdims=True)


def _top_k(rng: np.random.Generator, rows: int, tokens: int) -> np.ndarray:
    wide = [20, 50, 100, 500, 1000, 5000, tokens // 2, tokens - 1, tokens]
    return _by_row(rng, rng.choice([1, 2, 3, 5, 8], rows), rng.choice(wide, rows).clip(1, tokens))


def _top_p(rng: np.random.Generator, rows: int, tokens: int) -> np.ndarray:
    narrow = np.where(rng.random(rows) < 0.25, 1, rng.uniform(0.3, 0.85, rows))
    return _by_row(rng, narrow, rng.choice([0.5, 0.9, 0.95, 0.99, 1], rows))
