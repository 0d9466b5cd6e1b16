"""An op whose cases a function builds whole. Its inputs are learnt from a few small calls."""

import math
import random
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from oracle.errors import DeclarationError, describe
from oracle.model.dtypes import DTYPES

from .inputs import BuiltArray, BuiltScalar, Scalar, Values
from .sizes import Dim, FunctionOfSizes, Sizes

Shapes = dict[str, tuple[int, ...]]


class CaseBuilder:
    """An op's `build` function, with the inputs that it returns and how their shapes grow."""

    def __init__(
        self, function: Callable[..., Any], dims: Mapping[str, Dim], where: FunctionOfSizes | None
    ) -> None:
        if not callable(function):
            raise DeclarationError(f"build must be a function of (rng, dims), not {function!r}")
        if any(dim.independent for dim in dims.values()):
            raise DeclarationError("a built case cannot be sampled, so no Dim is independent")
        self._function, self._dims, self._where = function, dims, where
        self._base = self._small_sizes()
        first = self._build(np.random.default_rng(0), self._base)
        self._shapes, self._kinds = _shapes(first), _kinds(first)
        self.inputs = {
            name: BuiltArray(value) if name in self._shapes else BuiltScalar()
            for name, value in first.items()
        }
        self.scalars = {name: x for name, x in first.items() if name not in self._shapes}

    def __call__(self, rng: np.random.Generator, dims: Mapping[str, int]) -> dict[str, Any]:
        built = self._build(rng, dims)
        if (kinds := _kinds(built)) != self._kinds:
            name = next(n for n in kinds | self._kinds if kinds.get(n) != self._kinds.get(n))
            raise DeclarationError(
                f"build must give the same arrays and scalars at {dict(dims)} as at {self._base}, "
                f"but {name} differs"
            )
        return built

    def elements(self, dims: Mapping[str, int]) -> int:
        """Estimate a case's input elements. To build it and count might exhaust the memory."""

        def grown(name: str, dim: str) -> float:
            ratio = dims[dim] / max(self._base[dim], 1)
            if dim not in self._varied:
                return ratio
            size, shapes = self._varied[dim]
            before, after = (max(math.prod(s[name]), 1) for s in (self._shapes, shapes))
            return ratio ** max(round(math.log(after / before, size / self._base[dim])), 0)

        return sum(
            int(math.prod(shape) * math.prod(grown(name, dim) for dim in dims))
            for name, shape in self._shapes.items()
        )

    def dims_in(self, arrays: Mapping[str, np.ndarray]) -> dict[str, int]:
        """Read from a stored case's arrays each dimension that is the length of some axis."""
        seen = [({**self._base, dim: n}, shapes) for dim, (n, shapes) in self._varied.items()]
        seen += [(self._base, self._shapes)]
        found: dict[str, int] = {}
        for name, dim in product(self._shapes, self._varied):
            for axis, length in enumerate(arrays[name].shape):
                if all(shapes[name][axis : axis + 1] == (sizes[dim],) for sizes, shapes in seen):
                    found.setdefault(dim, length)
        return found

    def dim_equal_to(self, scalar: str) -> str | None:
        """The dimension whose size that scalar is, if any."""
        alike = [dim for dim, size in self._base.items() if size == self.scalars[scalar]]
        if scalar in alike:
            return scalar
        for dim in alike:
            sizes = {**self._base, dim: 2 * self._base[dim]}
            if self._admits(sizes) and self(np.random.default_rng(0), sizes)[scalar] != sizes[dim]:
                alike = [other for other in alike if other != dim]
        return alike[0] if len(alike) == 1 else None

    @cached_property
    def _varied(self) -> dict[str, tuple[int, Shapes]]:
        """For each dimension that can be doubled, or else halved: that size, and its shapes."""
        varied = {}
        for dim, size in self._base.items():
            for other in filter(None, (2 * size, size // 2)):
                if dim not in varied and self._admits(sizes := {**self._base, dim: other}):
                    varied[dim] = other, _shapes(self(np.random.default_rng(0), sizes))
        return varied

    def _small_sizes(self) -> dict[str, int]:
        rng = random.Random(0)
        for attempt in range(4000):
            steps = [3] if attempt == 0 else range(2 + attempt // 20)
            sizes = {name: dim.near_least(rng.choice(steps)) for name, dim in self._dims.items()}
            if self._admits(sizes):
                return sizes
        raise DeclarationError("found no sizes that satisfy its dims and where")

    def _admits(self, sizes: Mapping[str, int]) -> bool:
        allowed = all(dim.admits(sizes[name], {}) for name, dim in self._dims.items())
        return allowed and (not self._where or self._where(sizes))

    def _build(self, rng: np.random.Generator, dims: Mapping[str, int]) -> dict[str, Any]:
        try:
            built = self._function(rng, Sizes(dims))
            if not isinstance(built, Mapping):
                raise DeclarationError(f"it returns {type(built).__name__}, not a dict of inputs")
            return {name: _as_input(name, value) for name, value in built.items()}
        except Exception as error:
            raise DeclarationError(f"build fails at {dict(dims)}: {describe(error)}") from None


def _as_input(name: str, value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, Scalar | Values):
        return value
    if (array := np.asarray(value)).dtype.name not in DTYPES:
        raise DeclarationError(f"{name} is neither a scalar nor an array of real numbers")
    return array


def _shapes(built: Mapping[str, Any]) -> Shapes:
    return {name: value.shape for name, value in built.items() if not isinstance(value, Scalar)}


def _kinds(built: Mapping[str, Any]) -> dict[str, Any]:
    """For each input, what must be the same in every case that `build` returns."""

    def kind(value: Any) -> Any:
        if isinstance(value, Values):
            return value.spec.dtypes, value.spec.dtype_of, value.spec.range, value.spec.specials
        return isinstance(value, Scalar)

    return {name: kind(value) for name, value in built.items()}
