"""Calling an answer on an op's inputs, in the way of its benchmark."""

import copy
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from oracle.declare.modules import weights_of
from oracle.model.problem import Kind, Stop

from .loading import Answer

SEED = 42  # under which KernelBench builds both modules
Fingerprint = tuple[tuple[int, ...], int]


class Bound:
    """An answer that is ready to be called on the inputs, by name."""

    def __call__(self, inputs: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    def require_weights_but(self, kept: Collection[str]) -> None:
        """Decline any other weight that it seems to hold in a form of its own."""


class Interface(Protocol):
    def bind(self, entry: Any, answer: Answer) -> Bound: ...


@dataclass(frozen=True)
class FunctionInterface:
    """A function of the inputs in order. It returns its outputs, or is given them last."""

    inputs: Mapping[str, Sequence[str]]  # each one's axes
    outputs: Mapping[str, tuple[Sequence[str], str]]  # and its dtype
    constants: Mapping[str, int]  # of those axes

    def bind(self, entry: Any, answer: Answer) -> Bound:
        return _Function(entry, self, answer.takes_outputs)


@dataclass
class _Function(Bound):
    function: Any
    interface: FunctionInterface
    takes_outputs: bool

    def __call__(self, inputs: Mapping[str, Any]) -> Any:
        given = [inputs[name] for name in self.interface.inputs]
        if not self.takes_outputs:
            return self.function(*given)
        sizes = dict(self.interface.constants)
        for axes, x in zip(self.interface.inputs.values(), given, strict=True):
            sizes.update(zip(axes, getattr(x, "shape", ()), strict=True))
        device = next(x.device for x in given if isinstance(x, torch.Tensor))
        outputs = [
            torch.empty([sizes[axis] for axis in axes], dtype=getattr(torch, dtype), device=device)
            for axes, dtype in self.interface.outputs.values()
        ]
        self.function(*given, *outputs)
        return outputs


@dataclass(frozen=True)
class ModuleInterface:
    """A module's class. The reference's weights are loaded into it, as a checkpoint's would be."""

    init_arguments: Sequence[Any]
    arguments: Sequence[str]  # the inputs of its forward pass
    weights: Mapping[str, Fingerprint]  # the reference's, as it was built

    def bind(self, entry: Any, answer: Answer) -> Bound:
        torch.manual_seed(SEED)
        return _Module(entry(*self.init_arguments), self)


def fingerprint(weight: torch.Tensor) -> Fingerprint:
    """Its shape and a hash of its first values, coarse enough to outlast a cast to 16 bits."""
    start = weight.detach().flatten()[:64].cpu().float()
    return tuple(weight.shape), zlib.crc32(bytes((start.sign() + 1).byte().tolist()))


class _Module(Bound):
    def __init__(self, module: torch.nn.Module, interface: ModuleInterface) -> None:
        self._module, self._interface = module, interface
        own = {name: fingerprint(x) for name, x in weights_of(module).items()}
        self._pairs = _paired(interface.weights, own)
        spare = own.keys() - self._pairs.values()
        self._has_spare = any(name in spare for name, _ in module.named_parameters())
        self._as_built: dict[torch.nn.Module, dict[str, Any]] = {}

    def require_weights_but(self, kept: Collection[str]) -> None:
        for name in self._interface.weights if self._has_spare else ():
            if name not in self._pairs and name not in kept:
                raise Stop(Kind.DECLINED, f"it has no weight like {name}", input=name)

    def __call__(self, inputs: Mapping[str, Any]) -> Any:
        given = [inputs[name] for name in self._interface.arguments]
        if not self._as_built:
            self._module.to(next(x.device for x in given if isinstance(x, torch.Tensor)))
            self._as_built = {own: _state_of(vars(own)) for own in self._module.modules()}
        with torch.no_grad():
            self._load({own: inputs[name] for name, own in self._pairs.items()})
            return self._module(*given)

    def _load(self, weights: Mapping[str, torch.Tensor]) -> None:
        """With new weights it forgets its earlier calls, since it may keep a form of the old."""
        own = weights_of(self._module)
        if all(n in own and torch.equal(own[n], x.to(own[n].dtype)) for n, x in weights.items()):
            return
        for module, state in self._as_built.items():
            module.__dict__ = _state_of(state)
        own = weights_of(self._module)
        for name, x in weights.items():
            own[name].copy_(x)


def _state_of(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {n: copy.copy(x) if isinstance(x, dict | list) else x for n, x in attributes.items()}


def _paired(theirs: Mapping[str, Fingerprint], own: Mapping[str, Fingerprint]) -> dict[str, str]:
    """The answer's weight for each of the reference's.

    Built under one seed, they start with the same values. That tells more than their names do,
    and names more than their order.
    """
    pairs: dict[str, str] = {}
    for needs_values, needs_name in (True, True), (True, False), (False, True), (False, False):
        for name, (shape, values) in theirs.items():
            for other, (own_shape, own_values) in own.items():
                fits = own_shape == shape and (own_values == values or not needs_values)
                is_free = name not in pairs and other not in pairs.values()
                if fits and is_free and (other == name or not needs_name):
                    pairs[name] = other
    return pairs
