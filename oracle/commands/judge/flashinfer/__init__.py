"""A FlashInfer-Bench definition as an op. `files` reads the format, and `inputs` declares each."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from types import CodeType
from typing import Any, Self

import torch

from oracle import decorators
from oracle.cases import Domain
from oracle.declare.calls import signature_of
from oracle.declare.inputs import Array, Input
from oracle.declare.op import DeclaredOp, declared
from oracle.declare.sizes import Dim
from oracle.envelope.reference import graph_of
from oracle.errors import OracleError, TooLarge
from oracle.model.case import Case, FoldedRecipe
from oracle.model.dtypes import DTYPES, dtype_name, is_float
from oracle.worker.answers import SUBJECT
from oracle.worker.answers.interfaces import FunctionInterface
from oracle.worker.answers.loading import Answer

from ..cases import settled_case
from ..problem import (
    SUBJECT_OPTIONS,
    Arrays,
    Declaration,
    Unusable,
    Workload,
    read_bytes,
    run_source,
    without_bom,
)
from .files import Definition, Shapes, Tensor, decoded, solution_in, workloads_in
from .inputs import declared_input, totals_of

_SMALL = 3, 4, 2, 5, 64  # sizes to try, for a definition with no workload


@dataclass(frozen=True)
class FlashInferProblem:
    definition: Definition
    workloads: Sequence[Shapes]  # the smallest first
    answer_suffix = ".json"

    @classmethod
    def read(cls, path: Path, workloads: Path | None) -> Self:
        """By default, the workloads are those in the `workloads` folder beside `definitions`."""
        definition = decoded(str(path), without_bom(read_bytes(path)), Definition)
        if workloads is None:
            roots = (x.parent for x in path.absolute().parents if x.name == "definitions")
            found = (x for root in roots for x in sorted(root.glob("workloads/**/*.jsonl")))
            workloads = next((x for x in found if x.stem == definition.name), None)
        read = workloads_in(workloads, definition) if workloads else ()
        return cls(definition, sorted(read, key=lambda own: math.prod(own.dims.values())))

    @property
    def name(self) -> str:
        return self.definition.name

    def answer_in(self, content: bytes, name: str) -> Answer | Unusable | None:
        return solution_in(content, name, self.name)

    answer_in_line = answer_in

    def declare(self) -> Declaration:
        definition, unchecked = self.definition, []
        workloads = list(self.workloads)
        if not workloads:
            workloads = [Shapes(self._small_dims(), {}, {})]
            unchecked.append("production sizes, since it has no workloads; --workloads names them")
        if lacking := sorted({name for own in workloads for name in own.lacking}):
            unchecked.append(f"the workloads' own {', '.join(lacking)}, whose files are missing")
        usual = {n: _usual(x) for n, x in definition.inputs.items() if x.shape is None}
        workloads = [replace(own, scalars={**usual, **own.scalars}) for own in workloads]
        inputs = {name: declared_input(definition, name, workloads) for name in definition.inputs}
        for own in [own for own in workloads if not _can_be_filled(inputs, own)]:
            unchecked.append(f"the workload {dict(own.dims)}, at which no indices are valid")
            workloads = [other for other in workloads if other is not own]
        if not workloads:
            raise OracleError(f"{self.name}: at none of its workloads can the indices be valid")
        writes = self._written(inputs, workloads[0])
        op = self._op(inputs, writes=writes)
        if len(op.dims) == 1 and not any(own.arrays for own in workloads):
            with suppress(OracleError):  # a long case is sampled, if its rows are independent
                dims = dict.fromkeys(op.dims, Dim(independent=True))
                _case_of(sampled := self._op(inputs, writes=writes, dims=dims), workloads[-1])
                op = sampled
        interface = FunctionInterface(
            {name: x.shape or () for name, x in definition.inputs.items()},
            {name: (x.shape or (), x.dtype) for name, x in definition.outputs.items()},
            self.definition.constants,
        )
        shapes = [
            Workload({n: x.dims[n] for n in op.dims}, x.scalars, partial(_always, x.arrays))
            for x in workloads
        ]
        return Declaration(op, shapes, interface, {}, unchecked)

    def _op(self, inputs: Mapping[str, Input], **options: Any) -> DeclaredOp:
        (run,) = run_source(self.definition.reference, f"{self.name}.py", ["run"])
        order = [*signature_of(run).parameters][: len(inputs)]
        order = order if {*order} == {*inputs} else [*inputs]  # some list them in another order

        def reference(**given: Any) -> Any:
            result = run(*(given[name] for name in order))
            if isinstance(result, Mapping):
                result = [result[name] for name in self.definition.outputs]
            results = result if isinstance(result, tuple | list) else [result]
            # An input that it writes and returns is judged in both places.
            copies = (x.clone() if torch.is_tensor(x) else x for x in results)
            return dict(zip(self.definition.outputs, copies, strict=True))

        options |= {"inputs": inputs, "where": self._admits}
        op = decorators.op(name=self.name, framework="torch", **options)(reference)
        declared.remove(op)
        subject: dict[str, Any] = {**SUBJECT_OPTIONS, "name": SUBJECT}
        op.subject(**subject)(lambda **given: None)
        return op

    def _written(self, inputs: Mapping[str, Input], smallest: Shapes) -> list[str]:
        """The inputs that the reference changes in place, as an answer then must."""
        names = [n for n, x in inputs.items() if isinstance(x, Array)]
        names = [name for name in names if name not in self.definition.outputs]
        op = self._op(inputs, writes=names)
        with suppress(TooLarge):
            outputs = graph_of(op, (), _case_of(op, smallest)).outputs
            return [name for name in names if outputs[name].params.get("name") != name]
        return []

    def _admits(self, sizes: Mapping[str, Any]) -> bool:
        """Whether the constraints on axes alone hold, and each group of offsets has an item."""
        known = {**self.definition.constants, **sizes}
        for code in map(_compiled, self.definition.constraints):
            if known.keys() >= {*code.co_names} and not eval(code, {}, known):
                return False
        offsets = (
            (self.definition.inputs[n].shape or [], x)
            for n, x in totals_of(self.definition).items()
        )
        return all(1 < known[shape[0]] <= known[total] + 1 for shape, total in offsets)

    def _small_dims(self) -> dict[str, int]:
        names = [name for name in self.definition.axes if name not in self.definition.constants]
        for sizes in product(_SMALL, repeat=len(names)):
            if self._admits(dims := dict(zip(names, sizes, strict=True))):
                return dims
        raise OracleError(f"{self.name} has no workloads; --workloads names them")


@cache
def _compiled(constraint: str) -> CodeType:
    return compile(constraint, "a constraint", "eval")


def _can_be_filled(inputs: Mapping[str, Input], shapes: Shapes) -> bool:
    return all(x.is_possible(shapes.dims) for x in inputs.values() if isinstance(x, Array))


def _case_of(op: DeclaredOp, shapes: Shapes) -> Case:
    dtypes = {name: own[0] for name, own in op.dtype_choices.items()}
    dims = {name: shapes.dims[name] for name in op.dims}
    recipe = FoldedRecipe(dims, shapes.scalars, dtypes)
    return settled_case(Domain(op, op.subjects[0]), recipe)[0]


def _usual(scalar: Tensor) -> float | int:
    """The value of a scalar that no workload gives."""
    return 0.125 if is_float(DTYPES[dtype_name(scalar.dtype)]) else 0


def _always(arrays: Arrays, seed: int) -> Arrays:
    return arrays
