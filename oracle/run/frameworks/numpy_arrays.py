"""NumPy subjects."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np

from oracle.dtypes import DTYPES, as_bits

from ..messages import Stop
from ..poison import pattern
from .base import Framework


class Adapter(Framework):
    def __init__(self, device: str | None) -> None:
        if device not in (None, "cpu"):
            raise Stop("missing", f"NumPy has no device {device}")

    @contextmanager
    def watch_allocations(self, poison: int) -> Iterator[None]:
        def poisoned(allocate: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
            def wrapper(*args: Any, **kwargs: Any) -> np.ndarray:
                array = allocate(*args, **kwargs)
                if array.dtype.name in DTYPES:
                    as_bits(array)[...] = pattern(poison, array.itemsize)
                return array

            return wrapper

        if "numba" in sys.modules:  # it compiles np.empty only if that is NumPy's own
            yield
            return
        with patch.multiple(np, empty=poisoned(np.empty), empty_like=poisoned(np.empty_like)):
            yield
