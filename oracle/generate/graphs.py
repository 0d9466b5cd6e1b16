"""An op's reference, traced at a case's shapes."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

from oracle.declare.op import Op
from oracle.declare.validate import about
from oracle.envelope.graph import ArrayType, Graph
from oracle.envelope.scalars import mark_sensitive_constants, nudge
from oracle.envelope.tracing import trace
from oracle.errors import DeclarationError

from .case import Case

_loops: dict[Op, bool] = {}  # whether a reference had any when it was first traced
_steady: set[tuple[Any, ...]] = set()  # scalars whose rounding nothing magnifies
_rolled: dict[Op, bool] = {}


def keep_rolled(op: Op, rolled: bool) -> None:
    """Whether its loops stay closed, since it may be judged by a rule that never looks inside."""
    _rolled[op] = rolled


def graph_of(op: Op, grad: tuple[str, ...], case: Case, **dims: int) -> Graph:
    """`dims` are sizes to take in place of the case's own."""
    shapes = op.shapes({**case.dims, **case.scalars, **dims})
    types = tuple((n, (shapes.get(n, a.shape), a.dtype)) for n, a in case.arrays.items())
    # With their spellings, since 1, 1.0 and True are equal but do not trace alike.
    scalars = tuple((n, repr(v), v) for n, v in case.scalars.items())
    return _trace(op, grad, types, scalars, unroll=not _rolled.get(op))


@lru_cache(maxsize=128)  # enough for the next subject to find most of a sweep
def _trace(
    op: Op,
    grad: tuple[str, ...],
    types: tuple[tuple[str, ArrayType], ...],
    spelt_scalars: tuple[tuple[str, str, Any], ...],
    unroll: bool,
) -> Graph:
    scalars = {name: value for name, _, value in spelt_scalars}

    def traced(values: dict[str, Any]) -> Graph:
        return trace(
            lambda arrays: op.reference(arrays | values),
            dict(types),
            grad,
            _loops.get(op, True),
            unroll,
        )

    with about(op.name):
        graph = traced(scalars)
    _loops.setdefault(op, graph.has_loops)
    nudged = {name: nudge(value) for name, value in scalars.items()}
    choices = op, grad, tuple(x for x in spelt_scalars if x[0] in op.choices)
    if nudged != scalars and choices not in _steady:
        with suppress(DeclarationError):  # the reference takes only the values declared
            if mark_sensitive_constants(graph, traced(nudged)):
                return graph
        _steady.add(choices)
    return graph
