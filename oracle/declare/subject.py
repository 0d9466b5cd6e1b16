"""A subject as it is declared: a kernel that claims to compute an op, with its known faults."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from oracle.errors import DeclarationError
from oracle.model.names import ANY_COTANGENT, is_cotangent

from .arguments import Backward, FunctionOfInputs
from .inputs import Array, as_tuple
from .sizes import Dim, FunctionOfSizes

FRAMEWORKS = ("torch", "jax", "numpy", "cupy", "wgpu")
DEVICES = ("cpu", "cuda", "gpu")  # "gpu" is any accelerator


@dataclass(frozen=True)
class KnownFault:
    """One fault for a subject's `xfail`. Any other fault still fails.

    reason: what is wrong, in words.
    kind: the failure's kind, such as "value" or "input_modified".
    cause: a cause that its explanation finds, such as "past_2_31".
    place: an output, an input, or a source line such as "kernels.py:42", or a list of them. If it
        names one wrong output, it must name all that the fault makes wrong.
    """

    reason: str
    _: KW_ONLY
    kind: str | None = None
    cause: str | None = None
    place: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.reason, str) or not self.reason.strip():
            raise DeclarationError(
                f"xfail takes the reason for a known fault, in words, not {self.reason!r}"
            )
        is_listed = isinstance(self.place, str | Sequence)
        names = [self.kind or "", self.cause or "", *(self.places if is_listed else [self.place])]
        if not all(isinstance(name, str) for name in names):
            raise DeclarationError(f"xfail: the kind, cause and place of {self!r} must be names")

    @property
    def places(self) -> tuple[str, ...]:
        return as_tuple(self.place)

    @property
    def names_one(self) -> bool:
        """Whether it describes a particular fault. With only a reason, it excuses every fault."""
        return bool(self.kind or self.cause or self.places)


KnownFaults = str | KnownFault | Sequence[str | KnownFault]


def device_type(device: str) -> str:
    """A device without its index or model: "cuda", for "cuda:1" or "cuda (NVIDIA H100)"."""
    return device.partition(" ")[0].partition(":")[0]


@dataclass(frozen=True, eq=False)
class Subject:
    """A kernel as `Op.subject` declares it, still callable. `name` and `function` are public."""

    forward: FunctionOfInputs
    backward: Backward | None
    name: str
    file: str
    framework: str
    device: str | None
    requires: tuple[str, ...]
    dims: Mapping[str, Dim]
    dtypes: Mapping[str, tuple[str, ...]]
    layouts: Mapping[str, tuple[str, ...]]
    supports: FunctionOfSizes | None
    out: tuple[str, ...]
    scratch: Mapping[str, Array]
    params: tuple[Mapping[str, Any], ...]  # one empty set, if it has none
    mutates: tuple[str, ...]
    writes: tuple[str, ...]  # the results that it leaves in its inputs
    grad: tuple[str, ...]
    deterministic: bool
    same_bits_as: str | None
    claims: tuple[str, ...]
    xfail: Mapping[str, tuple[KnownFault, ...]]  # by device; "" stands for every device
    gate_cases: int | None  # how many cases the gate runs, if not the whole sweep
    narrowing: tuple[str, ...]  # how its domain differs from the op's, in words

    @property
    def function(self) -> Callable[..., Any]:
        return self.forward.function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward.function(*args, **kwargs)

    def layouts_of(self, name: str) -> tuple[str, ...]:
        """The layouts of an input, an `out` buffer or a cotangent, with the usual one first."""
        return self.layouts.get(name) or self.layouts[ANY_COTANGENT]

    def may_change(self, name: str) -> bool:
        every_cotangent = is_cotangent(name) and ANY_COTANGENT in self.mutates
        return every_cotangent or name in (*self.mutates, *self.writes)

    def keywords(self, params: Mapping[str, Any]) -> list[str]:
        """The buffers and params to pass to the forward pass: all but those only for `backward`."""
        later = self.backward.parameters if self.backward else ()
        shared = [n for n in (*self.scratch, *params) if n not in later or self.forward.takes(n)]
        return [*self.out, *shared]
