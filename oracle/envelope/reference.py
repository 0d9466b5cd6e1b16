"""From a reference to the graph that the envelope bounds: traced, and ready for its allowances."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from typing import Any

import jax
import numpy as np

from oracle.declare.op import DeclaredOp
from oracle.errors import DeclarationError, TooLarge, Undecided, about
from oracle.graph import Arrays, ArrayType, Graph
from oracle.graph.tracing import NeedsValues, Untraceable
from oracle.model.case import Case
from oracle.model.dtypes import passes_32_bits

from .allowances import rewritten
from .allowances.scalars import find_scalar_errors
from .cost import LARGEST_ARRAY
from .excerpts import with_excerpts
from .languages import Reader


@dataclass
class ReferenceTracer:
    """Traces one reference, and remembers what lets it skip work at the next shape.

    Only its first graph is traced with jit, unless that has loops or draws. Without jit, JAX may
    bracket a gradient's additions differently, which moves its bounds by a rounding.
    """

    reader: Reader = field(default_factory=Reader)
    needs_jit: bool | None = None  # by its first graph
    steady: set[Hashable] = field(default_factory=set)  # settings that magnify no scalar's error

    def graph(
        self,
        call: Callable[[dict[str, float], dict[str, Any]], Any],
        types: Mapping[str, ArrayType],
        scalars: Mapping[str, Any],
        grad: Sequence[str] = (),
        setting: Hashable = None,
        values: Arrays | None = None,
        x64: bool = False,
    ) -> Graph:
        """Trace call(scalars to replace, arrays). With no `values`, it may raise `NeedsValues`."""
        may_loop = self.needs_jit is not False

        def traced(replaced: dict[str, float]) -> Graph:
            options = {"grad": grad, "may_loop": may_loop, "x64": x64}
            return rewritten(self.reader.trace(partial(call, replaced), types, values, **options))

        graph = traced({})
        if self.needs_jit is None:
            self.needs_jit = graph.has_loops or bool(graph.draws)
        if setting not in self.steady and not find_scalar_errors(graph, scalars, traced):
            self.steady.add(setting)
        if setting in self.steady or not graph.unroll:
            return graph

        def unroll() -> Graph:
            find_scalar_errors(graph.unrolled, scalars, lambda replaced: traced(replaced).unrolled)
            return graph.unrolled

        return replace(graph, unroll=cache(unroll))


def graph_of(op: DeclaredOp, grad: tuple[str, ...], case: Case, **dims: int) -> Graph:
    """An op's graph at a case's shapes, or at those with `dims` in place of the case's own."""
    shapes = op.shapes({**case.dims, **case.scalars, **dims})
    types = tuple((n, (shapes.get(n, a.shape), a.dtype)) for n, a in case.arrays.items())
    # With their spellings, since 1, 1.0 and True are equal but do not trace alike.
    scalars = tuple((n, repr(v), v) for n, v in case.scalars.items())

    def traced(x64: bool) -> Graph:
        graph = as_written(x64)
        return _with_excerpts(graph, folded) if (folded := case.folded) else graph

    def as_written(x64: bool) -> Graph:
        if graph := _trace(op, grad, types, scalars, x64):
            return graph
        if any(case.arrays[name].shape != shape for name, (shape, _) in types):
            raise Undecided("the reference's Python looks at its inputs' values, and it has none")
        for values in _values_to_offer(case):
            if graph := _trace(op, grad, types, scalars, x64, _Values(values)):
                return graph
        raise TooLarge("the reference's Python looks at the values of a huge input")

    if any(map(passes_32_bits, case.arrays.values())):
        # In 64 bits, unless the reference's floats would then be finer than it means them to be.
        with suppress(DeclarationError):
            if not _has_float64(wide := traced(x64=True)):
                return wide
    return traced(x64=bool(jax.enable_x64.value))


_with_excerpts = lru_cache(maxsize=32)(with_excerpts)


def _values_to_offer(case: Case) -> Iterator[Arrays]:
    """torch works out all that follows from them, so folded arrays come only if they must."""
    yield {name: x for name, x in case.arrays.items() if name not in case.folded}
    if case.folded:
        yield {name: x for name, x in case.arrays.items() if x.size <= LARGEST_ARRAY}


def _has_float64(graph: Graph) -> bool:
    return any(
        node.dtype == np.float64 and node.primitive != "constant" for node in graph.every_node
    )


class _Values:
    """A case's arrays as a key. They are never written, so their identities stand for them."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays, self._key = dict(arrays), tuple(map(id, arrays.values()))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Values) and self._key == other._key


@lru_cache(maxsize=128)  # enough for the next subject to find most of a sweep
def _trace(
    op: DeclaredOp,
    grad: tuple[str, ...],
    types: tuple[tuple[str, ArrayType], ...],
    spelt_scalars: tuple[tuple[str, str, Any], ...],
    x64: bool,
    values: _Values | None = None,
) -> Graph | None:
    """None if it needs the `values`."""
    scalars = {name: value for name, _, value in spelt_scalars}

    def call(replaced: dict[str, float], arrays: dict[str, Any]) -> Any:
        own = {name: replaced.get(name, x) for name, x in scalars.items()}
        keywords = {name: x for name, x in replaced.items() if name not in scalars}
        return op.reference(arrays | own, **keywords)

    # Sizes are left out of the setting, or nearly every case would be traced twice.
    chosen = (x for x in spelt_scalars if x[0] in op.choices or isinstance(x[2], float))
    setting, known = (grad, *chosen), op.reference.defaults | scalars
    op.tracer = op.tracer or ReferenceTracer(Reader(op.languages, op.writes))
    with about(op.name):
        try:
            arrays = values.arrays if values else None
            return op.tracer.graph(call, dict(types), known, grad, setting, arrays, x64)
        except NeedsValues:
            return None
        except Untraceable:
            if op.is_guessed:
                raise Undecided("the reference refuses it") from None
            raise
