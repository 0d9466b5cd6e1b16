"""Calling an answer that is a module, with the reference's weights in it."""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from oracle.declare.modules import weights_of
from oracle.model.problem import Kind, Stop

from .interfaces import Bound
from .loading import Answer

SEED = 42  # under which KernelBench builds both modules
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


class _View(NamedTuple):
    """One of the answer's weights, as it stands or transposed."""

    name: str
    is_transposed: bool

    def in_(self, weights: Mapping[str, torch.Tensor]) -> torch.Tensor:
        return weights[self.name].t() if self.is_transposed else weights[self.name]


@dataclass(frozen=True)
class ModuleInterface:
    """A module's class. The reference's weights are loaded into it, as a checkpoint's would be."""

    init_arguments: Sequence[Any]
    arguments: Sequence[str]  # the inputs of its forward pass
    weights: Mapping[str, Fingerprint]  # the reference's

    def bind(self, entry: Any, answer: Answer) -> Bound:
        torch.manual_seed(SEED)
        return _Module(entry(*self.init_arguments), self)


class _Module(Bound):
    def __init__(self, module: torch.nn.Module, interface: ModuleInterface) -> None:
        self._module, self._interface, held = module, interface, _held_by(module)
        views = [_View(name, False) for name in held]
        views += [_View(name, True) for name in held if held[name].ndim == 2]
        self._views = {view: Fingerprint.of(view.in_(held)) for view in views}
        # A norm's running statistics are weights only if the reference's result reads some.
        reads_statistics = any("running_" in name for name in interface.weights)
        self._weights = [n for n in weights_of(module) if reads_statistics or "running_" not in n]
        self._as_built: dict[torch.nn.Module, dict[str, Any]] = {}

    def pair_weights(self, pairs_unlike: bool, kept: Collection[str]) -> None:
        theirs = self._interface.weights
        own = {view: x for view, x in self._views.items() if view.name in self._weights}
        self._sources = {view: name for name, view in _paired(theirs, own, pairs_unlike).items()}
        # A copy that `__init__` has made is known by its values, unless they are all the same.
        for (view, found), (name, wanted) in product(self._views.items(), theirs.items()):
            is_free = all(view.name != other.name for other in self._sources)
            if is_free and len(set(wanted.start)) > 1 and found.is_like(wanted):
                self._sources[view] = name
        taken = {view.name for view in self._sources}
        spare = {view.name: x.size for view, x in own.items() if view.name not in taken}
        for name, weight in theirs.items():
            if name not in (*self._sources.values(), *kept) and weight.size <= sum(spare.values()):
                raise Stop(Kind.DECLINED, f"it may hold {name} in another form", input=name)

    def __call__(self, inputs: Mapping[str, Any]) -> Any:
        given = [inputs[name] for name in self._interface.arguments]
        if not self._as_built:
            self._module.to(next(x.device for x in given if isinstance(x, torch.Tensor)))
            self._as_built = {own: _state_of(vars(own)) for own in self._module.modules()}
        with torch.no_grad():
            self._load({view: inputs[name] for view, name in self._sources.items()})
            return self._module(*given)

    def _load(self, weights: Mapping[_View, torch.Tensor]) -> None:
        """With new weights it forgets its earlier calls, since it may keep a form of the old."""

        def holds(view: _View, x: torch.Tensor) -> bool:
            held = view.in_(own)
            return held.numel() == x.numel() and torch.equal(held, x.view_as(held).to(held))

        own = _held_by(self._module)
        if all(view.name in own and holds(view, x) for view, x in weights.items()):
            return
        for module, state in self._as_built.items():
            module.__dict__ = _state_of(state)
        own = _held_by(self._module)
        for view, x in weights.items():
            view.in_(own).copy_(x.view_as(view.in_(own)))


def _held_by(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Its weights, and any other float tensors that its parts hold as buffers or attributes."""
    held = dict(module.named_buffers())
    for prefix, part in module.named_modules():
        held |= {f"{prefix}.{name}".lstrip("."): x for name, x in vars(part).items()}
    others = {n: x for n, x in held.items() if torch.is_tensor(x) and x.is_floating_point()}
    return weights_of(module) | others


def _state_of(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {n: copy.copy(x) if isinstance(x, dict | list) else x for n, x in attributes.items()}


def _paired(
    theirs: Mapping[str, Fingerprint], own: Mapping[_View, Fingerprint], pairs_unlike: bool
) -> dict[str, _View]:
    """The answer's weight for each of the reference's.

    Built under one seed, they start with the same values. That tells more than their names do,
    and names more than their order.
    """
    pairs: dict[str, _View] = {}
    for needs_values, needs_name in product([True, not pairs_unlike], [True, False]):
        for (name, wanted), (view, found) in product(theirs.items(), own.items()):
            is_free = name not in pairs and all(view.name != x.name for x in pairs.values())
            fits = found.is_like(wanted) if needs_values else found.shape == wanted.shape
            if is_free and fits and (view.name == name or not needs_name):
                pairs[name] = view
    return pairs
