"""A kernel that claims to compute an op."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .calls import Backward, Caller
from .dims import Dim
from .inputs import Array
from .known_faults import KnownFault
from .results import ANY_COTANGENT, is_cotangent
from .shapes import OfSizes

FRAMEWORKS = ("torch", "jax", "numpy", "cupy", "wgpu")
DEVICES = ("cpu", "cuda", "gpu")  # "gpu" is any accelerator
CLAIMS = ("batch_invariant", "cuda_graph")
LAYOUTS: tuple[str, ...] = (
    "contiguous",
    "padded",
    "odd_pitch",
    "transposed",
    "stepped",
    "unaligned",
    "far",
)
COTANGENT_LAYOUTS = (*LAYOUTS, "broadcast")


def device_type(device: str) -> str:
    """ "cuda", of "cuda:1" or "cuda (NVIDIA H100)"."""
    return device.partition(" ")[0].partition(":")[0]


@dataclass(frozen=True, eq=False)
class Subject:
    """Made by `Op.subject`. It stays callable. Only `name` and `function` are public."""

    forward: Caller
    backward: Backward | None
    name: str
    file: str
    framework: str
    device: str | None
    requires: tuple[str, ...]
    dims: Mapping[str, Dim]
    dtypes: Mapping[str, tuple[str, ...]]
    layouts: Mapping[str, tuple[str, ...]]
    supports: OfSizes | None
    out: tuple[str, ...]
    scratch: Mapping[str, Array]
    params: tuple[Mapping[str, Any], ...]  # one empty set, if it has none
    mutates: tuple[str, ...]
    writes: tuple[str, ...]  # the results that it leaves in its inputs
    grad: tuple[str, ...]
    deterministic: bool
    same_bits_as: str | None
    claims: tuple[str, ...]
    batch_dims: tuple[str, ...]  # along which it claims to be batch invariant
    xfail: Mapping[str, tuple[KnownFault, ...]]  # by device; "" stands for every device
    gate_cases: int | None  # if not the whole sweep
    narrowing: tuple[str, ...]  # how its domain differs from the op's, in words
    trusted: bool = False  # it is the op's `agrees_with`, so what is on trial is the reference

    @property
    def function(self) -> Callable[..., Any]:
        return self.forward.function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward.function(*args, **kwargs)

    def layouts_of(self, name: str) -> tuple[str, ...]:
        """Those of an input, an `out` buffer or a cotangent, with the usual one first."""
        return self.layouts.get(name) or self.layouts[ANY_COTANGENT]

    def may_change(self, name: str) -> bool:
        every_cotangent = is_cotangent(name) and ANY_COTANGENT in self.mutates
        return every_cotangent or name in (*self.mutates, *self.writes)

    def keywords(self, params: Mapping[str, Any]) -> list[str]:
        """What its forward pass gets beside the inputs: all but what only `backward` asks for."""
        later = self.backward.parameters if self.backward else ()
        shared = [n for n in (*self.scratch, *params) if n not in later or self.forward.takes(n)]
        return [*self.out, *shared]
