"""The elements that count: an input's `used` slots, and the specified part of an output."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from oracle.declare.calls import CalledByName
from oracle.declare.inputs import Array, as_mask
from oracle.declare.op import DeclaredOp, Output
from oracle.envelope.evaluate import true_values
from oracle.envelope.reference import graph_of
from oracle.errors import DeclarationError, describe
from oracle.graph import Graph
from oracle.model.case import Case
from oracle.model.dtypes import has_nan, is_float

from .values import Shape


def used_slots(op: DeclaredOp, name: str, known: Mapping[str, Any]) -> np.ndarray | None:
    """An input's `used` mask, if it declares one. `known` has a case's inputs and dimensions."""
    spec = op.arrays[name]
    if not isinstance(spec, Array) or not spec.used:
        return None
    return _mask(f"{op.name}: {name}'s used", spec.used, known, known[name].shape)


def with_unused_slots(op: DeclaredOp, case: Case) -> Case:
    """The case with NaN, or an index array's sentinel, in each slot that is not used."""
    arrays = dict(case.arrays)
    for name, spec in op.arrays.items():
        used = used_slots(op, name, {**case.dims, **case.scalars, **arrays})
        if used is not None and isinstance(spec, Array):
            if spec.sentinel is None and not has_nan(arrays[name].dtype):
                raise DeclarationError(f"{op.name}: {name} has no NaN for its unused slots")
            filler = np.nan if spec.sentinel is None else spec.sentinel
            arrays[name] = np.where(used, arrays[name], np.array(filler, arrays[name].dtype))
    return replace(case, arrays=arrays)


def with_specified(op: DeclaredOp, graph: Graph, case: Case) -> Case:
    """The case with its outputs' masks, and with cotangents of 0 for unspecified elements."""
    known = {**case.dims, **case.scalars, **case.arrays}
    masks = {
        name: _mask(f"{op.name}: {name}'s where", output.where, known, graph.outputs[name].shape)
        for name, output in op.outputs.items()
        if isinstance(output, Output) and name in graph.outputs
    }
    cotangents = {
        name: np.where(masks[name], array, np.zeros((), array.dtype)) if name in masks else array
        for name, array in case.cotangents.items()
    }
    return replace(case, specified=masks, cotangents=cotangents)


def require_unused_unread(op: DeclaredOp, case: Case) -> None:
    """Raise if unused slots' NaN reaches an output: wrong kernels would pass, and right fail."""

    def nans(arrays: Mapping[str, np.ndarray]) -> dict[str, int]:
        outputs = true_values(graph_of(op, (), case), arrays).items()
        return {n: int((np.isnan(x) & case.specified.get(n, True)).sum()) for n, x in outputs}

    known = {**case.dims, **case.scalars, **case.arrays}
    filled = {
        name: np.where(used, array, np.ones((), array.dtype))
        for name, array in case.arrays.items()
        if is_float(array.dtype) and (used := used_slots(op, name, known)) is not None
    }
    if not filled:
        return
    # An input that is written in place keeps its unused slots.
    found = {n: count for n, count in nans(case.arrays).items() if n not in op.writes}
    if any(found.values()):
        without = nans({**case.arrays, **filled})
        for output in (name for name, count in found.items() if without[name] < count):
            raise DeclarationError(
                f"{op.name}: the NaN in the unused slots of {' or '.join(filled)} reaches the "
                f"reference's {output}. Mask it with jnp.where, since 0 * NaN is NaN; or if it is "
                "meant to be there, leave it out with Output(where=...)."
            )


def _mask(who: str, function: CalledByName, known: Mapping[str, Any], shape: Shape) -> np.ndarray:
    try:
        mask = np.asarray(function(known))
    except Exception as error:
        raise DeclarationError(f"{who} fails: {describe(error)}") from None
    return as_mask(who, mask, shape)
