"""Which of an answer's tensors stands for each of the reference's weights."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import product
from typing import NamedTuple, Self

import numpy as np
import torch

from oracle.model.problem import Kind, Stop

KEPT_VALUES = 64


class Fingerprint(NamedTuple):
    """A weight as it was built: its shape without the ones, and its first values."""

    shape: tuple[int, ...]
    start: list[float]

    @classmethod
    def of(cls, weight: torch.Tensor) -> Self:
        corner = weight.detach()[(slice(KEPT_VALUES),) * weight.ndim]
        return cls(
            tuple(n for n in weight.shape if n != 1), corner.flatten()[:KEPT_VALUES].tolist()
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def is_like(self, other: "Fingerprint") -> bool:
        """Whether both hold the same values, but for a reshape or a cast to 16 bits."""
        return self.size == other.size and np.allclose(self.start, other.start, 2**-7, 1e-7)


class View(NamedTuple):
    """One of the answer's weights, as it stands or transposed."""

    name: str
    is_transposed: bool

    def in_(self, weights: Mapping[str, torch.Tensor]) -> torch.Tensor:
        return weights[self.name].t() if self.is_transposed else weights[self.name]


def pairing(
    theirs: Mapping[str, Fingerprint],
    views: Mapping[View, Fingerprint],
    earliest_first: Sequence[View],
    own_weights: Collection[str],
    pairs_unlike: bool,
    kept: Collection[str],
) -> tuple[dict[View, str], dict[View, str]]:
    """The views that hold a weight, and later ones that start as copies, each with its name.

    It declines a weight that the answer seems to hold in a form of its own, unless that is `kept`.
    """
    firsts, copies = dict[str, View](), dict[View, str]()
    for view, name in product(earliest_first, theirs):
        is_like = len(set(theirs[name].start)) > 1 and views[view].is_like(theirs[name])
        if is_like and firsts.setdefault(name, view).name != view.name:
            copies[view] = name
    holders = {*own_weights, *(x.name for x in firsts.values())} - {x.name for x in copies}
    own = {view: x for view, x in views.items() if view.name in holders}
    sources = {view: name for name, view in _paired(theirs, own, pairs_unlike).items()}
    taken = {view.name for view in sources}
    spare = {view.name: x.size for view, x in own.items() if view.name not in taken}
    for name, weight in theirs.items():
        if name not in (*sources.values(), *kept) and weight.size <= sum(spare.values()):
            raise Stop(Kind.DECLINED, f"it may hold {name} in another form", input=name)
    return sources, copies


def _paired(
    theirs: Mapping[str, Fingerprint], own: Mapping[View, Fingerprint], pairs_unlike: bool
) -> dict[str, View]:
    """The answer's weight for each of the reference's.

    Built under one seed, they start with the same values. That tells more than their names do,
    and names more than their order.
    """
    pairs: dict[str, View] = {}
    for needs_values, needs_name in product([True, not pairs_unlike], [True, False]):
        for (name, wanted), (view, found) in product(theirs.items(), own.items()):
            is_free = name not in pairs and all(view.name != x.name for x in pairs.values())
            fits = found.is_like(wanted) if needs_values else found.shape == wanted.shape
            if is_free and fits and (view.name == name or not needs_name):
                pairs[name] = view
    return pairs
