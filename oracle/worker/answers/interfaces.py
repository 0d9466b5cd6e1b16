"""Calling an answer on an op's inputs, and the way to do that for a function."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Any, Protocol

import torch

from oracle.declare.calls import signature_of

from .loading import Answer

# A scalar beside the inputs, which changes with the weights. To compare those would be to wait for
# the stream, and so to hide a kernel that does not.
WEIGHTS_KEY = "oracle_weights"


class Bound:
    """An answer that is ready to be called on the inputs, by name."""

    def __call__(self, inputs: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    def require_weights(self, kept: Collection[str]) -> None:
        """Decline a weight that it seems to hold in a form of its own, unless that is `kept`."""

    @property
    def unchecked(self) -> list[str]:
        """What a pass of it does not cover."""
        return []


class Interface(Protocol):
    def bind(self, entry: Any, answer: Answer) -> Bound: ...


@dataclass(frozen=True)
class FunctionInterface:
    """A function that takes the inputs by name or in order, and may be given its outputs too."""

    inputs: Mapping[str, Sequence[str]]  # each one's axes
    outputs: Mapping[str, tuple[Sequence[str], str]]  # and its dtype
    constants: Mapping[str, int]  # of those axes

    def bind(self, entry: Any, answer: Answer) -> Bound:
        parameters, takes_outputs = signature_of(entry).parameters, answer.takes_outputs
        if takes_outputs is None:
            is_open = any(x.kind is x.VAR_POSITIONAL for x in parameters.values())
            needed = sum(
                x.default is x.empty and x.kind < x.VAR_KEYWORD for x in parameters.values()
            )
            takes_outputs = is_open or needed > len(self.inputs)
        names = [*self.inputs, *(self.outputs if takes_outputs else ())]
        by_name = all(name in parameters for name in names) or (
            [x.kind for x in parameters.values()] == [Parameter.VAR_KEYWORD]
        )
        return _Function(entry, self, takes_outputs, by_name)


@dataclass
class _Function(Bound):
    function: Any
    interface: FunctionInterface
    takes_outputs: bool
    by_name: bool

    def __call__(self, inputs: Mapping[str, Any]) -> Any:
        outputs = self._new_outputs(inputs) if self.takes_outputs else {}
        given = [(name, inputs[name]) for name in self.interface.inputs] + [*outputs.items()]
        if self.by_name:
            result = self.function(**dict(given))
        else:
            result = self.function(*(x for _, x in given))
        return outputs or result

    def _new_outputs(self, inputs: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        sizes = dict(self.interface.constants)
        for name, axes in self.interface.inputs.items():
            sizes.update(zip(axes, getattr(inputs[name], "shape", ()), strict=True))
        device = next(x.device for x in inputs.values() if isinstance(x, torch.Tensor))
        return {
            name: torch.empty([sizes[x] for x in axes], dtype=getattr(torch, dtype), device=device)
            for name, (axes, dtype) in self.interface.outputs.items()
        }
