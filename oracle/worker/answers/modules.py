"""Calling an answer that is a module, with the reference's weights in it."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.modules.module import (
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
)

from oracle.declare.modules import weights_of

from .interfaces import Bound
from .loading import Answer
from .pairing import Fingerprint, View, pairing

SEED = 42  # under which KernelBench builds both modules


@dataclass(frozen=True)
class ModuleInterface:
    """A module's class. The reference's weights are loaded into it, as a checkpoint's would be."""

    init_arguments: Sequence[Any]
    arguments: Sequence[str]  # the inputs of its forward pass
    weights: Mapping[str, Fingerprint]  # the reference's

    def bind(self, entry: Any, answer: Answer) -> Bound:
        return _Module(entry, self)


class _Module(Bound):
    def __init__(self, kind: Any, interface: ModuleInterface) -> None:
        self._kind, self._interface = kind, interface
        self._module, self._made = self._built({})
        held = _held_by(self._module)
        views = [View(name, False) for name in held]
        views += [View(name, True) for name in held if held[name].ndim == 2]
        # A norm's running statistics are weights only if the reference's result reads some.
        reads_statistics = any("running_" in name for name in interface.weights)
        views = [view for view in views if reads_statistics or "running_" not in view.name]
        self._views = {view: Fingerprint.of(view.in_(held)) for view in views}
        self._weights = [*weights_of(self._module)]
        self._as_built: dict[torch.nn.Module, dict[str, Any]] = {}

    def pair_weights(self, pairs_unlike: bool, kept: Collection[str]) -> None:
        theirs, earliest_first = self._interface.weights, sorted(self._views, key=self._when_made)
        own = self._views, earliest_first, self._weights
        self._sources, self._copies = pairing(theirs, *own, pairs_unlike, kept)

    def __call__(self, inputs: Mapping[str, Any]) -> Any:
        given = [inputs[name] for name in self._interface.arguments]
        device = next(x.device for x in given if isinstance(x, torch.Tensor))
        if not self._as_built:
            self._module.to(device)
            self._as_built = {own: _state_of(vars(own)) for own in self._module.modules()}
        with torch.no_grad():
            self._load(inputs, device)
            return self._module(*given)

    def _built(self, weights: Mapping[View, torch.Tensor]) -> tuple[torch.nn.Module, list[str]]:
        """A new module, and its parts in order. Each gets these weights as soon as it is made."""
        made = []

        def fill(parent: torch.nn.Module, name: str, part: Any) -> None:
            if type(parent) is self._kind and part is not None:
                made.append(name)
                held = {"": part} if torch.is_tensor(part) else _held_by(part)
                _copy(weights, {f"{name}.{own}".rstrip("."): x for own, x in held.items()})

        with (
            register_module_module_registration_hook(fill),
            register_module_parameter_registration_hook(fill),
            torch.random.fork_rng([]),
        ):
            torch.manual_seed(SEED)
            return self._kind(*self._interface.init_arguments), made

    def _when_made(self, view: View) -> int:
        return [*self._made, part := view.name.partition(".")[0]].index(part)

    def _load(self, inputs: Mapping[str, Any], device: torch.device) -> None:
        """With new weights it forgets its earlier calls, since it may keep a form of the old.

        If it holds further tensors, which `__init__` may work out from them, it is built anew.
        """

        def holds(view: View, x: torch.Tensor) -> bool:
            held = view.in_(own)
            return held.numel() == x.numel() and torch.equal(held, x.view_as(held).to(held))

        own, weights = _held_by(self._module), {v: inputs[n] for v, n in self._sources.items()}
        if all(view.name in own and holds(view, x) for view, x in weights.items()):
            return
        if {view.name for view in self._views} - {view.name for view in weights}:
            self._module = self._built(weights)[0].to(device)
        else:
            for module, state in self._as_built.items():
                module.__dict__ = _state_of(state)
        own = _held_by(self._module)
        # A copy has not followed its weight if `__init__` has filled that only after making it.
        for view, name in self._copies.items():
            is_new = not Fingerprint.of(inputs[name]).is_like(self._interface.weights[name])
            if is_new and Fingerprint.of(view.in_(own)) == self._views[view]:
                weights[view] = inputs[name]
        _copy(weights, own)


def _copy(weights: Mapping[View, torch.Tensor], held: Mapping[str, torch.Tensor]) -> None:
    for view, x in weights.items():
        own = held.get(view.name)  # which `__init__` may have yet to make, or to reshape
        if (
            own is not None
            and own.numel() == x.numel()
            and (own.ndim == 2 or not view.is_transposed)
        ):
            view.in_(held).copy_(x.reshape(view.in_(held).shape))


def _held_by(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Its weights, and any other float tensors that its parts hold as buffers or attributes."""
    held = dict(module.named_buffers())
    for prefix, part in module.named_modules():
        held |= {f"{prefix}.{name}".lstrip("."): x for name, x in vars(part).items()}
    others = {n: x for n, x in held.items() if torch.is_tensor(x) and x.is_floating_point()}
    return weights_of(module) | others


def _state_of(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {n: copy.copy(x) if isinstance(x, dict | list) else x for n, x in attributes.items()}
