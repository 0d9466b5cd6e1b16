"""Random recipes, for the fuzzer and for `Op.cases`, which feeds a user's own Hypothesis test."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import jax
import numpy as np
from hypothesis import reject
from hypothesis import strategies as st

from oracle.declare.op import DeclaredOp
from oracle.declare.subject import Subject
from oracle.errors import TooLarge, require_known
from oracle.graph.arrays import as_tensor
from oracle.model.case import Recipe

from . import SWEEP_LIMIT, Domain
from .fill import fill
from .space import RecipeSpace

_REACH = 4 * SWEEP_LIMIT  # how far an unbounded dimension goes
_SHORT = 16  # a dimension's first so many sizes count as short
T = TypeVar("T")


@st.composite
def recipes(
    draw: st.DrawFn, space: RecipeSpace, element_limits: Sequence[int], bases: Sequence[Recipe] = ()
) -> Recipe:
    """A Hypothesis strategy for fresh recipes, or for variations on the `bases`."""
    chooser = RecipeChooser(space, element_limits, lambda count: draw(st.integers(0, count - 1)))
    recipe = chooser.variation(bases) if bases and not draw(st.booleans()) else chooser.fresh()
    return recipe or reject()


@dataclass(frozen=True)
class RecipeChooser:
    """Draws recipes. Each choice is a number, and zeros give the smallest, plainest recipe."""

    space: RecipeSpace
    element_limits: Sequence[int]  # each recipe picks one, for the size of its inputs
    randrange: Callable[[int], int]

    def fresh(self) -> Recipe | None:
        domain = self.space.domain
        scalars = {name: self._pick(own) for name, own in domain.op.choices.items()}
        dtypes = {name: self._pick(own) for name, own in domain.subject.dtypes.items()}
        wanted = self._dims(scalars)
        values, layouts, seed = self._values(), self._layouts(), self.randrange(2**32)
        if wanted is None:
            return None
        # Where a predicate asks for a change, the longest dimension is the one to keep, if any is.
        kept = sorted(wanted, key=wanted.__getitem__)[1:][-1:] if seed % 2 else []
        found = self.space.near(random.Random(seed), scalars, lambda _: wanted, kept)
        most = max(*self.element_limits, 4 * domain.elements(wanted, scalars))
        fits = found and domain.elements(*found) <= most
        return Recipe(*found, dtypes, layouts, values, seed) if found and fits else None

    def variation(self, bases: Sequence[Recipe]) -> Recipe | None:
        """One of the `bases` on new values, with a dimension or another part from a fresh one."""
        base, other = self._pick(bases), self.fresh()
        if other is None:
            return None
        changes: list[dict[str, Any]] = [{}]
        changes += [{"dims": {**base.dims, name: size}} for name, size in other.dims.items()]
        changes += [{n: getattr(other, n)} for n in ("values", "scalars", "dtypes", "layouts")]
        varied = replace(base, **self._pick(changes))
        new, old = (self.space.domain.elements(r.dims, r.scalars) for r in (varied, base))
        fits = new <= max(old, *self.element_limits) and self.space.holds(varied)
        return replace(varied if fits else base, seed=base.seed ^ other.seed)

    def _pick(self, choices: Sequence[T]) -> T:
        return choices[self.randrange(len(choices))]

    def _dims(self, scalars: Mapping[str, Any]) -> dict[str, int] | None:
        """Pick sizes, then shorten all dimensions but one until the inputs fit a limit."""
        domain = self.space.domain
        sizes = {name: domain.sizes(name, scalars, _REACH) for name in domain.op.dims}
        if not all(sizes.values()):
            return None
        places = {name: self._place(len(own)) for name, own in sizes.items()}
        spared, picked = self._pick([*sizes] or [""]), self._pick(self.element_limits)
        while True:
            dims = {name: sizes[name][place] for name, place in places.items()}
            others = [name for name in places if name != spared and places[name] > 2]
            limit = picked if others else max(self.element_limits)
            if not any(places.values()) or domain.elements(dims, scalars) <= limit:
                return dims
            places[max(others or places, key=places.__getitem__)] //= 2

    def _place(self, count: int) -> int:
        """Pick among `count` sizes: a short one, any in some octave, or one at an octave's end."""
        kind = self._pick(["short", "any", "any", "any", "edge"])
        if kind == "short" or count <= _SHORT:
            return self.randrange(min(count, _SHORT))
        # The lower of two, since a long case costs more and is no likelier to be wrong.
        octaves = ((count - 1) // _SHORT).bit_length()
        start = _SHORT << min(self.randrange(octaves), self.randrange(octaves))
        end = min(count, 2 * start)
        if kind == "any":
            return self._pick(range(start, end))
        return min(count - 1, end + self._pick([-1, -2, 0, -3, 1]))

    def _values(self) -> dict[str, str]:
        """Pick one family of values for all inputs that have it, or one for each."""
        families = self.space.families
        if self.randrange(2):
            return {name: self._pick(own) for name, own in families.items()}
        known = dict.fromkeys(["normal", *(family for own in families.values() for family in own)])
        shared = self._pick(list(known))
        return {name: shared for name, own in families.items() if shared in own}

    def _layouts(self) -> dict[str, str]:
        """Pick layouts. In half of all cases, each array keeps its usual one."""
        layouts = self.space.layouts
        if not any(len(own) > 1 for own in layouts.values()) or not self.randrange(2):
            return {}
        return {name: self._pick(own) for name, own in layouts.items() if self.randrange(2)}


class Inputs(dict[str, Any]):
    """An op's inputs by name, in the reference's order. `dims` has the sizes."""

    def __init__(self, inputs: Mapping[str, Any], dims: Mapping[str, int]) -> None:
        super().__init__(inputs)
        self.dims = dict(dims)


def cases(
    op: DeclaredOp, subject: Subject, framework: str, device: str | None, max_elements: int
) -> st.SearchStrategy[Inputs]:
    require_known("framework", [framework], _CONVERTERS)
    space = RecipeSpace(Domain(op, subject))
    space.layouts = {}  # the arrays are handed over as they are

    def inputs(recipe: Recipe) -> Inputs:
        try:
            case = fill(op, subject, recipe)
        except TooLarge:
            reject()
        arrays = {name: _CONVERTERS[framework](x, device) for name, x in case.arrays.items()}
        named = {**arrays, **case.scalars}
        return Inputs(op.lists.packed({n: named[n] for n in op.reference.inputs}), case.dims)

    return recipes(space, [max(1, max_elements // 16), max_elements]).map(inputs)


def _to_torch(array: np.ndarray, device: str | None) -> Any:
    return as_tensor(array).to(device)


def _to_jax(array: np.ndarray, device: str | None) -> Any:
    return jax.device_put(array, jax.devices(device)[0])


_CONVERTERS: dict[str, Callable[[np.ndarray, str | None], Any]] = {
    "numpy": lambda array, device: array,
    "torch": _to_torch,
    "jax": _to_jax,
}
