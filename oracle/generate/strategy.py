"""`Op.cases`: an op's inputs, for a user's own Hypothesis test."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st

from oracle.declare.op import Op
from oracle.declare.subject import Subject
from oracle.declare.validate import require_known
from oracle.errors import TooLarge

from .case import Recipe
from .domain import Domain
from .draw import recipes
from .fill import fill
from .space import Space


class Inputs(dict[str, Any]):
    """An op's inputs by name, in the reference's order. `dims` has the sizes."""

    def __init__(self, inputs: Mapping[str, Any], dims: Mapping[str, int]) -> None:
        super().__init__(inputs)
        self.dims = dict(dims)


def cases(
    op: Op, subject: Subject, framework: str, device: str | None, max_elements: int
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
