"""Giving a module other weights while it is built, so that all its `__init__` does applies to them.

A first build finds the step that makes each weight. Later builds put new values in its result.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from oracle.declare.modules import weights_of

KEPT_VALUES = 64
_DRAWS = "uniform_", "normal_"  # how the names end of those that fill a tensor in place
_BY_GUARDS = "set_", "copy_"  # which they call too, so no count of these is steady

Step = tuple[str, int, int]  # a function, the size of its result, and how many such came before


class Fingerprint(NamedTuple):
    """A weight as it was built: its shape without the ones, and its first values."""

    shape: tuple[int, ...]
    start: list[float]

    @classmethod
    def of(cls, weight: Tensor) -> Self:
        corner = weight.detach()[(slice(KEPT_VALUES),) * weight.ndim]
        return cls(
            tuple(n for n in weight.shape if n != 1), corner.flatten()[:KEPT_VALUES].tolist()
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_drawn(self) -> bool:
        """Whether its values differ, and so tell it from any other tensor."""
        return len(set(self.start)) > 1

    def is_like(self, other: "Fingerprint") -> bool:
        """Whether both hold the same values, but for a reshape or a cast to 16 bits."""
        return self.size == other.size and np.allclose(self.start, other.start, 2**-7, 1e-7)


class Place(NamedTuple):
    """Where a weight goes: into a step's result, and into the module's tensor if it is paired."""

    step: Step | None
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    holder: str | None = None
    is_alike: bool = True  # whether the module builds it with the reference's values

    def fill(self, target: Tensor, weight: Tensor) -> None:
        target.detach().as_strided(self.shape, self.strides).copy_(weight.reshape(self.shape))


class _Steps(TorchFunctionMode):
    """Names each call that gives a float tensor of a weight's size."""

    def __init__(self, weights: Mapping[str, Fingerprint]) -> None:
        super().__init__()
        self._sizes, self._counts = {x.size for x in weights.values()}, Counter[tuple[str, int]]()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        target = next(iter([*args, kwargs.get("tensor")])) if name.endswith(_DRAWS) else None
        if not (torch.is_tensor(target) and self._skips(self._next(name, target))):
            target = func(*args, **kwargs)
        is_float = torch.is_tensor(target) and target.is_floating_point()
        if is_float and name not in _BY_GUARDS and target.numel() in self._sizes:
            self._took(step := self._next(name, target), target)
            self._counts[step[:2]] += 1
        return target

    def _next(self, name: str, result: Tensor) -> Step:
        return name, result.numel(), self._counts[name, result.numel()]

    def _skips(self, step: Step) -> bool:
        return False

    def _took(self, step: Step, result: Tensor) -> None:
        raise NotImplementedError


class FirstBuild(_Steps):
    """Under one seed an answer draws the reference's own values, which show what is what."""

    def __init__(self, weights: Mapping[str, Fingerprint]) -> None:
        super().__init__(weights)
        self._weights, self._drawn = weights, dict[str, tuple[Place, Tensor]]()
        self._last_writes: dict[int, tuple[Step, Tensor]] = {}  # by address, which the tensor holds
        self.generators: dict[Step, Tensor] = {}  # torch's random state after each step

    def places(self, module: torch.nn.Module) -> dict[str, Place]:
        """Each weight's, if it has one. What no step has drawn is paired with a module's tensor.

        A constant must start at the same value. Names tell more than order does.
        """
        places = {name: place for name, (place, _) in self._drawn.items()}
        held = self._undrawn(module)
        views = [(name, x) for name, x in held.items()]
        views += [(name, x.t()) for name, x in held.items() if x.ndim == 2]
        for needs_name, (name, wanted), (holder, x) in product(
            (True, False), self._weights.items(), views
        ):
            if name in places or holder in (own.holder for own in places.values()):
                continue
            is_alike = (found := Fingerprint.of(x)).is_like(wanted)
            fits = is_alike or (wanted.is_drawn and found.shape == wanted.shape)
            if fits and (holder == name or not needs_name):
                step, _ = self._last_writes.get(x.data_ptr(), (None, None))
                places[name] = Place(step, tuple(x.shape), x.stride(), holder, is_alike)
        return places

    def spare(self, module: torch.nn.Module, places: Collection[Place]) -> int:
        """The elements of the module's tensors that stand for no weight."""
        taken = {place.holder for place in places}
        return sum(x.numel() for name, x in self._undrawn(module).items() if name not in taken)

    def _undrawn(self, module: torch.nn.Module) -> dict[str, Tensor]:
        """Its parameters, and then its buffers, but for those that hold a draw of a weight."""
        drawn = {x.data_ptr() for _, x in self._drawn.values()}
        # A norm's running statistics are weights only if the reference's result reads some.
        reads_statistics = any("running_" in name for name in self._weights)
        held = sorted(weights_of(module).items(), key=lambda own: not own[1].requires_grad)
        return {
            name: x.detach()
            for name, x in held
            if x.data_ptr() not in drawn and (reads_statistics or "running_" not in name)
        }

    def _took(self, step: Step, result: Tensor) -> None:
        self.generators[step], function = torch.get_rng_state(), step[0]
        is_in_place = function.endswith("_") and not function.endswith("__")
        if not is_in_place and result.data_ptr() in self._last_writes:  # a view
            return
        self._last_writes[result.data_ptr()] = step, result
        found = Fingerprint.of(result)
        for name, wanted in self._weights.items():
            if name not in self._drawn and wanted.is_drawn and found.is_like(wanted):
                self._drawn[name] = Place(step, tuple(result.shape), result.stride()), result


class LaterBuild(_Steps):
    """Fills each weight's place. It skips a draw that would be overwritten, which may be slow."""

    def __init__(
        self,
        weights: Mapping[str, Fingerprint],
        values: Mapping[Place, Tensor],
        generators: Mapping[Step, Tensor],
    ) -> None:
        super().__init__(weights)
        self._values = {place.step: (place, x) for place, x in values.items()}
        self._generators = generators

    def _skips(self, step: Step) -> bool:
        return step in self._values

    def _took(self, step: Step, result: Tensor) -> None:
        if step in self._values:
            place, weight = self._values[step]
            place.fill(result, weight)
            torch.set_rng_state(self._generators[step])
