"""A kernel that claims to compute an op."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .dims import Dim
from .shapes import OfSizes

FRAMEWORKS = ("torch", "jax", "numpy")
LAYOUTS: tuple[str, ...] = (
    "contiguous",
    "padded",
    "odd_pitch",
    "transposed",
    "stepped",
    "unaligned",
    "far",
)


@dataclass(frozen=True, eq=False)
class Subject:
    """Made by `Op.subject`, which describes the fields. It stays callable."""

    function: Callable[..., Any]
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
    mutates: tuple[str, ...]
    grad: tuple[str, ...]
    deterministic: bool
    narrowing: tuple[str, ...]  # how its domain differs from the op's, in words

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


class Caller:
    """Passes inputs by name where a function has all their names, and otherwise in order."""

    def __init__(self, function: Callable[..., Any], names: list[str]) -> None:
        self.function, self.names = function, names
        try:
            self.signature = inspect.signature(function)
        except (TypeError, ValueError):  # a builtin
            self.signature = inspect.signature(lambda *args, **kwargs: None)
        parameters = self.signature.parameters
        self.by_name = all(
            name in parameters and parameters[name].kind != inspect.Parameter.POSITIONAL_ONLY
            for name in names
        )

    def __call__(self, inputs: Mapping[str, Any], **extra: Any) -> Any:
        return self._apply(self.function, inputs, extra)

    def check(self, extra: tuple[str, ...] = ()) -> None:
        """Raise TypeError if a call with these extra keywords would not fit."""
        self._apply(self.signature.bind, dict.fromkeys(self.names), dict.fromkeys(extra))

    def _apply(self, to: Callable[..., Any], inputs: Mapping[str, Any], extra: Any) -> Any:
        if self.by_name:
            return to(**inputs, **extra)
        return to(*(inputs[name] for name in self.names), **extra)
