"""A reference as JAX itself runs it on the CPU, for runs too long to go through step by step."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import jax
import numpy as np

from oracle.dtypes import is_float

from .graph import ArrayType

Arrays = Mapping[str, np.ndarray]


def compiled(
    forward: Callable[[Any], dict[str, Any]], types: Mapping[str, ArrayType], wide: bool
) -> Callable[[Arrays], Arrays]:
    """It runs in float64 if it can, and otherwise as it was traced, which is with x64 if `wide`."""
    jitted = cache(lambda: jax.jit(forward))  # most references never run

    def run(arrays: Arrays) -> Arrays:
        widened = {n: x.astype(np.float64) if is_float(x.dtype) else x for n, x in arrays.items()}
        with jax.default_device("cpu"):
            try:
                with jax.enable_x64(True):
                    return jax.device_get(jitted()(widened))
            except (TypeError, ValueError):  # as where a loop's state starts as float32 zeros
                with jax.enable_x64(wide):
                    return jax.device_get(
                        jitted()({n: x.astype(types[n][1]) for n, x in arrays.items()})
                    )

    return run
