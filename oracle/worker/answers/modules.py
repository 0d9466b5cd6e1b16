"""Calling an answer that is a module, with the reference's weights in it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from oracle.declare.modules import weights_of
from oracle.model.problem import Kind, Stop

from .interfaces import WEIGHTS_KEY, Bound
from .loading import Answer
from .weights import Fingerprint, FirstBuild, LaterBuild

SEED = 42  # under which KernelBench builds both modules


@dataclass(frozen=True)
class ModuleInterface:
    """A module's class. It is built anew for each set of the reference's weights."""

    init_arguments: Sequence[Any]
    arguments: Sequence[str]  # the inputs of its forward pass
    weights: Mapping[str, Fingerprint]  # the reference's

    def bind(self, entry: Any, answer: Answer) -> Bound:
        return _Module(entry, self)


class _Module(Bound):
    def __init__(self, kind: Any, interface: ModuleInterface) -> None:
        self._kind, self._interface, self._key = kind, interface, None
        self._module = self._built(first := FirstBuild(interface.weights))
        self._targets, self._generators = first.targets(self._module), first.generators
        self._spare = first.spare(self._module, self._targets.values())

    def require_weights(self, kept: Collection[str]) -> None:
        for name, weight in self._interface.weights.items():
            if name not in (*self._targets, *kept) and weight.size <= self._spare:
                raise Stop(Kind.DECLINED, f"it may hold {name} in another form", input=name)

    @property
    def unchecked(self) -> list[str]:
        names = ", ".join(name for name, target in self._targets.items() if not target.is_alike)
        return [f"its own initial {names}, which the reference's replaced"] if names else []

    def __call__(self, inputs: Mapping[str, Any]) -> Any:
        given = [inputs[name] for name in self._interface.arguments]
        with torch.no_grad():
            if self._key != inputs[WEIGHTS_KEY]:
                self._key, self._module = inputs[WEIGHTS_KEY], self._with_weights(inputs)
                self._module.to(next(x.device for x in given if isinstance(x, torch.Tensor)))
            return self._module(*given)

    def _with_weights(self, inputs: Mapping[str, Any]) -> torch.nn.Module:
        if not (values := {target: inputs[name] for name, target in self._targets.items()}):
            return self._module
        module = self._built(LaterBuild(values, self._generators))
        held = weights_of(module)
        for target, weight in values.items():
            if target.holder:
                target.fill(held[target.holder], weight)
        return module

    def _built(self, build: FirstBuild | LaterBuild) -> torch.nn.Module:
        with torch.random.fork_rng([]), torch.enable_grad():
            torch.default_generator.manual_seed(SEED)
            with build.watching():
                return self._kind(*self._interface.init_arguments)
