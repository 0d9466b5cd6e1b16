"""An op's reference, traced at a case's shapes."""

from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np

from oracle.declare.op import DeclaredOp
from oracle.errors import DeclarationError, about
from oracle.graph import ArrayType, Graph
from oracle.graph.tracing import trace
from oracle.model.case import Case
from oracle.model.dtypes import passes_32_bits

from .allowances.scalars import allow_rounded_scalars

_loops: dict[DeclaredOp, bool] = {}  # whether a reference had any when it was first traced
_steady: set[tuple[Any, ...]] = set()  # scalars whose rounding nothing magnifies


def graph_of(op: DeclaredOp, grad: tuple[str, ...], case: Case, **dims: int) -> Graph:
    """`dims` are sizes to take in place of the case's own."""
    shapes = op.shapes({**case.dims, **case.scalars, **dims})
    types = tuple((n, (shapes.get(n, a.shape), a.dtype)) for n, a in case.arrays.items())
    # With their spellings, since 1, 1.0 and True are equal but do not trace alike.
    scalars = tuple((n, repr(v), v) for n, v in case.scalars.items())
    traced = partial(_trace, op, grad, types, scalars, unroll=op.unrolls_loops)
    if any(map(passes_32_bits, case.arrays.values())):
        # In 64 bits, unless the reference's floats would then be finer than it means them to be.
        with suppress(DeclarationError):
            if not _has_float64(wide := traced(x64=True)):
                return wide
    return traced(x64=False)


def _has_float64(graph: Graph) -> bool:
    return any(node.dtype == np.float64 and node.primitive != "constant" for node in graph.nodes)


@lru_cache(maxsize=128)  # enough for the next subject to find most of a sweep
def _trace(
    op: DeclaredOp,
    grad: tuple[str, ...],
    types: tuple[tuple[str, ArrayType], ...],
    spelt_scalars: tuple[tuple[str, str, Any], ...],
    unroll: bool,
    x64: bool,
) -> Graph:
    scalars = {name: value for name, _, value in spelt_scalars}

    def traced(moved: dict[str, float]) -> Graph:
        values = {name: moved.get(name, x) for name, x in scalars.items()}
        keywords = {name: x for name, x in moved.items() if name not in scalars}
        return trace(
            lambda arrays: op.reference(arrays | values, **keywords),
            dict(types),
            grad,
            _loops.get(op, True),
            unroll,
            x64,
        )

    with about(op.name):
        graph = traced({})
    _loops.setdefault(op, graph.has_loops)
    # Sizes are left out, or nearly every case would be traced twice.
    chosen = (x for x in spelt_scalars if x[0] in op.choices or isinstance(x[2], float))
    setting = op, grad, tuple(chosen)
    if setting not in _steady and not allow_rounded_scalars(
        graph, op.reference.defaults | scalars, traced
    ):
        _steady.add(setting)
    return graph
