"""Finding the stored cases of an op, and fitting their tensors to its dimensions and scalars."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from oracle.cases.fill import with_cotangents
from oracle.cases.logits import logits_of
from oracle.cases.masks import used_slots
from oracle.declare.inputs import Array, BuiltArray, Offsets, Scalar, Shaped, Size
from oracle.declare.op import DeclaredOp
from oracle.declare.project import REGRESSIONS, Project
from oracle.declare.sizes import Axis
from oracle.declare.targets import is_built_in
from oracle.envelope.reference import graph_of
from oracle.errors import OracleError, require_known, short_path
from oracle.model.case import Case
from oracle.model.dtypes import is_float

from .case_files import CaseFile, read_case_file
from .tensor_files import SUFFIXES


class Regressions:
    """The case files that a project keeps, to run first on every check. Each is read only once."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._files: dict[Path, list[CaseFile]] = {}

    def of(self, op: DeclaredOp) -> Iterator[CaseFile]:
        """The files for an op, from the project's folder and the one beside the op's file."""
        folders = [Path(op.file).parent / REGRESSIONS]
        # A project's op may share its name with a built-in one.
        if self._project.regressions and not is_built_in(op):
            folders.insert(0, Path(self._project.regressions))
        for folder in dict.fromkeys(folder.resolve() for folder in folders):
            if folder not in self._files:
                paths = sorted(p for p in folder.rglob("[!.]*") if p.suffix in SUFFIXES)
                self._files[folder] = [read_case_file(Path(short_path(path))) for path in paths]
            yield from (file for file in self._files[folder] if is_for(op, file))


def is_for(op: DeclaredOp, file: CaseFile) -> bool:
    """Whether a file is for this op: it names the op, or names none and holds the op's inputs."""
    if file.header.op is not None:
        return file.header.op == op.name
    return set(op.arrays) <= set(file.arrays) <= set(op.inputs)


def cases_in(op: DeclaredOp, file: CaseFile) -> list[Case]:
    """One case for each choice of the scalars that the file leaves open, if its shapes fit."""
    try:
        if not set(op.arrays) <= set(file.arrays) <= set(op.inputs):
            raise OracleError(
                f"it holds ({', '.join(file.arrays)}), and must hold ({', '.join(op.arrays)})"
            )
        arrays = {name: file.arrays[name] for name in op.arrays}
        given = _given_scalars(op, file)
        cases, reasons = [], []
        open_choices = {n: [given[n]] if n in given else own for n, own in op.choices.items()}
        for values in product(*open_choices.values()):
            scalars = given | dict(zip(op.choices, values, strict=True))
            try:
                cases.append(_fit(op, file, arrays, scalars))
            except OracleError as reason:
                reasons.append(reason)
        if not cases:
            raise reasons[0]
        for case in cases:
            _require_cotangents(op, case)
    except OracleError as error:
        raise OracleError(f"{file.path} does not fit {op.name}: {error}") from None
    return cases


def _require_cotangents(op: DeclaredOp, case: Case) -> None:
    """Raise if a stored cotangent fits no output. A random one would silently replace it."""
    if case.cotangents:
        graph = graph_of(op, op.grad, case)
        require_known("output in a cotangent's name:", case.cotangents, graph.cotangents)
        with_cotangents(graph, case)  # which refuses a wrong shape or dtype


def _given_scalars(op: DeclaredOp, file: CaseFile) -> dict[str, Any]:
    """The scalars that a file fixes, in its header or as tensors of one element."""
    given = {name: value for name, value in file.header.scalars.items() if name in op.inputs}
    for name in set(file.arrays) - set(op.arrays):
        if file.arrays[name].size != 1:
            raise OracleError(f"{name} is a scalar, but has shape {list(file.arrays[name].shape)}")
        given[name] = file.arrays[name].item()
    if wrong := [name for name, value in given.items() if not isinstance(value, Scalar)]:
        raise OracleError(f"{wrong[0]} must be a scalar")
    for name in given.keys() & op.choices.keys():
        # An example may go beyond a OneOf, and a float32 tensor only comes near a Python float.
        known = [*op.choices[name], *(example[name] for example in op.examples if name in example)]
        x = given[name]
        same = [k for k in known if k == x or (isinstance(k, float) and np.float32(k).item() == x)]
        if not same:
            raise OracleError(f"{name} is {given[name]!r}, but is declared as {op.inputs[name]}")
        given[name] = same[0]
    return given


def _fit(
    op: DeclaredOp, file: CaseFile, arrays: Mapping[str, np.ndarray], scalars: dict[str, Any]
) -> Case:
    """Make a case of a file's arrays, with the dimensions that they imply, or else raise."""
    equations: list[tuple[Axis, int]] = []
    for name, spec in op.inputs.items():
        if isinstance(spec, Size) and isinstance(scalars.get(name), int):
            equations.append((spec.size, scalars[name]))
        if isinstance(spec, Offsets) and arrays[name].size:
            equations.append((spec.total, int(arrays[name].flat[-1])))
        if isinstance(spec, BuiltArray) and spec.ndim != arrays[name].ndim:
            raise OracleError(f"{name} has shape {list(arrays[name].shape)}, but is {spec}")
    shaped = {name: spec for name, spec in op.arrays.items() if isinstance(spec, Shaped)}
    for name, spec in shaped.items():
        if not spec.shape.function and len(spec.shape.axes) != arrays[name].ndim:
            raise OracleError(f"{name} has shape {list(arrays[name].shape)}, not [{spec.shape}]")
        equations += zip(spec.shape.axes, arrays[name].shape, strict=False)

    known = {**(op.builder.dims_in(arrays) if op.builder else {}), **file.header.dims}
    sizes = _solve(equations, known | {name: scalars[name] for name in op.choices})
    for name, spec in shaped.items():  # a size that only bounds indices: the least that will do
        if isinstance(spec, Array) and spec.index_of and spec.index_of.text in op.dims:
            least = max(int(arrays[name].max(initial=0)) + 1, op.dims[spec.index_of.text].least)
            sizes.setdefault(spec.index_of.text, least)
    if missing := [name for name in op.dims if name not in sizes]:
        raise OracleError(f"its shapes do not tell {missing[0]}")
    dims = {name: sizes[name] for name in op.dims}
    for name, spec in shaped.items():
        if arrays[name].shape != spec.shape(sizes):
            found, wanted = list(arrays[name].shape), list(spec.shape(sizes))
            raise OracleError(f"{name} has shape {found}, but [{spec.shape}] is {wanted} here")
    for axis, size in equations:
        if axis(sizes) != size:
            raise OracleError(f"{axis.text} is {axis(sizes)} in one input and {size} in another")
    scalars |= {n: spec.size(sizes) for n, spec in op.inputs.items() if isinstance(spec, Size)}
    if missing := [name for name in op.inputs if name not in arrays and name not in scalars]:
        raise OracleError(f"it does not give the scalar {missing[0]}")

    header, repeat = file.header, file.header.repeat
    if repeat and not (
        0 < dims.get(repeat.dim, 0) < repeat.size and op.dims[repeat.dim].independent
    ):
        raise OracleError(f"it cannot repeat along {repeat.dim} to {repeat.size}")
    case = Case(arrays, scalars, dims, header.layouts, file.cotangents, repeat, header.tuning)
    require_known("dimension of its dry run:", header.dry or (), op.dims)
    case = replace(case, dry=header.dry)
    for name, size in case.full_dims.items():
        if not op.dims[name].admits(size, scalars):
            raise OracleError(f"{name} is {size}, but is declared as {op.dims[name]}")
    if op.where and not op.where({**case.full_dims, **scalars}):
        raise OracleError(f"the op's `where` rules out {case.full_dims}")
    for name in arrays:
        _require_values(op, name, case, sizes | scalars)
    return case


def _solve(equations: list[tuple[Axis, int]], sizes: dict[str, Any]) -> dict[str, Any]:
    """Find one unknown at a time: bare names first, then the least value that fits a formula."""
    pending = sorted(equations, key=lambda equation: not equation[0].text.isidentifier())
    for _ in pending:
        for axis, size in pending:
            if len(unknowns := [name for name in axis.names if name not in sizes]) == 1:
                sizes[unknowns[0]] = _least_that_gives(axis, size, unknowns[0], sizes)
                break
    return sizes


def _least_that_gives(axis: Axis, size: int, name: str, sizes: dict[str, Any]) -> int:
    return bisect_left(range(2**40), size, key=lambda value: axis({**sizes, name: value}))


def _require_values(op: DeclaredOp, name: str, case: Case, sizes: Mapping[str, Any]) -> None:
    """Raise if an array's dtype or values are not as declared: a verdict would mean nothing."""
    arrays = case.arrays
    spec, array = op.arrays[name], arrays[name]
    if isinstance(spec, Offsets) and (
        array.dtype != spec.dtype or np.any(np.diff(array.ravel(), prepend=0) < 0)
    ):
        raise OracleError(f"{name} must be {spec.dtype}, sorted, and not negative")
    if filled := op.filled.get(name):
        dtypes = [arrays[filled.dtype_of].dtype.name] if filled.dtype_of else filled.dtypes
        if array.dtype.name not in dtypes:
            raise OracleError(f"{name} is {array.dtype}, not {' or '.join(dtypes)}")
    if not isinstance(spec, Array):
        return
    values = array.astype(np.float64)
    used = used_slots(op, name, {**sizes, **arrays})
    # An unused slot may hold anything.
    used = np.ones(array.shape, bool) if used is None else used
    if is_float(array.dtype):
        found = {"nan": np.isnan(values), "inf": values == np.inf, "-inf": values == -np.inf}
        for special, where in found.items():
            is_undeclared = (where & used).any() and special not in spec.specials
            if is_undeclared and not (special == "-inf" and name in logits_of(op, case)):
                raise OracleError(f"{name} holds {special}, which is not among its specials")
    finite = values[np.isfinite(values) & used]
    if (ends := spec.at(sizes).range) and np.any((finite < ends[0]) | (finite > ends[1])):
        raise OracleError(f"{name} goes outside its range, {ends}")
    if spec.index_of and array.size:
        _require_indices(name, spec, np.where(used, values, np.nan), spec.index_of(sizes))


def _require_indices(name: str, spec: Array, values: np.ndarray, count: int) -> None:
    indices = np.where(values == spec.sentinel, np.nan, values)
    if np.any((indices < 0) | (indices >= count)):
        raise OracleError(f"{name} holds an index outside 0..{count - 1}")
    if np.any(np.diff(np.sort(indices.reshape(-1, spec.distinct(values.shape)))) == 0):
        raise OracleError(f"{name} is declared unique, but holds an index twice")
