"""The kinds of input that an op can take."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from oracle.dtypes import DTYPES, dtype_name, is_float
from oracle.errors import DeclarationError, unknown

from .shapes import Axis, Shape

SPECIALS = ("-inf", "inf", "nan", "extreme")

ShapeSource = str | Callable[..., tuple[int, ...]]
Scalar = bool | int | float | str | None


def as_tuple(items: Any) -> tuple[Any, ...]:
    """A list of names, where one name alone may go without its list."""
    return tuple(items) if isinstance(items, list | tuple | set) else (items,)


class Array:
    """An array that the oracle fills with hard values.

    `dtype_of` names an earlier input whose dtype it shares. `range` bounds its finite values.
    `specials` adds "-inf", "inf", "nan", or "extreme": finite values of every exponent.
    """

    def __init__(
        self,
        shape: ShapeSource,
        dtypes: Sequence[Any] | None = None,
        *,
        dtype_of: str | None = None,
        range: tuple[float, float] | None = None,
        specials: Sequence[str] = (),
    ) -> None:
        if dtypes is not None and (dtype_of or not as_tuple(dtypes)):
            raise DeclarationError("an Array takes one or more dtypes, or else dtype_of")
        if range is not None and (len(range) != 2 or not range[0] <= range[1]):
            raise DeclarationError(f"range must be (low, high), not {range!r}")
        self.shape = Shape(shape)
        self.dtypes = tuple(map(dtype_name, as_tuple("float32" if dtypes is None else dtypes)))
        self.dtype_of = dtype_of
        self.range = range
        self.specials = tuple(map(str, as_tuple(specials)))
        for special in self.specials:
            if special not in SPECIALS:
                raise DeclarationError(unknown("special", special, SPECIALS))
        if self.specials and not any(is_float(DTYPES[name]) for name in self.dtypes):
            raise DeclarationError("only a float Array can have specials")

    def __str__(self) -> str:
        return (
            f"{f'like {self.dtype_of}' if self.dtype_of else '|'.join(self.dtypes)}[{self.shape}]"
        )


class Offsets:
    """The sorted int32 ends of `groups` groups that share `total` items. Some groups are empty."""

    def __init__(self, groups: str, total: str) -> None:
        self.shape = Shape(groups)
        self.total = Axis(total)
        if len(self.shape.axes) != 1:
            raise DeclarationError(f"Offsets have one axis, not [{self.shape}]")

    def __str__(self) -> str:
        return f"int32[{self.shape}], ends up to {self.total.text}"


class Derived:
    """Any array that `build(rng, dims, **earlier_inputs)` returns. It names the inputs it needs."""

    def __init__(self, shape: ShapeSource, build: Callable[..., Any]) -> None:
        if not callable(build):
            raise DeclarationError(f"Derived needs a function of (rng, dims), not {build!r}")
        self.shape = Shape(shape)
        self.build = build
        parameters = inspect.signature(build).parameters
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        self.needs = None if takes_all else list(parameters)[2:]

    def __str__(self) -> str:
        return f"derived[{self.shape}]"


class OneOf:
    """A scalar or flag. Shapes can use an integer one as they use a dimension."""

    def __init__(self, *values: Scalar) -> None:
        if not values or not all(isinstance(value, Scalar) for value in values):
            raise DeclarationError(f"OneOf takes numbers, strings, flags or None, not {values!r}")
        self.values = values

    def __str__(self) -> str:
        return "|".join(map(str, self.values))


class Size:
    """The size of a dimension, as a Python integer."""

    def __init__(self, size: str) -> None:
        self.size = Axis(size)

    def __str__(self) -> str:
        return f"the size {self.size.text}"


ArrayInput = Array | Offsets | Derived
Input = ArrayInput | OneOf | Size
