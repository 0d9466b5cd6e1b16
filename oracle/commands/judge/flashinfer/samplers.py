"""What a sampler's inputs hold: probabilities, and each row's top-k and top-p."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from oracle.declare.inputs import Derived, Input
from oracle.declare.sizes import Shape

from .files import Definition

Fill = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]


def sampler_input(definition: Definition, name: str, shape: str, dtype: np.dtype) -> Input | None:
    """Declare this input, if it is one of a sampler's."""
    if definition.op_type != "sampling" or name not in _FILLS:
        return None
    return Derived(shape, partial(_filled, _FILLS[name], Shape(shape), dtype))


def _filled(
    fill: Fill, shape: Shape, dtype: np.dtype, rng: Any, sizes: Mapping[str, int]
) -> np.ndarray:
    return fill(rng, shape(sizes)).astype(dtype)


def _probabilities(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Rows in which a few tokens hold most of the probability, as a language model's do."""
    weights = (1.0 + rng.random(shape).argsort(-1)) ** -rng.uniform(1.3, 2.5, (*shape[:-1], 1))
    return weights / weights.sum(-1, keepdims=True)


_FILLS: dict[str, Fill] = {
    "probs": _probabilities,
    "top_k": lambda rng, shape: rng.choice([1, 2, 3, 5, 8, 50], shape),
    "top_p": lambda rng, shape: rng.uniform(0.3, 0.85, shape),
}
