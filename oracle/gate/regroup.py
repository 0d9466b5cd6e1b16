"""Putting a case's rows into another batch: fewer of them, more, or in another order."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oracle.cases import Domain
from oracle.cases.fill import fill_inputs, recipe_like, with_layouts
from oracle.cases.masks import with_specified
from oracle.declare.inputs import Array, Derived, Offsets, Size
from oracle.declare.op import DeclaredOp
from oracle.envelope.reference import graph_of
from oracle.errors import DeclarationError
from oracle.model.case import Case

Shapes = Mapping[str, tuple[int, ...]]
Axes = dict[str, int | None]  # of the arrays that change with the batch; None if not row by row


@dataclass(frozen=True)
class Rows:
    """Where the indices of `dim` lie in a case's arrays."""

    domain: Domain
    dim: str
    inputs: Axes
    outputs: Axes
    sizes: Mapping[str, int]  # the scalars that grow with the rows, and by how much for each

    @classmethod
    def of(cls, domain: Domain, case: Case, dim: str) -> "Rows | None":
        """Find the rows of a case. None if its inputs do not come apart into rows."""
        op, grad, count = domain.op, domain.subject.grad, case.dims[dim]
        if not count or _is_pointed_into(op, dim):
            return None
        with suppress(DeclarationError):  # `build`, or the reference, may take no other size
            tiled = np.tile(np.arange(count), 2)
            shapes, scalars = _outline(op, case, {**case.dims, dim: len(tiled)})
            inputs = _axes(_shapes(case), shapes, count)
            sizes = {
                name: value // count
                for name, value in case.scalars.items()
                if type(value) is int and value % count == 0 and scalars.get(name) == 2 * value
            }
            if inputs and None not in inputs.values():
                rows = cls(domain, dim, inputs, {}, sizes)
                graphs = (graph_of(op, grad, x) for x in (case, rows._inputs(case, tiled)))
                before, after = ({n: x.shape for n, x in g.outputs.items()} for g in graphs)
                outputs = _axes(before, after, count)
                if all(outputs.get(name, 0) is not None for name in case.cotangents):
                    return replace(rows, outputs=outputs)
        return None

    @property
    def may_repeat(self) -> bool:
        specs = (self.domain.op.arrays[name] for name in self.inputs)
        return not any(isinstance(spec, Array) and spec.unique is True for spec in specs)

    @property
    def stay_valid(self) -> bool:
        """Whether any batch of the rows is in the domain. With a user's builder it may not be."""
        op = self.domain.op
        return not (op.builder or any(isinstance(x, Derived) for x in op.arrays.values()))

    def regrouped(self, case: Case, order: np.ndarray) -> Case:
        """A case made of the rows that `order` lists, in the subject's usual layouts."""
        op, subject = self.domain.op, self.domain.subject
        cotangents = _taken(case.cotangents, self.outputs, order, case.dims[self.dim])
        new = replace(self._inputs(case, order), cotangents=cotangents)
        graph = graph_of(op, subject.grad, new)
        return with_layouts(subject, graph, with_specified(op, graph, new), {})

    def results(
        self, outputs: Mapping[str, np.ndarray], case: Case, order: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Those of a case's outputs that have rows, with the rows that `order` lists."""
        own = {name: x for name, x in outputs.items() if self.outputs.get(name) is not None}
        return _taken(own, self.outputs, order, case.dims[self.dim])

    def _inputs(self, case: Case, order: np.ndarray) -> Case:
        return replace(
            case,
            arrays=_taken(case.arrays, self.inputs, order, case.dims[self.dim]),
            scalars={**case.scalars, **{n: k * len(order) for n, k in self.sizes.items()}},
            dims={**case.dims, self.dim: len(order)},
            repeat=None,
        )


def _is_pointed_into(op: DeclaredOp, dim: str) -> bool:
    """Whether indices or offsets count these rows, and so would name others in another batch."""
    specs = op.inputs.values()
    sizes = [size for spec in specs if isinstance(spec, Array) for size in spec.bounds]
    sizes += [spec.total for spec in specs if isinstance(spec, Offsets)]
    sizes += [axis for spec in specs if isinstance(spec, Offsets) for axis in spec.shape.axes]
    return any(dim in size.names for size in sizes)


def _outline(
    op: DeclaredOp, case: Case, dims: Mapping[str, int]
) -> tuple[Shapes, Mapping[str, Any]]:
    """The shapes of such a case at other sizes, and the scalars that may follow from those."""
    if op.builder:
        built = fill_inputs(op, replace(recipe_like(op, case), dims=dims))
        return _shapes(built), built.scalars
    sizes = {**dims, **case.scalars}
    return op.shapes(sizes), {n: x.size(sizes) for n, x in op.inputs.items() if isinstance(x, Size)}


def _shapes(case: Case) -> Shapes:
    return {name: array.shape for name, array in case.arrays.items()}


def _axes(before: Shapes, doubled: Shapes, count: int) -> Axes:
    """The axis along which each array grows when `count` rows become twice as many."""

    def axis(old: tuple[int, ...], new: tuple[int, ...]) -> int | None:
        grown = [at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b]
        in_rows = len(grown) == 1 and new[grown[0]] == 2 * old[grown[0]]
        return grown[0] if in_rows and old[grown[0]] % count == 0 else None

    return {n: axis(shape, doubled[n]) for n, shape in before.items() if shape != doubled[n]}


def _taken(
    arrays: Mapping[str, np.ndarray], axes: Axes, order: np.ndarray, count: int
) -> dict[str, np.ndarray]:
    def take(array: np.ndarray, axis: int | None) -> np.ndarray:
        if axis is None:
            return array
        each = array.shape[axis] // count
        return np.take(array, (order[:, None] * each + np.arange(each)).ravel(), axis)

    return {name: take(array, axes.get(name)) for name, array in arrays.items()}
