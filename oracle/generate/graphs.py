"""An op's reference, traced at a case's shapes."""

from functools import lru_cache
from typing import Any

from oracle.declare.op import Op
from oracle.declare.validate import about
from oracle.envelope.graph import ArrayType, Graph
from oracle.envelope.tracing import trace

from .case import Case

_loops: dict[Op, bool] = {}  # whether a reference had any when it was first traced


def graph_of(op: Op, grad: tuple[str, ...], case: Case, **dims: int) -> Graph:
    """`dims` are sizes to take in place of the case's own."""
    shapes = op.shapes({**case.dims, **case.scalars, **dims})
    types = tuple((n, (shapes.get(n, a.shape), a.dtype)) for n, a in case.arrays.items())
    # With their spellings, since 1, 1.0 and True are equal but do not trace alike.
    return _trace(op, grad, types, tuple((n, repr(v), v) for n, v in case.scalars.items()))


@lru_cache(maxsize=64)
def _trace(
    op: Op,
    grad: tuple[str, ...],
    types: tuple[tuple[str, ArrayType], ...],
    spelt_scalars: tuple[tuple[str, str, Any], ...],
) -> Graph:
    scalars = {name: value for name, _, value in spelt_scalars}
    with about(op.name):
        graph = trace(
            lambda arrays: op.reference(arrays | scalars), dict(types), grad, _loops.get(op, True)
        )
    _loops.setdefault(op, graph.has_loops)
    return graph
