"""Random recipes, for the fuzzer and for `Op.cases`. Choosing zeros gives the smallest, plainest one."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st

from oracle.declare.op import DeclaredOp
from oracle.declare.subject import Subject
from oracle.errors import TooLarge, require_known
from oracle.model.case import Recipe

from . import SWEEP_LIMIT, Domain
from .fill import fill
from .space import Space

REACH = 4 * SWEEP_LIMIT  # how far an unbounded dimension goes
SHORT = 16  # steps
T = TypeVar("T")


@st.composite
def recipes(
    draw: st.DrawFn, space: Space, rooms: Sequence[int], bases: Sequence[Recipe] = ()
) -> Recipe:
    """With Hypothesis making the choices: fresh recipes, or variations on the `bases`."""
    chooser = Chooser(space, rooms, lambda count: draw(st.integers(0, count - 1)))
    recipe = chooser.variation(bases) if bases and not draw(st.booleans()) else chooser.fresh()
    return recipe or reject()


@dataclass(frozen=True)
class Chooser:
    """All dimensions but one are cut until the inputs fit in one of the `rooms`, in elements."""

    space: Space
    rooms: Sequence[int]
    below: Callable[[int], int]

    def fresh(self) -> Recipe | None:
        domain = self.space.domain
        scalars = {name: self._pick(own) for name, own in domain.op.choices.items()}
        dtypes = {name: self._pick(own) for name, own in domain.subject.dtypes.items()}
        wanted = self._dims(scalars)
        values, layouts, seed = self._values(), self._layouts(), self.below(2**32)
        if wanted is None:
            return None
        # Where a predicate asks for a change, the longest dimension is the one to keep, if any is.
        kept = sorted(wanted, key=wanted.__getitem__)[1:][-1:] * (seed % 2)
        found = self.space.near(random.Random(seed), scalars, lambda _: wanted, kept)
        most = max(*self.rooms, 4 * domain.elements(wanted, scalars))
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
        fits = new <= max(old, *self.rooms) and self.space.holds(varied)
        return replace(varied if fits else base, seed=base.seed ^ other.seed)

    def _pick(self, choices: Sequence[T]) -> T:
        return choices[self.below(len(choices))]

    def _dims(self, scalars: Mapping[str, Any]) -> dict[str, int] | None:
        domain = self.space.domain
        sizes = {name: domain.sizes(name, scalars, REACH) for name in domain.op.dims}
        if not all(sizes.values()):
            return None
        places = {name: self._place(len(own)) for name, own in sizes.items()}
        spared, room = self._pick([*sizes] or [""]), self._pick(self.rooms)
        while True:
            dims = {name: sizes[name][place] for name, place in places.items()}
            others = [name for name in places if name != spared and places[name] > 2]
            limit = room if others else max(self.rooms)
            if not any(places.values()) or domain.elements(dims, scalars) <= limit:
                return dims
            places[max(others or places, key=places.__getitem__)] //= 2

    def _place(self, count: int) -> int:
        """Among `count` sizes: a short one, any in some octave, or one near an octave's end."""
        kind = self._pick(["short", "any", "any", "any", "edge"])
        if kind == "short" or count <= SHORT:
            return self.below(min(count, SHORT))
        # The lower of two, since a long case costs more and is no likelier to be wrong.
        octaves = ((count - 1) // SHORT).bit_length()
        start = SHORT << min(self.below(octaves), self.below(octaves))
        end = min(count, 2 * start)
        if kind == "any":
            return self._pick(range(start, end))
        return min(count - 1, end + self._pick([-1, -2, 0, -3, 1]))

    def _values(self) -> dict[str, str]:
        """One family for all inputs that have it, or one for each."""
        families = self.space.families
        if self.below(2):
            return {name: self._pick(own) for name, own in families.items()}
        known = dict.fromkeys(["normal", *(family for own in families.values() for family in own)])
        shared = self._pick(list(known))
        return {name: shared for name, own in families.items() if shared in own}

    def _layouts(self) -> dict[str, str]:
        """In half of all cases, each array has its usual one."""
        layouts = self.space.layouts
        if not any(len(own) > 1 for own in layouts.values()) or not self.below(2):
            return {}
        return {name: self._pick(own) for name, own in layouts.items() if self.below(2)}


class Inputs(dict[str, Any]):
    """An op's inputs by name, in the reference's order. `dims` has the sizes."""

    def __init__(self, inputs: Mapping[str, Any], dims: Mapping[str, int]) -> None:
        super().__init__(inputs)
        self.dims = dict(dims)


def cases(
    op: DeclaredOp, subject: Subject, framework: str, device: str | None, max_elements: int
) -> st.SearchStrategy[Inputs]:
    require_known("framework", [framework], _CONVERTERS)
    space = Space(Domain(op, subject))
    space.layouts = {}  # the arrays are handed over as they are

    def inputs(recipe: Recipe) -> Inputs:
        try:
            case = fill(op, subject, recipe)
        except TooLarge:
            reject()
        arrays = {name: _CONVERTERS[framework](x, device) for name, x in case.arrays.items()}
        named = {**arrays, **case.scalars}
        return Inputs({name: named[name] for name in op.reference.names}, case.dims)

    return recipes(space, [max(1, max_elements // 16), max_elements]).map(inputs)


def _to_torch(array: np.ndarray, device: str | None) -> Any:
    import torch

    bits = torch.from_numpy(array.view(f"int{8 * array.itemsize}").copy())
    return bits.view(getattr(torch, array.dtype.name)).to(device)


def _to_jax(array: np.ndarray, device: str | None) -> Any:
    import jax

    return jax.device_put(array, jax.devices(device)[0])


_CONVERTERS: dict[str, Callable[[np.ndarray, str | None], Any]] = {
    "numpy": lambda array, device: array,
    "torch": _to_torch,
    "jax": _to_jax,
}
