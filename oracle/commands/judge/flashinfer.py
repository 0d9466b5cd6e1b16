"""FlashInfer-Bench's formats: a definition, its workloads, and solutions."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from pathlib import Path, PurePosixPath
from types import CodeType
from typing import Any, Literal, Self

import msgspec
import numpy as np
from msgspec import Struct

from oracle import decorators
from oracle.cases import Domain
from oracle.cases.repeat import make_case
from oracle.declare.inputs import Array, Derived, Input, OneOf
from oracle.declare.op import DeclaredOp, declared
from oracle.declare.sizes import Dim
from oracle.envelope.reference import graph_of
from oracle.errors import OracleError, TooLarge
from oracle.model.case import Case, Recipe
from oracle.model.dtypes import DTYPES, dtype_name, is_float
from oracle.model.problem import Kind, Problem
from oracle.storage.tensor_files import read_tensors
from oracle.worker.answers import SUBJECT
from oracle.worker.answers.interfaces import FunctionInterface
from oracle.worker.answers.loading import Answer

from .problem import (
    SUBJECT_OPTIONS,
    Arrays,
    Declaration,
    Unusable,
    Workload,
    lines_of,
    read_bytes,
    run_source,
    without_bom,
)

# What an integer input holds follows from the names that definitions use.
_OFFSETS = re.compile(r"(\w+) == (\w+)\[-1\]\.item\(\)")  # a constraint: a total, and its offsets
_READ_POOLS = "num_pages", "max_seq_len"  # axes that indices point into
_WRITTEN_POOLS = "pool_size", "state_cache_size", "num_experts"  # with no index twice
_SMALL = 3, 4, 2, 5, 64  # sizes to try, for a definition with no workload


class _Axis(Struct):
    value: int | None = None  # of a constant one


class _Tensor(Struct):
    shape: list[str] | None  # None for a Python scalar
    dtype: str


class _Definition(Struct):
    name: str
    axes: dict[str, _Axis]
    inputs: dict[str, _Tensor]
    outputs: dict[str, _Tensor]
    reference: str
    constraints: list[str] = []


class _Source(Struct):
    type: Literal["random", "scalar", "safetensors"]
    value: bool | int | float | None = None
    path: str = ""
    tensor_key: str = ""


class _Workload(Struct):
    axes: dict[str, int]
    inputs: dict[str, _Source] = {}


class _Trace(Struct):
    definition: str
    workload: _Workload


class _Build(Struct):
    entry_point: str
    binding: Literal["torch", "tvm-ffi"] | None = None
    destination_passing_style: bool | None = None


class _File(Struct):
    path: str
    content: str


class _Solution(Struct):
    name: str
    definition: str
    spec: _Build
    sources: list[_File]


@dataclass(frozen=True)
class _Shapes:
    """A workload as it was read. `lacking` are the inputs whose files are not there."""

    dims: Mapping[str, int]
    scalars: Mapping[str, Any]
    arrays: Arrays
    lacking: tuple[str, ...] = ()


@dataclass(frozen=True)
class FlashInferProblem:
    definition: _Definition
    workloads: Sequence[_Shapes]  # the smallest first
    answer_suffix = ".json"

    @classmethod
    def read(cls, path: Path, workloads: Path | None) -> Self:
        """By default, the workloads are those in the `workloads` folder beside `definitions`."""
        definition = _decoded(str(path), without_bom(read_bytes(path)), _Definition)
        if workloads is None:
            roots = (x.parent for x in path.absolute().parents if x.name == "definitions")
            found = (x for root in roots for x in sorted(root.glob("workloads/**/*.jsonl")))
            workloads = next((x for x in found if x.stem == definition.name), None)
        read = _workloads_in(workloads, definition) if workloads else ()
        return cls(definition, sorted(read, key=lambda own: math.prod(own.dims.values())))

    @property
    def name(self) -> str:
        return self.definition.name

    def answer_in(self, content: bytes, name: str) -> Answer | Unusable | None:
        try:
            solution = msgspec.json.decode(without_bom(content), type=_Solution)
        except (msgspec.DecodeError, UnicodeError) as error:
            return Unusable.for_its_form(name, error)
        if solution.definition != self.name:
            return None
        sources, build = {x.path: x.content.encode() for x in solution.sources}, solution.spec
        file, _, function = build.entry_point.partition("::")
        for path in map(PurePosixPath, sources):
            if path.is_absolute() or ".." in path.parts or not path.name:
                why = f"the source {path} lies outside its solution"
                return Unusable(solution.name, Problem(Kind.EXCEPTION, why))
        if file not in sources or not function:
            why = "the entry_point is not FILE::NAME, for one of its sources"
            return Unusable(solution.name, Problem(Kind.EXCEPTION, why))
        binding = None if file.endswith(".py") else build.binding or "tvm-ffi"
        takes_outputs = build.destination_passing_style
        return Answer(solution.name, sources, file, function, binding, takes_outputs)

    answer_in_line = answer_in

    def declare(self) -> Declaration:
        definition, unchecked = self.definition, []
        workloads = list(self.workloads)
        if not workloads:
            workloads = [_Shapes(self._small_dims(), {}, {})]
            unchecked.append("production sizes, since it has no workloads; --workloads names them")
        if lacking := sorted({name for own in workloads for name in own.lacking}):
            unchecked.append(f"the workloads' own {', '.join(lacking)}, whose files are missing")
        usual = {n: _usual(x) for n, x in definition.inputs.items() if x.shape is None}
        workloads = [replace(own, scalars={**usual, **own.scalars}) for own in workloads]
        inputs = {name: self._input(name, workloads) for name in definition.inputs}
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
            self._constants,
        )
        shapes = [
            Workload({n: x.dims[n] for n in op.dims}, x.scalars, partial(_always, x.arrays))
            for x in workloads
        ]
        return Declaration(op, shapes, interface, {}, unchecked)

    @property
    def _constants(self) -> dict[str, int]:
        return {n: x.value for n, x in self.definition.axes.items() if x.value is not None}

    def _op(self, inputs: Mapping[str, Input], **options: Any) -> DeclaredOp:
        (run,) = run_source(self.definition.reference, f"{self.name}.py", ["run"])

        def reference(**given: Any) -> Any:
            result = run(*(given[name] for name in inputs))
            if isinstance(result, Mapping):
                return {name: result[name] for name in self.definition.outputs}
            results = result if isinstance(result, tuple | list) else [result]
            return dict(zip(self.definition.outputs, results, strict=True))

        options |= {"inputs": inputs, "where": self._admits}
        op = decorators.op(name=self.name, framework="torch", **options)(reference)
        declared.remove(op)
        subject: dict[str, Any] = {**SUBJECT_OPTIONS, "name": SUBJECT}
        op.subject(**subject)(lambda **given: None)
        return op

    def _written(self, inputs: Mapping[str, Input], smallest: _Shapes) -> list[str]:
        """The inputs that the reference changes in place, as an answer then must."""
        names = [n for n, x in inputs.items() if isinstance(x, Array)]
        names = [name for name in names if name not in self.definition.outputs]
        op = self._op(inputs, writes=names)
        with suppress(TooLarge):
            outputs = graph_of(op, (), _case_of(op, smallest)).outputs
            return [name for name in names if outputs[name].params.get("name") != name]
        return []

    def _input(self, name: str, workloads: Sequence[_Shapes]) -> Input:
        tensor, axes = self.definition.inputs[name], self.definition.axes
        if tensor.shape is None:
            return OneOf(*dict.fromkeys(own.scalars[name] for own in workloads))
        shape, dtypes = " ".join(map(self._spelt, tensor.shape)), [tensor.dtype]
        if is_float(dtype := DTYPES[dtype_name(tensor.dtype)]) or dtype.itemsize == 1:
            return Array(shape, dtypes)
        if total := self._totals.get(name):
            return Derived(shape, partial(_even_offsets, tensor.shape[0], total, dtype))
        if name.endswith("last_page_len"):
            return Array(shape, dtypes, range=(1, self._spelt("page_size")))
        if pool := next((axis for axis in _WRITTEN_POOLS if axis in axes), None):
            return Array(shape, dtypes, index_of=self._spelt(pool), unique="last_axis")
        if pool := next((axis for axis in _READ_POOLS if axis in axes), None):
            return Array(shape, dtypes, index_of=self._spelt(pool))
        if all(name in own.arrays for own in workloads):
            return Array(shape, dtypes, values=np.unique(workloads[0].arrays[name]).tolist())
        raise OracleError(f"{self.name}: cannot tell what {name} may hold; give it in a workload")

    def _spelt(self, axis: str) -> str:
        return str(self._constants.get(axis, axis))

    @property
    def _totals(self) -> dict[str, str]:
        """For each input that holds offsets, the axis that they cut up."""
        found = map(_OFFSETS.fullmatch, self.definition.constraints)
        return {own[2]: own[1] for own in found if own}

    def _admits(self, sizes: Mapping[str, Any]) -> bool:
        """Whether the constraints on axes alone hold, and each group of offsets has an item."""
        known = {**self._constants, **sizes}
        for code in map(_compiled, self.definition.constraints):
            if known.keys() >= {*code.co_names} and not eval(code, {}, known):
                return False
        offsets = ((self.definition.inputs[n].shape or [], x) for n, x in self._totals.items())
        return all(1 < known[shape[0]] <= known[total] + 1 for shape, total in offsets)

    def _small_dims(self) -> dict[str, int]:
        names = [name for name in self.definition.axes if name not in self._constants]
        for sizes in product(_SMALL, repeat=len(names)):
            if self._admits(dims := dict(zip(names, sizes, strict=True))):
                return dims
        raise OracleError(f"{self.name} has no workloads; --workloads names them")


@cache
def _compiled(constraint: str) -> CodeType:
    return compile(constraint, "a constraint", "eval")


def _can_be_filled(inputs: Mapping[str, Input], shapes: _Shapes) -> bool:
    return all(x.is_possible(shapes.dims) for x in inputs.values() if isinstance(x, Array))


def _case_of(op: DeclaredOp, shapes: _Shapes) -> Case:
    dtypes = {name: own[0] for name, own in op.dtype_choices.items()}
    dims = {name: shapes.dims[name] for name in op.dims}
    return make_case(Domain(op, op.subjects[0]), Recipe(dims, shapes.scalars, dtypes))


def _workloads_in(path: Path, definition: _Definition) -> Iterator[_Shapes]:
    """Files of tensors are named from the folder that holds `workloads`, or else from this one."""
    root = next((x.parent for x in path.absolute().parents if x.name == "workloads"), path.parent)
    traces = [(place, _decoded(place, line, _Trace)) for place, line in lines_of(path)]
    if not (traces := [own for own in traces if own[1].definition == definition.name]):
        raise OracleError(f"{path} has no workload of {definition.name}")
    for place, trace in traces:
        dims, sources = trace.workload.axes, trace.workload.inputs
        if missing := [n for n, x in definition.axes.items() if x.value is None and n not in dims]:
            raise OracleError(f"{place}: it gives no size for {', '.join(missing)}")
        sizes = {name: dims.get(name, x.value) for name, x in definition.axes.items()}
        scalars = {name: x.value for name, x in sources.items() if x.type == "scalar"}
        stored = {name: x for name, x in sources.items() if x.type == "safetensors"}
        lacking = tuple(name for name, x in stored.items() if not (root / x.path).exists())
        arrays = {
            name: _stored(root / x.path, x.tensor_key, definition.inputs[name], sizes)
            for name, x in stored.items()
            if name not in lacking
        }
        yield _Shapes(dims, scalars, arrays, lacking)


def _stored(path: Path, key: str, tensor: _Tensor, sizes: Mapping[str, Any]) -> np.ndarray:
    try:
        array = read_tensors(path)[0].get(key)
    except OracleError as error:
        raise OracleError(f"{path}: {error}") from None
    shape = [sizes[axis] for axis in tensor.shape or ()]
    if not isinstance(array, np.ndarray) or (list(array.shape), array.dtype) != (
        shape,
        DTYPES[dtype_name(tensor.dtype)],
    ):
        raise OracleError(f"{path} holds no {key} of {tensor.dtype}{shape}")
    return array


def _decoded(place: str, content: bytes, kind: type[Any]) -> Any:
    try:
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        what = "definition" if kind is _Definition else "workload"
        raise OracleError(f"{place} is not a FlashInfer-Bench {what}: {error}") from None


def _even_offsets(
    axis: str, total: str, dtype: np.dtype, rng: Any, sizes: Mapping[str, int]
) -> np.ndarray:
    """Groups of nearly one length, so that no sequence has more queries than keys by chance."""
    groups = sizes[axis] - 1
    length, longer = divmod(sizes[total], groups)
    return np.cumsum([0, *(length + (n < longer) for n in range(groups))]).astype(dtype)


def _usual(scalar: _Tensor) -> float | int:
    """The value of a scalar that no workload gives."""
    return 0.125 if is_float(DTYPES[dtype_name(scalar.dtype)]) else 0


def _always(arrays: Arrays, seed: int) -> Arrays:
    return arrays
