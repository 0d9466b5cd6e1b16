"""A reference as JAX itself runs it on the CPU, for runs too long to go through step by step."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from oracle.dtypes import is_float

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Compiled:
    """`dtypes` and `x64` are as it was traced. It is compiled when it first runs."""

    forward: Callable[[Any], dict[str, Any]]
    dtypes: Mapping[str, np.dtype]
    x64: bool

    def in_own_types(self, arrays: Arrays) -> Arrays:
        return self._run(
            {name: x.astype(self.dtypes[name]) for name, x in arrays.items()}, self.x64
        )

    def in_float64(self, arrays: Arrays) -> Arrays:
        """Or in its own types if it must, as where a loop's state starts as float32 zeros."""
        wide = {n: x.astype(np.float64) if is_float(x.dtype) else x for n, x in arrays.items()}
        with suppress(TypeError, ValueError):
            return self._run(wide, True)
        return self.in_own_types(arrays)

    @cached_property
    def _jitted(self) -> Callable[[Arrays], Arrays]:
        return jax.jit(self.forward)

    def _run(self, arrays: Arrays, x64: bool) -> Arrays:
        with jax.default_device("cpu"), jax.enable_x64(x64):
            return jax.device_get(self._jitted(arrays))
