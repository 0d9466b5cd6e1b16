"""The kinds of input that an op can take."""

import copy
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from oracle.errors import DeclarationError, require_known, unknown
from oracle.model.dtypes import DTYPES, INTEGERS, dtype_name, has_nan, is_float, is_sub_byte

from .calls import CalledByName
from .sizes import Axis, Shape

SPECIALS = ("-inf", "inf", "nan", "extreme")

ShapeSource = str | Callable[..., tuple[int, ...]]
Scalar = bool | int | float | str | None


def as_tuple(items: Any) -> tuple[Any, ...]:
    """An option that takes a list, as a tuple. A single item may be given without its list."""
    return tuple(items) if isinstance(items, list | tuple | set) else (items,)


class Array:
    """An array that the oracle fills with hard values.

    dtype_of: an earlier input whose dtype it shares.
    range: bounds on its finite values, both included. An end may be a size, such as "cols-1".
    specials: "-inf", "inf", "nan", or "extreme": finite values of every exponent. By default it
        has none, but for -inf if it has no range and holds the logits of a softmax or logsumexp.
    values: the only values that it holds, such as [0, 1] for a mask.
    index_of: a size. The array holds indices below it, as int32 unless `dtypes` says otherwise.
    unique: no index comes twice, in the whole array (True) or along its "last_axis".
    sentinel: a value that some indices are replaced by, such as -100.
    used: a function that names other inputs or dimensions, and returns a mask. The other slots
        hold NaN, or the sentinel, which then appears nowhere else.
    """

    def __init__(
        self,
        shape: ShapeSource,
        dtypes: Sequence[Any] | None = None,
        *,
        dtype_of: str | None = None,
        range: tuple[float | str, float | str] | None = None,
        specials: Sequence[str] | None = None,
        values: Sequence[float] | None = None,
        index_of: str | int | None = None,
        unique: bool | Literal["last_axis"] = False,
        sentinel: int | None = None,
        used: Callable[..., Any] | None = None,
    ) -> None:
        if dtypes is not None and (dtype_of or not as_tuple(dtypes)):
            raise DeclarationError("an Array takes one or more dtypes, or else dtype_of")
        usual = "float32" if index_of is None else "int32"
        self.shape = Shape(shape)
        self.dtypes = tuple(map(dtype_name, as_tuple(usual if dtypes is None else dtypes)))
        self.dtype_of = dtype_of
        self.values = None if values is None else as_tuple(values)
        if self.values is not None and (range or specials or index_of or not self.values):
            raise DeclarationError("values lists one or more, with no range, specials or index_of")
        self.range = _range((min(self.values), max(self.values)) if self.values else range)
        self.has_default_specials = specials is None
        self.specials = () if specials is None else tuple(map(str, as_tuple(specials)))
        self.index_of = None if index_of is None else Axis(str(index_of))
        self.unique, self.sentinel = unique, sentinel
        self.used = None if used is None else CalledByName(used, "used")
        for special in self.specials:
            if special not in SPECIALS:
                raise DeclarationError(unknown("special", special, SPECIALS))
        if self.specials and not any(is_float(DTYPES[name]) for name in self.dtypes):
            raise DeclarationError("only a float Array can have specials")
        if set(self.specials) - {"extreme"} and not any(has_nan(DTYPES[x]) for x in self.dtypes):
            raise DeclarationError(f"{self.dtypes[0]} has no NaN and no infinity, for specials")
        if self.index_of:
            self._check_indices()
        elif unique or sentinel is not None:
            raise DeclarationError("unique and sentinel are for an Array with index_of")

    @property
    def bounds(self) -> list[Axis]:
        """The sizes that bound its values."""
        return [end for end in (self.index_of, *(self.range or ())) if isinstance(end, Axis)]

    def at(self, sizes: Mapping[str, Any]) -> "Array":
        """A copy in which the ends of `range` are numbers, worked out at these sizes."""
        known = copy.copy(self)
        known.range = self.range and tuple(e(sizes) if callable(e) else e for e in self.range)
        return known

    def distinct(self, shape: tuple[int, ...]) -> int:
        """How many of its indices must differ from one another."""
        return math.prod(shape[-1:] if self.unique == "last_axis" else shape if self.unique else ())

    def is_possible(self, sizes: Mapping[str, Any]) -> bool:
        """Whether any array of these sizes can meet its `range`, or `index_of` and `unique`."""
        if not self.bounds or 0 in (shape := self.shape(sizes)):
            return True
        if not self.index_of:
            low, high = self.at(sizes).range
            return low <= high
        count = self.index_of(sizes)
        if count == 0 and self.sentinel is not None:
            return True
        return self.distinct(shape) <= count <= min(np.iinfo(d).max for d in self.dtypes) + 1

    def _check_indices(self) -> None:
        if self.range or not set(self.dtypes) <= set(INTEGERS):
            raise DeclarationError("an Array with index_of has integer dtypes, and no range")
        if any(is_sub_byte(DTYPES[name]) for name in self.dtypes):
            raise DeclarationError("an Array with index_of has integers of 8 bits or more")
        if self.unique not in (False, True, "last_axis"):
            raise DeclarationError(f'unique is True or "last_axis", not {self.unique!r}')
        if self.sentinel is None:
            return
        for dtype in self.dtypes:
            limits = np.iinfo(dtype)
            if type(self.sentinel) is not int or not limits.min <= self.sentinel <= limits.max:
                raise DeclarationError(f"the sentinel {self.sentinel!r} is no {dtype}")

    def __str__(self) -> str:
        text = f"like {self.dtype_of}" if self.dtype_of else "|".join(self.dtypes)
        text += f"[{self.shape}]"
        if self.values:
            text += f", only {' and '.join(map(str, self.values))}"
        if self.index_of:
            text += f", {'unique ' if self.unique else ''}indices of {self.index_of.text}"
        return text if self.sentinel is None else f"{text} or {self.sentinel}"


def _range(ends: Any) -> Any:
    if ends is None:
        return None
    is_pair = isinstance(ends, tuple | list) and len(ends) == 2
    if not is_pair or not (any(isinstance(end, str) for end in ends) or ends[0] <= ends[1]):
        raise DeclarationError(f"range must be (low, high), not {ends!r}")
    return tuple(Axis(end) if isinstance(end, str) else end for end in ends)


class Offsets:
    """The sorted ends of `groups` groups that share `total` items.

    from_zero: the first entry is 0, as in `cu_seqlens`, so there is one group fewer than entries.
    empty: whether some groups are empty.
    """

    def __init__(
        self,
        groups: str,
        total: str,
        *,
        dtype: Any = "int32",
        from_zero: bool = False,
        empty: bool = True,
    ) -> None:
        self.shape, self.total = Shape(groups), Axis(total)
        self.dtype, self.from_zero, self.empty = dtype_name(dtype), from_zero, empty
        if len(self.shape.axes) != 1:
            raise DeclarationError(f"Offsets have one axis, not [{self.shape}]")
        require_known("dtype for Offsets", [self.dtype], ["int32", "int64"])

    def is_possible(self, sizes: Mapping[str, Any]) -> bool:
        groups = self.shape(sizes)[0] - self.from_zero
        return groups >= self.from_zero and (self.empty or groups <= self.total(sizes))

    def __str__(self) -> str:
        return f"{self.dtype}[{self.shape}], ends up to {self.total.text}"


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


class Values:
    """What `build` may return in an array's place, for the oracle to fill with hard values.

    dtypes, dtype_of, range, specials: as for an `Array`, and the same in every case.
    used: a mask that broadcasts to the shape. The other slots hold NaN.
    """

    def __init__(
        self,
        shape: Sequence[int],
        dtypes: Sequence[Any] | None = None,
        *,
        dtype_of: str | None = None,
        range: tuple[float, float] | None = None,
        specials: Sequence[str] | None = None,
        used: np.ndarray | None = None,
    ) -> None:
        self.shape = as_tuple(shape)
        if not all(isinstance(size, int | np.integer) and size >= 0 for size in self.shape):
            raise DeclarationError(f"the shape of Values is a tuple of sizes, not {shape!r}")
        self.spec = Array("", dtypes, dtype_of=dtype_of, range=range, specials=specials)
        if self.spec.bounds:
            raise DeclarationError(f"the range of Values is two numbers, not {range!r}")
        self.used = None if used is None else as_mask("used", used, self.shape)


def as_mask(who: str, given: Any, shape: tuple[int, ...]) -> np.ndarray:
    mask = np.asarray(given)
    pairs = zip(reversed(mask.shape), reversed(shape), strict=False)
    if mask.dtype != bool or mask.ndim > len(shape) or any(a not in (1, b) for a, b in pairs):
        raise DeclarationError(
            f"{who} gives {mask.dtype}{list(mask.shape)}, not a bool mask that broadcasts to "
            f"{list(shape)}"
        )
    return np.broadcast_to(mask, shape)


class BuiltArray:
    """An array that an op's `build` returns, as it was in one small case.

    It has a `dtype` of its own, or else `values` says how the oracle fills it.
    """

    def __init__(self, example: np.ndarray | Values) -> None:
        self.ndim = len(example.shape)
        self.values = example.spec if isinstance(example, Values) else None
        self.dtype = None if isinstance(example, Values) else example.dtype

    def __str__(self) -> str:
        dtype = str(self.values).removesuffix("[]") if self.values else self.dtype
        return f"built, {dtype} of rank {self.ndim}"


class BuiltScalar:
    """A scalar that an op's `build` returns."""

    def __str__(self) -> str:
        return "built, a scalar"


Shaped = Array | Offsets | Derived
ArrayInput = Shaped | BuiltArray
Input = ArrayInput | OneOf | Size | BuiltScalar


def counted_size(spec: Input) -> Axis | None:
    """The size that an input tells the kernel: a `Size` itself, or the total of `Offsets`."""
    if isinstance(spec, Offsets):
        return spec.total
    return spec.size if isinstance(spec, Size) else None


def size_names(spec: Input) -> list[str]:
    """The names of the dimensions and integer scalars in an input's declaration."""
    sizes = list(spec.shape.axes) if isinstance(spec, Shaped) else []
    if isinstance(spec, Array):
        sizes += spec.bounds
    elif count := counted_size(spec):
        sizes.append(count)
    return [name for size in sizes for name in size.names]
