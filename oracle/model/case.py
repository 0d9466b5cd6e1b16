"""A recipe says how to make a case. A case is the inputs themselves."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .folding import FOLDED_FROM, strip_of
from .names import cotangent_key


@dataclass(frozen=True)
class Tuning:
    """How a kernel is tuned: an index into the subject's params, and one into autotune configs."""

    params: int = 0
    config: int = 0


@dataclass(frozen=True)
class Recipe:
    """The choices that determine a case."""

    dims: Mapping[str, int]
    scalars: Mapping[str, Any]
    dtypes: Mapping[str, str]
    layouts: Mapping[str, str] = field(default_factory=dict)  # by array; if missing, contiguous
    values: Mapping[str, str] = field(default_factory=dict)  # families; if missing, "normal"
    seed: int = 0
    tuning: Tuning = Tuning()

    @property
    def is_plain(self) -> bool:
        """Whether all of its values are normal ones."""
        return set(self.values.values()) <= {"normal"}


class ShortenableRecipe(Recipe):
    """A recipe for a long case. If too costly it is shortened, where another would be left out."""


class CostlyRecipe(Recipe):
    """A recipe that a verdict needs, so that the limits on cost stretch for it."""


class FoldedRecipe(CostlyRecipe):
    """A recipe whose huge float inputs are folded, so that they may be of any size."""


class DryRecipe(Recipe):
    """A recipe for a dry run: its arrays hold no data, and only a few programs run."""


class LopsidedRecipe(DryRecipe):
    """A dry run with one dimension huge and the others short. It seeks only offsets that wrap."""


@dataclass(frozen=True)
class Repeat:
    """Makes a huge case of a short one: its arrays repeat along `dim`, to a length of `size`."""

    dim: str
    size: int


@dataclass(frozen=True, eq=False)
class Case:
    """The inputs of one call of a kernel, and how they lie in memory."""

    arrays: Mapping[str, np.ndarray]
    scalars: Mapping[str, Any]
    dims: Mapping[str, int]  # of `arrays`, before any `repeat`
    layouts: Mapping[str, str] = field(default_factory=dict)  # only those that are not contiguous
    cotangents: Mapping[str, np.ndarray] = field(default_factory=dict)
    repeat: Repeat | None = None
    tuning: Tuning = Tuning()
    specified: Mapping[str, np.ndarray] = field(default_factory=dict)  # masks, by output
    dry: Mapping[str, int] | None = None  # the sizes of a dry run, for which `arrays` stand in

    @property
    def inputs(self) -> dict[str, np.ndarray]:
        """Its arrays and its cotangents, under the names that a graph and a case file give them."""
        return {**self.arrays, **{cotangent_key(n): x for n, x in self.cotangents.items()}}

    @property
    def folded(self) -> frozenset[str]:
        """The names of its huge arrays that take little memory."""
        return frozenset(n for n, x in self.arrays.items() if x.size >= FOLDED_FROM and strip_of(x))

    @property
    def full_dims(self) -> dict[str, int]:
        """The dimensions that the kernel sees."""
        repeated = {self.repeat.dim: self.repeat.size} if self.repeat else {}
        return {**self.dims, **repeated, **(self.dry or {})}


@dataclass(frozen=True)
class Sample:
    """A kernel's output. In a repeated case, only the first period and some indices after it."""

    values: np.ndarray
    indices: np.ndarray | None = None  # along `axis`, of the values kept. None if all are.
    axis: int = 0
    length: int = 0  # of a period

    @property
    def period(self) -> np.ndarray:
        """The whole output, or its first period."""
        whole = self.indices is None
        return self.values if whole else np.take(self.values, range(self.length), self.axis)


@dataclass
class OwnNumbers:
    """Those in a subject's code. `sizes` has no power of two or its neighbours: all are swept."""

    sizes: set[int] = field(default_factory=set)
    shapes: set[tuple[int, ...]] = field(default_factory=set)  # in tables, or tested for together
