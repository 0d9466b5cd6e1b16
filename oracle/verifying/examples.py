"""A first draft from the examples: their names and dtypes, and a dimension for every axis."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from oracle.declare.arguments import spare_inputs
from oracle.declare.calls import is_module, signature_of
from oracle.declare.inputs import Array, OneOf, Scalar, Size, as_tuple
from oracle.declare.lists import ListOf
from oracle.declare.modules import weights_of
from oracle.declare.op import DeclaredOp, Function
from oracle.errors import OracleError
from oracle.graph.arrays import as_numpy, holds_fp4_pairs, is_array, is_tensor
from oracle.model.case import Case
from oracle.model.dtypes import DTYPES, dtype_name, is_float

from .draft import Guess

MOST_COPIED = 2**22  # elements of a float example
LEAST_SIGNED = 16  # elements
LEAST_MASK = 4  # elements, from which an example of both zeros and ones is taken for a mask


@dataclass(frozen=True)
class Examples:
    """The examples by name. An axis is called "x_1" for `x.shape[1]`, and a list's length "x_n"."""

    given: Mapping[str, Any]  # arrays, lists of arrays, and scalars
    constants: Mapping[int, Any]  # all others, by place
    axes: Mapping[str, Sequence[str]]  # of each array, or of a list's items
    sizes: Mapping[str, tuple[int, ...]]  # each axis's, or its several in a ragged list
    weights: Mapping[str, Any]  # the reference's, if it is a module

    @classmethod
    def of(cls, reference: Function, examples: Sequence[Any]) -> "Examples":
        parameters = signature_of(reference).parameters.values()
        known = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        names = [*known, *(f"x{place}" for place in range(len(known), len(examples)))]
        given, constants, axes, sizes = {}, {}, {}, {}
        for place, (name, value) in enumerate(zip(names, examples, strict=False)):
            value = value.item() if isinstance(value, np.generic) else value
            if not (items := arrays_in(value)) and not isinstance(value, Scalar):
                constants[place] = value
                continue
            given[name] = value
            if len({(x.ndim, x.dtype) for x in items}) > 1:
                raise OracleError(f"the arrays in {name} differ in dtype or rank; pass them apart")
            if any(holds_fp4_pairs(x.dtype) for x in items):
                raise OracleError(
                    f"{name} holds FP4 in pairs. Pass it as `.view(torch.uint8)`, or declare the "
                    'op with an Array of "float4_e2m1fn"'
                )
            if items and not is_array(value):
                sizes[f"{name}_n"] = (len(items),)
            if items:
                axes[name] = [f"{name}_{axis}" for axis in range(items[0].ndim)]
                for axis, own in zip(
                    axes[name], zip(*(x.shape for x in items), strict=True), strict=True
                ):
                    sizes[axis] = own if len(set(own)) > 1 else own[:1]
        if not axes:
            raise OracleError(
                "verify takes a kernel, a reference, and then examples of their inputs"
            )
        weights = weights_of(reference) if is_module(reference) else {}
        return cls(given, constants, axes, sizes, weights)

    @property
    def first(self) -> Any:
        return arrays_in(self.given[next(iter(self.axes))])[0]

    @property
    def framework(self) -> str:
        library = type(self.first).__module__.partition(".")[0]
        return "torch" if is_tensor(self.first) else re.sub("lib$", "", library)

    @property
    def varied(self) -> list[str]:
        """Those that require grad."""
        items = {name: arrays_in(self.given[name])[0] for name in self.axes}
        return [name for name, x in items.items() if getattr(x, "requires_grad", False)]

    @property
    def lengths(self) -> list[str]:
        """The axes that are lists' lengths."""
        return [f"{name}_n" for name in self.axes if not is_array(self.given[name])]

    def shape(self, name: str) -> str:
        """An input's shape as a `Guess` holds it."""
        return " ".join(f"{{{axis}}}" for axis in self.axes[name])

    def counted_by(self, number: int) -> list[Sequence[str]]:
        """Each axis, and each run of an array's axes, that has so many elements."""
        kept = ([x for x in own if self.sizes[x] != (1,)] for own in self.axes.values())
        runs = (own[a:b] for own in kept for a, b in combinations(range(len(own) + 1), 2))
        return [own for own in runs if math.prod(max(self.sizes[x]) for x in own) == number]

    def dtype(self, name: str) -> np.dtype:
        return DTYPES[dtype_name(arrays_in({**self.weights, **self.given}[name])[0].dtype)]

    def case(self, op: DeclaredOp, dims: Mapping[str, int]) -> Case:
        """The examples as a case of an op. The items of a list are all like its first."""
        scalars = {name: own[0] for name, own in op.choices.items()}
        sizes = {**dims, **scalars}
        scalars |= {name: x.size(sizes) for name, x in op.inputs.items() if isinstance(x, Size)}
        given, shapes = {**self.weights, **self.given}, op.shapes(sizes)
        arrays = {name: self.values(name) for name in op.arrays if name in given}
        for name, items in op.lists.items.items():
            arrays |= {own: np.resize(self.values(name), shapes[own]) for own in items}
        return Case({name: arrays[name] for name in op.arrays}, scalars, dict(dims))

    def values(self, name: str) -> np.ndarray:
        """An array's values, or a list's first item's. Of large floats, one row repeats."""
        array = row = arrays_in({**self.weights, **self.given}[name])[0]
        while math.prod(row.shape) > MOST_COPIED and is_float(self.dtype(name)):
            row = row[0]
        return np.broadcast_to(as_numpy(row), array.shape)

    def _unrepeated(self, name: str) -> np.ndarray:
        values = self.values(name)
        return values[(..., *(slice(None if step else 1) for step in values.strides))]

    def sign(self, name: str) -> int:
        """1 or -1 for floats that all have that sign, and are too many for that to be chance."""
        if not is_float(self.dtype(name)) or (values := self._unrepeated(name)).size < LEAST_SIGNED:
            return 0
        return int((values > 0).all()) - int(((values < 0) & np.isfinite(values)).all())

    def guesses(self, dtypes: Any, ranges: Mapping[str, Any]) -> dict[str, Guess]:
        """Each input by itself. `dtypes` are for the first float, and for those of its dtype."""
        guesses, leaders = {}, dict[str, str]()
        for name, value in self.given.items():
            if name not in self.axes:
                guesses[name] = Guess(OneOf, (value,))
                continue
            values, shape = self._unrepeated(name), self.shape(name)
            guess = Guess(Array, (shape, [dtype := values.dtype.name]))
            if dtypes is not None and is_float(values.dtype) and dtype in leaders:
                guess = Guess(Array, (shape,), {"dtype_of": leaders[dtype]})
            elif dtypes is not None and is_float(values.dtype) and not leaders:
                leaders[dtype] = name
                guess = Guess(Array, (shape, [dtype_name(own) for own in as_tuple(dtypes)]))
            if name in ranges:
                guess = guess.with_options(range=tuple(ranges[name]))
            elif _is_a_mask(values):
                guess = guess.with_options(values=[0, 1])
            if specials := _specials(values):
                guess = guess.with_options(specials=specials)
            if not is_array(value):
                ragged = [f"{{{axis}}}" for axis in self.axes[name] if len(self.sizes[axis]) > 1]
                guess = Guess(
                    ListOf, (guess, f"{{{name}_n}}"), {"ragged": ragged} if ragged else {}
                )
            guesses[name] = guess
        return guesses

    def weights_of_kernel(self, kernel: Function, reference: Function) -> list[str]:
        """The arrays that stand for weights of the kernel, which has them in one shape only."""
        if is_module(reference) or not is_module(kernel):
            return []
        return [name for name in spare_inputs(kernel, list(self.given)) if name in self.axes]


def arrays_in(value: Any) -> list[Any]:
    """The arrays that an example consists of, if it is an array or a list of them."""
    items = list(value) if isinstance(value, list | tuple) else [value]
    return items if all(map(is_array, items)) else []


def _is_a_mask(values: np.ndarray) -> bool:
    is_plain = is_float(values.dtype) and values.size >= LEAST_MASK
    return is_plain and values.flat[0] in (0, 1) and np.unique(values).tolist() == [0, 1]


def _specials(values: np.ndarray) -> list[str]:
    if not is_float(values.dtype) or np.isfinite(values).all():
        return []
    found = {"-inf": values == -np.inf, "inf": values == np.inf, "nan": values != values}
    return [name for name, places in found.items() if places.any()]
