"""A recipe says how to make a case. A case is the inputs themselves."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Tuning:
    """Places in two lists: the subject's params, and each autotuned kernel's configs."""

    params: int = 0
    config: int = 0


@dataclass(frozen=True)
class Recipe:
    """An input missing from `layouts` is contiguous, and one missing from `values` is normal."""

    dims: Mapping[str, int]
    scalars: Mapping[str, Any]
    dtypes: Mapping[str, str]
    layouts: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[str, str] = field(default_factory=dict)
    seed: int = 0
    tuning: Tuning = Tuning()


class Longest(Recipe):
    """A recipe that is made shorter until it can run, where another would be left out."""


@dataclass(frozen=True)
class Repeat:
    """The kernel is given the case's arrays over and over along `dim`, to a length of `size`."""

    dim: str
    size: int


@dataclass(frozen=True, eq=False)
class Case:
    """`dims` are those of `arrays`, and `layouts` holds only those that are not contiguous."""

    arrays: Mapping[str, np.ndarray]
    scalars: Mapping[str, Any]
    dims: Mapping[str, int]
    layouts: Mapping[str, str] = field(default_factory=dict)
    cotangents: Mapping[str, np.ndarray] = field(default_factory=dict)
    repeat: Repeat | None = None
    tuning: Tuning = Tuning()
    specified: Mapping[str, np.ndarray] = field(default_factory=dict)  # masks, by output

    @property
    def full_dims(self) -> dict[str, int]:
        """The dimensions that the kernel sees."""
        return {**self.dims, **({self.repeat.dim: self.repeat.size} if self.repeat else {})}


@dataclass(frozen=True)
class Sample:
    """An output. Of one that repeats, only the `indices` along `axis` that tell something new."""

    values: np.ndarray
    indices: np.ndarray | None = None
    axis: int = 0
    length: int = 0  # of a period

    @property
    def period(self) -> np.ndarray:
        """The whole output, or its first period."""
        whole = self.indices is None
        return self.values if whole else np.take(self.values, range(self.length), self.axis)
