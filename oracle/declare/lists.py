"""Lists of arrays. Each possible item is an input, which is empty where the list is shorter."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from oracle.errors import DeclarationError, require_known

from .inputs import Array, Input, Size, as_tuple, size_names
from .sizes import Dim, Shape

USUAL_LENGTH, MOST_LENGTH = 4, 32
_SHARES = 1, 0.4, 0.9, 0.1, 0.7, 0.5, 0.2  # of a ragged dimension's size, item by item


class ListOf:
    """A list of arrays, such as a grouped matmul takes.

    length: the dimension that counts them. It goes up to 4 unless `dims` says otherwise.
    ragged: dimensions in which they differ. Lists of one length agree in those, item by item.
    """

    def __init__(self, item: Array, length: str, *, ragged: Sequence[str] = ()) -> None:
        if not isinstance(item, Array) or item.bounds or not str(length).isidentifier():
            raise DeclarationError(
                'ListOf takes an Array with no size in its bounds, and a name: ListOf(Array("n"), '
                '"groups")'
            )
        self.item, self.length, self.ragged = item, length, as_tuple(ragged)
        require_known("dimension in ragged:", self.ragged, item.shape.names)

    def __str__(self) -> str:
        ragged = f", ragged in {' and '.join(self.ragged)}" if self.ragged else ""
        return f"a list of {self.length} × {self.item}{ragged}"


class Lists:
    """An op's lists, spelt out: its `inputs` with each item, and its `dims` with theirs."""

    def __init__(self, inputs: Mapping[str, Input | ListOf], dims: Mapping[str, Dim]) -> None:
        lists = {name: spec for name, spec in inputs.items() if isinstance(spec, ListOf)}
        self.ragged = {name for spec in lists.values() for name in spec.ragged}
        self.items: dict[str, list[str]] = {}
        self.inputs: dict[str, Input] = {}
        self.dims = dict(dims)
        self.names = [n for x in lists.values() for n in (x.length, *size_names(x.item))]
        for name, spec in inputs.items():
            if isinstance(spec, ListOf):
                self._add(name, spec)
            elif isinstance(spec, Array) and spec.dtype_of in self.items:
                self.inputs[name] = _changed(spec, dtype_of=self.items[spec.dtype_of][0])
            else:
                self.inputs[name] = spec

    def spelt_out(self, names: Iterable[str]) -> tuple[str, ...]:
        """These inputs, with its items in place of each list."""
        return tuple(own for name in names for own in self.items.get(name, [name]))

    def gathered(self, names: Iterable[str]) -> list[str]:
        """The reverse: the names by which a function takes these inputs."""
        owners = {own: n for n, items in self.items.items() for own in (*items, _length(n))}
        return list(dict.fromkeys(owners.get(name, name) for name in names))

    def packed(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """These inputs' values, with each list's items in a list."""
        return {
            name: [inputs[own] for own in self.items[name][: inputs[_length(name)]]]
            if name in self.items
            else inputs[name]
            for name in self.gathered(inputs)
        }

    def unused(self, scalars: Mapping[str, Any]) -> set[str]:
        """The inputs that no function is passed: lists' lengths, and the items past those."""
        rest = (items[scalars[_length(name)] :] for name, items in self.items.items())
        return {*map(_length, self.items), *(name for own in rest for name in own)}

    def _add(self, name: str, spec: ListOf) -> None:
        dim = self.dims.get(spec.length, Dim())
        most = max(dim.values) if dim.values else dim.max or max(USUAL_LENGTH, dim.least)
        if most > MOST_LENGTH:
            raise DeclarationError(f"{name} may have up to {MOST_LENGTH} items, not {most}")
        self.dims[spec.length] = replace(dim, max=most)
        self.items[name] = items = [f"{name}[{index}]" for index in range(most)]
        leader = spec.item.dtype_of and self.spelt_out([spec.item.dtype_of])[0]
        for index, own in enumerate(items):
            shape = Shape(partial(self._shape, spec, index))
            self.inputs[own] = _changed(spec.item, shape=shape, dtype_of=leader)
            leader = leader or own
        self.inputs[_length(name)] = Size(spec.length)

    def _shape(self, spec: ListOf, index: int, every_size: Mapping[str, Any]) -> tuple[int, ...]:
        sizes = dict(every_size)
        if index >= sizes[spec.length]:
            return (0,) * max(len(spec.item.shape(sizes)), 1)
        for turn, name in enumerate(sorted(self.ragged)):
            # One item has the dimension's whole size.
            place = (index + turn + sizes[name]) % sizes[spec.length]
            sizes[name] = _share_of(self.dims.get(name, Dim()), sizes, name, place)
        return spec.item.shape(sizes)


def _share_of(dim: Dim, sizes: Mapping[str, Any], name: str, place: int) -> int:
    wanted, step = sizes[name] * _SHARES[place % len(_SHARES)], dim.step(sizes)
    near = dim.values or [int(-(-max(wanted, dim.least) // step) * step)]
    return min((n for n in near if n >= wanted and dim.admits(n, sizes)), default=sizes[name])


def _length(name: str) -> str:
    return f"len({name})"


def _changed(spec: Array, **members: Any) -> Array:
    vars(new := copy.copy(spec)).update(members)
    return new
