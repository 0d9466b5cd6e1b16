"""Tracing a reference in whichever language it is written."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oracle.declare.languages import Languages
from oracle.errors import DeclarationError
from oracle.graph import Arrays, ArrayType, Graph
from oracle.graph.tracing import NeedsValues, Read, trace
from oracle.model.dtypes import DTYPES, is_float

from .evaluate import true_values
from .reads import require_settled

Function = Callable[[dict[str, Any]], Any]
Types = Mapping[str, ArrayType]
COMPARED, MOST_COMPARED = 8, 2**16  # graphs of a reference that is both JAX and torch; elements


@dataclass
class Reader:
    """Traces one reference. `writes` are the inputs in which a torch one may leave results."""

    languages: Languages = field(default_factory=Languages)
    writes: Sequence[str] = ()
    compared: int = 0

    def trace(
        self, function: Function, types: Types, values: Arrays | None, **options: Any
    ) -> Graph:
        """`options` are those of `trace`. With no `values`, it may raise `NeedsValues`."""
        errors = []
        for name in self.languages.names:
            try:
                graph = self._in(name, function, types, values, **options)
            except DeclarationError as error:
                errors.append(error)
                continue
            if errors:
                self.languages = Languages(self.languages.names[::-1])
            elif self.languages.is_open and self.compared < COMPARED:
                self._require_one_meaning(function, types)
            return graph
        raise errors[-1 if self.languages.is_open else 0]

    def _in(
        self, language: str, function: Function, types: Types, values: Arrays | None, **options: Any
    ) -> Graph:
        if language == "jax":
            return trace(function, types, **options)
        reads: list[Read] = []
        options["x64"] = True  # torch's integers have 64 bits
        graph = trace(self._as_jax(function, reads, values), types, **options)
        if values and any(read.has_floats for read in reads):
            require_settled(*self.reads(function, types, values, only_floats=True), values)
        return graph

    def _as_jax(self, function: Function, reads: list[Read], values: Arrays | None) -> Function:
        from oracle.graph.from_torch import call_torch  # which imports torch

        return lambda arrays: call_torch(function, arrays, reads, values, self.writes)

    def reads(
        self, function: Function, types: Types, values: Arrays, only_floats: bool = False
    ) -> tuple[Graph, list[np.ndarray]]:
        """The graph of the values that a torch reference's Python looks at, and what it saw."""
        reads: list[Read] = []

        def looked_at(arrays: dict[str, Any]) -> list[Any]:
            self._as_jax(function, reads, values)(arrays)
            reads[:] = [read for read in reads if read.has_floats or not only_floats]
            return [read.value for read in reads]

        return trace(looked_at, types, (), False, x64=True), [read.seen for read in reads]

    def _require_one_meaning(self, function: Function, types: Types) -> None:
        """Raise if a function that both languages take means something else in each."""
        if max((math.prod(shape) for shape, _ in types.values()), default=0) > MOST_COMPARED:
            types = {name: (tuple(min(n, 8) for n in x), t) for name, (x, t) in types.items()}
        # In float32, so that only the meaning can differ.
        types = {n: (x, DTYPES["float32"] if is_float(t) else t) for n, (x, t) in types.items()}
        try:
            graphs = [self._in(name, function, types, None) for name in self.languages.names]
        except (DeclarationError, NeedsValues):
            self.languages = Languages(self.languages.names)
            return
        self.compared, rng = self.compared + (graphs[0].largest > 1), np.random.default_rng(0)
        arrays = {n: rng.uniform(0, 2, shape).astype(dtype) for n, (shape, dtype) in types.items()}
        ours, theirs = ([*true_values(graph, arrays).values()] for graph in graphs)
        if len(ours) == len(theirs) and all(map(_are_close, ours, theirs)):
            return
        raise DeclarationError(
            "the reference runs as JAX and as torch, and means something else in each. Call a "
            "function of the library that you mean, such as torch.var, or give oracle.op framework="
        )


def _are_close(x: np.ndarray, y: np.ndarray) -> bool:
    x, y = x.astype(float), y.astype(float)
    size = np.abs(x[np.isfinite(x)]).max(initial=0)
    return x.shape == y.shape and np.allclose(x, y, 0, size * 1e-6, equal_nan=True)
