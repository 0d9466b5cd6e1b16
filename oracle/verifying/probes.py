"""Asking whether the reference, and the kernel's wrapper, take some sizes."""

from collections.abc import Mapping

import numpy as np

from oracle.cases.fill import fill_inputs
from oracle.declare.inputs import Size
from oracle.declare.targets import Check
from oracle.envelope.reference import graph_of
from oracle.errors import DeclarationError, TooLarge, Undecided
from oracle.gate.requests import load_request
from oracle.graph import Graph
from oracle.model.case import Case, Recipe, Tuning
from oracle.model.dtypes import is_float
from oracle.model.problem import Kind, Problem
from oracle.worker.client import Worker
from oracle.worker.messages import ArraySpec, CaseRequest

MOST_PROBED = 2**22  # elements in a case for the wrapper, or in one whose values Python looks at


class Probes:
    """For one draft's check. The wrapper runs in `worker`, and only as far as its first launch."""

    def __init__(self, check: Check, example: Case, worker: Worker, timeout: float) -> None:
        self._check, self._op, self._example = check, check.op, example
        self._worker, self._timeout = worker, timeout
        self._least_too_large: list[Mapping[str, int]] = []
        self._is_loaded: bool | None = None

    def graph(self, dims: Mapping[str, int]) -> Graph:
        sizes = {**self._example.scalars, **dims}
        counts = {n: x.size(sizes) for n, x in self._op.inputs.items() if isinstance(x, Size)}
        case = Case(self._example.arrays, {**self._example.scalars, **counts}, dict(dims))
        try:
            return graph_of(self._op, (), case)  # by the shapes alone
        except Undecided:
            return graph_of(self._op, (), self._filled(dims))

    def reference_takes(self, dims: Mapping[str, int]) -> bool:
        """True also where it is too costly to tell."""
        if not self._op.is_defined_at({**self._example.scalars, **dims}):
            return False
        if any(all(dims[n] >= x for n, x in own.items()) for own in self._least_too_large):
            return True
        try:
            self.graph(dims)
        except DeclarationError:
            return False
        except Undecided:
            pass
        except TooLarge:
            self._least_too_large.append(dict(dims))
        return True

    def refusal(self, dims: Mapping[str, int]) -> Problem | None:
        """How the wrapper refuses these sizes, if it does. Any other fault is for the gate."""
        if self._is_loaded is None:
            self._is_loaded = not isinstance(self._worker.open(load_request(self._check)), Problem)
        try:
            case = self._filled(dims)
        except TooLarge:
            return None
        if not self._is_loaded:
            return None
        specs = {name: ArraySpec(x.shape, x.dtype) for name, x in case.arrays.items()}
        request = CaseRequest(
            specs, case.arrays, None, case.scalars, {}, {}, {}, {}, {}, Tuning(), None, is_probe=True
        )  # fmt: skip
        self._worker.submit(request)
        problem = self._worker.outcome(self._timeout).problem
        self._is_loaded = not (problem and (problem.is_fatal or problem.kind == Kind.HANG))
        return problem if problem and problem.is_refusal else None

    def both_take(self, dims: Mapping[str, int]) -> bool:
        return self.reference_takes(dims) and not self.refusal(dims)

    def _filled(self, dims: Mapping[str, int]) -> Case:
        op, example = self._op, self._example
        shapes = op.shapes({**example.scalars, **dims}).values()
        if sum(map(np.prod, shapes)) > MOST_PROBED:
            raise Undecided("too large to fill for a probe")
        scalars = {name: example.scalars[name] for name in op.choices}
        dtypes = {name: example.arrays[name].dtype.name for name in op.dtype_choices}
        floats = (name for name in op.filled if is_float(example.arrays[name].dtype))
        return fill_inputs(
            op, Recipe(dims, scalars, dtypes, values=dict.fromkeys(floats, "positive"))
        )
