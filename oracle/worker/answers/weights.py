"""Giving a module other weights while it is built, so that all its `__init__` does applies to them.

A first build finds the call that makes each weight. Later builds put new values in its result.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from itertools import product
from typing import Any, NamedTuple, Self
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.nn import init
from torch.overrides import TorchFunctionMode, wrap_torch_function

from oracle.declare.modules import weights_of
from oracle.emulators.cuda.tensors import forwards

KEPT_VALUES = 64
_DRAWS = "uniform_", "normal_"  # the endings of functions that fill a tensor at random
_CASTS = "to", "cuda", "cpu", "float", "double", "half", "bfloat16"
_UNCOUNTED = "set_", "copy_"  # the guard on allocations calls these too, in some builds only


class Call(NamedTuple):
    """A call of torch in `__init__`, by what it shares with the same call in another build."""

    function: str
    size: int  # of its result
    turn: int  # how many calls like it came before


class Fingerprint(NamedTuple):
    """A weight as it was built: its shape without the ones, its first values and its sum."""

    shape: tuple[int, ...]
    start: list[float]
    total: float | None  # None in 16 bits, whose rounding moves it
    made_by: str | None = None  # the function that wrote it last

    @classmethod
    def of(cls, weight: Tensor, made_by: str | None = None) -> Self:
        total = float(weight.detach().sum()) if weight.itemsize > 2 else None
        return cls(tuple(n for n in weight.shape if n != 1), _start_of(weight), total, made_by)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return len(set(self.start)) == 1

    def fits(self, x: Tensor) -> bool:
        """Whether a tensor holds its values, but for a reshape or a cast to 16 bits."""
        if x.numel() != self.size or not np.allclose(_start_of(x), self.start, 2**-7, 1e-7):
            return False
        ours, theirs = self.total, Fingerprint.of(x).total
        if ours is None or theirs is None:
            return True
        usual = abs(ours) + math.sqrt(self.size) * max(map(abs, self.start))
        return abs(ours - theirs) <= 1e-5 * usual


class Target(NamedTuple):
    """Where a weight goes: into a call's result, and into the module's tensor if it is paired."""

    call: Call | None
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    holder: str | None = None
    is_alike: bool = True  # whether the module builds it with the reference's values

    def fill(self, tensor: Tensor, weight: Tensor) -> None:
        tensor.detach().as_strided(self.shape, self.strides).copy_(weight.reshape(self.shape))


class _Build(TorchFunctionMode):
    """Counts the calls that give a float tensor."""

    def __init__(self) -> None:
        super().__init__()
        self._counts = Counter[tuple[str, int]]()

    @contextmanager
    def watching(self) -> Iterator[Self]:
        """A truncated normal counts as one call, since it draws again wherever a value is large."""
        truncated: Callable[..., Any] = init._no_grad_trunc_normal_
        as_one = wrap_torch_function(lambda x, *_, **__: [x])(truncated)
        with patch.object(init, "_no_grad_trunc_normal_", as_one), self:
            yield self

    @forwards
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        result = first = next(iter([*args, kwargs.get("tensor")]))
        is_draw = name.endswith(_DRAWS) and _has_floats(first)
        if not (is_draw and self._skips(self._next(name, first))):
            result = func(*args, **kwargs)
        if _has_floats(result) and name not in _UNCOUNTED:
            self._made(call := self._next(name, result), first, result)
            self._counts[call.function, call.size] += 1
        return result

    def _next(self, name: str, result: Tensor) -> Call:
        return Call(name, result.numel(), self._counts[name, result.numel()])

    def _skips(self, call: Call) -> bool:
        return False

    def _made(self, call: Call, operand: Any, result: Tensor) -> None:
        raise NotImplementedError


class FirstBuild(_Build):
    """Under one seed an answer draws the reference's own values, which show what is what."""

    def __init__(self, weights: Mapping[str, Fingerprint]) -> None:
        super().__init__()
        starts = Counter(tuple(x.start) for x in weights.values())  # alike in a copied layer
        self._weights, self._drawn = weights, dict[str, tuple[Target, Tensor]]()
        self._telling = {
            name: x
            for name, x in weights.items()
            if not x.is_constant and starts[tuple(x.start)] == 1
        }
        self._writes: dict[int, tuple[Call, Tensor]] = {}  # the last, by the tensor's address
        self.generators: dict[Call, Tensor] = {}  # torch's random state after each of those

    def fingerprint(self, weight: Tensor) -> Fingerprint:
        call = self._last_write(weight)
        return Fingerprint.of(weight, call.function if call else None)

    def targets(self, module: torch.nn.Module) -> dict[str, Target]:
        """Each weight's, if it has one. What no call has drawn is paired with a module's tensor.

        A constant must start at the same value. Names tell more than order does.
        """
        targets = {name: target for name, (target, _) in self._drawn.items()}
        held = self._undrawn(module).items()
        views = [*held, *((name, x.t()) for name, x in held if x.ndim == 2)]
        for needs_name, (name, wanted), (holder, x) in product(
            (True, False), self._weights.items(), views
        ):
            is_taken = name in targets or any(holder == own.holder for own in targets.values())
            if is_taken or (needs_name and holder != name):
                continue
            is_alike, shape = wanted.fits(x), tuple(n for n in x.shape if n != 1)
            if is_alike or (shape == wanted.shape and not wanted.is_constant):
                targets[name] = Target(self._last_write(x), x.shape, x.stride(), holder, is_alike)
        return targets

    def spare(self, module: torch.nn.Module, targets: Collection[Target]) -> int:
        """The elements of the module's tensors that stand for no weight."""
        taken = {target.holder for target in targets}
        return sum(x.numel() for name, x in self._undrawn(module).items() if name not in taken)

    def _last_write(self, x: Tensor) -> Call | None:
        return self._writes.get(x.data_ptr(), (None,))[0]

    def _undrawn(self, module: torch.nn.Module) -> dict[str, Tensor]:
        """Its parameters, and then its buffers, but for those that hold a draw of a weight."""
        drawn = {self._last_write(x) for _, x in self._drawn.values()}
        # A norm's running statistics are weights only if the reference's result reads some.
        reads_statistics = any("running_" in name for name in self._weights)
        held = sorted(weights_of(module).items(), key=lambda own: not own[1].requires_grad)
        return {
            name: x.detach()
            for name, x in held
            if self._last_write(x) not in drawn and (reads_statistics or "running_" not in name)
        }

    def _made(self, call: Call, operand: Any, result: Tensor) -> None:
        is_in_place = call.function.endswith("_") and not call.function.endswith("__")
        if not is_in_place and self._last_write(result):  # a view
            return
        earlier = call.function in _CASTS and self._last_write(operand)
        self._writes[result.data_ptr()] = earlier or call, result
        self.generators[call] = torch.get_rng_state()
        if "empty" not in call.function:  # whose memory may hold an earlier module's values
            for name, wanted in self._telling.items():
                if self._may_make(name, call) and wanted.fits(result):
                    self._drawn[name] = Target(call, result.shape, result.stride()), result

    def _may_make(self, name: str, call: Call) -> bool:
        """The first call with a weight's values makes it, or the first like the reference's last.

        That may be a clamp, which changes no initial value but would change hard ones.
        """
        if name not in self._drawn:
            return True
        first = self._drawn[name][0].call
        return first is not None and first.function != self._weights[name].made_by == call.function


class LaterBuild(_Build):
    """Fills each weight's target. It skips a draw that would be overwritten, which may be slow."""

    def __init__(self, values: Mapping[Target, Tensor], generators: Mapping[Call, Tensor]) -> None:
        super().__init__()
        self._values = {target.call: (target, x) for target, x in values.items()}
        self._generators = generators

    def _skips(self, call: Call) -> bool:
        return call in self._values

    def _made(self, call: Call, operand: Any, result: Tensor) -> None:
        if call in self._values:
            target, weight = self._values[call]
            target.fill(result, weight)
            torch.set_rng_state(self._generators[call])


def _start_of(x: Tensor) -> list[float]:
    return x.detach()[(slice(KEPT_VALUES),) * x.ndim].flatten()[:KEPT_VALUES].tolist()


def _has_floats(x: Any) -> bool:
    is_dense = torch.is_tensor(x) and x.layout == torch.strided and not x.is_meta
    return is_dense and x.is_floating_point() and x.numel() > 0
