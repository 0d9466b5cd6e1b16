"""Asking whether the reference, and the kernel's wrapper, take some sizes."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from oracle.cases.fill import fill_inputs
from oracle.declare.inputs import Size
from oracle.declare.op import DeclaredOp
from oracle.declare.targets import Check
from oracle.envelope.draws.inversions import has_negative_weights
from oracle.envelope.evaluate import true_values
from oracle.envelope.reference import graph_of
from oracle.errors import DeclarationError, OracleError, TooLarge, Undecided
from oracle.gate.requests import load_request
from oracle.graph import Graph
from oracle.model.case import Case, Recipe, Tuning
from oracle.model.dtypes import is_float
from oracle.model.problem import Kind, Problem
from oracle.worker.client import Worker
from oracle.worker.messages import ArraySpec, CaseRequest

MOST_FILLED = 2**22  # elements, in a case that is made for a probe
MOST_EVALUATED = 2**18  # and in one whose values are worked out

Dims = Mapping[str, int]


@dataclass
class ReferenceProbe:
    """Traces an op at other sizes than its `example`'s."""

    op: DeclaredOp
    example: Case
    too_large: list[Dims] = field(default_factory=list)

    def is_defined(self, dims: Dims) -> bool:
        return self.op.is_defined_at({**self.example.scalars, **dims})

    def takes(self, dims: Dims) -> bool:
        """True also where it is too costly to tell."""
        if not self.is_defined(dims):
            return False
        if any(all(dims[name] >= n for name, n in own.items()) for own in self.too_large):
            return True
        try:
            self._trace(dims)
        except DeclarationError:
            return False
        except TooLarge as error:
            self.too_large += [] if isinstance(error, Undecided) else [dict(dims)]
        return True

    def is_alike(self, dims: Dims) -> bool:
        """Whether it traces by the shapes alone, to about as many steps as at the example's."""
        if self.too_large:
            return False
        try:
            theirs, ours = (self._by_shapes(own).steps for own in (self.example.dims, dims))
        except OracleError as error:
            self.too_large += [dict(dims)] if type(error) is TooLarge else []
            return False
        return self.is_defined(dims) and abs(ours - theirs) <= 2 + theirs / 10

    def filled(
        self, dims: Dims, choices: Mapping[str, Any] = {}, most: int = MOST_FILLED
    ) -> Case | None:
        """A case with mild values, unless it would be large. `choices` are dtypes or scalars."""
        op, arrays = self.op, self.example.arrays
        scalars = {name: choices.get(name, self.example.scalars[name]) for name in op.choices}
        if sum(map(math.prod, op.shapes({**scalars, **dims}).values())) > most:
            return None
        dtypes = {name: choices.get(name, arrays[name].dtype.name) for name in op.dtype_choices}
        floats = (name for name in op.filled if is_float(arrays[name].dtype))
        return fill_inputs(op, Recipe(dims, scalars, dtypes, {}, dict.fromkeys(floats, "positive")))

    def needs_positive(self, name: str, dims: Dims) -> bool:
        """Whether it is undefined for negative values of an input, and not for positive ones."""

        def is_undefined(case: Case) -> bool:
            graph = graph_of(self.op, (), case)
            has_nan = any(np.isnan(x).any() for x in true_values(graph, case.arrays).values())
            return has_nan or has_negative_weights(graph, case.arrays)

        with suppress(OracleError), np.errstate(all="ignore"):
            if (case := self.filled(dims, most=MOST_EVALUATED)) and name in case.arrays:
                negated = replace(case, arrays={**case.arrays, name: -case.arrays[name]})
                return is_undefined(negated) and not is_undefined(case)
        return False

    def _trace(self, dims: Dims) -> None:
        try:
            self._by_shapes(dims)
        except Undecided:
            if case := self.filled(dims):
                graph_of(self.op, (), case)

    def _by_shapes(self, dims: Dims) -> Graph:
        sizes, inputs = {**self.example.scalars, **dims}, self.op.inputs.items()
        counts = {name: spec.size(sizes) for name, spec in inputs if isinstance(spec, Size)}
        return graph_of(
            self.op, (), Case(self.example.arrays, {**self.example.scalars, **counts}, dims)
        )


class WrapperProbe:
    """Calls a check's subject in a worker, and only as far as its first launch."""

    def __init__(self, check: Check, worker: Worker, timeout: float) -> None:
        self.check, self._worker, self._timeout = check, worker, timeout
        self._is_usable = not isinstance(worker.open(load_request(check)), Problem)

    def refusal(self, case: Case | None) -> Problem | None:
        """How the wrapper refuses a case, if it does. Any other fault is left for the gate."""
        if case is None or not self._is_usable:
            return None
        request = CaseRequest(
            inputs={name: ArraySpec(x.shape, x.dtype) for name, x in case.arrays.items()},
            values=case.arrays,
            warm_up_values=None,
            scalars=case.scalars,
            outputs={},
            out_parameters={},
            scratch={},
            cotangents={},
            specified={},
            tuning=Tuning(),
            budget=None,
            is_probe=True,
        )
        self._worker.submit(request)
        problem = self._worker.outcome(self._timeout).problem
        self._is_usable = not (problem and (problem.is_fatal or problem.kind == Kind.HANG))
        return problem if problem and problem.kind == Kind.DECLINED else None
