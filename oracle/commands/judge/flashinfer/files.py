"""FlashInfer-Bench's files: a definition, its workloads, and solutions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct

from oracle.errors import OracleError
from oracle.model.dtypes import DTYPES, dtype_name
from oracle.model.problem import Kind, Problem
from oracle.storage.tensor_files import read_tensors
from oracle.worker.answers.loading import Answer

from ..problem import (
    Arrays,
    Unusable,
    lines_of,
    without_bom,
)


class _Axis(Struct):
    value: int | None = None  # of a constant one


class Tensor(Struct):
    shape: list[str] | None  # None for a Python scalar
    dtype: str
    description: str | None = None


class Definition(Struct):
    name: str
    axes: dict[str, _Axis]
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    reference: str
    op_type: str = ""
    constraints: list[str] = []

    @property
    def constants(self) -> dict[str, int]:
        return {name: x.value for name, x in self.axes.items() if x.value is not None}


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
class Shapes:
    """A workload as it was read. `lacking` are the inputs whose files are not there."""

    dims: Mapping[str, int]
    scalars: Mapping[str, Any]
    arrays: Arrays
    lacking: tuple[str, ...] = ()


def solution_in(content: bytes, name: str, definition: str) -> Answer | Unusable | None:
    """None if it is for another definition."""
    try:
        solution = msgspec.json.decode(without_bom(content), type=_Solution)
    except (msgspec.DecodeError, UnicodeError) as error:
        return Unusable.for_its_form(name, error)
    if solution.definition != definition:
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


def workloads_in(path: Path, definition: Definition) -> Iterator[Shapes]:
    """Files of tensors are named from the folder that holds `workloads`, or else from this one."""
    root = next((x.parent for x in path.absolute().parents if x.name == "workloads"), path.parent)
    traces = [(place, decoded(place, line, _Trace)) for place, line in lines_of(path)]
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
        yield Shapes(dims, scalars, arrays, lacking)


def _stored(path: Path, key: str, tensor: Tensor, sizes: Mapping[str, Any]) -> np.ndarray:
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


def decoded(place: str, content: bytes, kind: type[Any]) -> Any:
    try:
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        what = "definition" if kind is Definition else "workload"
        raise OracleError(f"{place} is not a FlashInfer-Bench {what}: {error}") from None
