"""What a worker is asked to do. A case goes with its full-sized arrays, and no expected values."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from oracle.cases.fill import out_buffers, warm_up_values_for
from oracle.cases.repeat import repeated_axes
from oracle.declare.inputs import Array, Offsets, Size
from oracle.declare.subject import Subject
from oracle.declare.targets import Check
from oracle.envelope.reference import graph_of
from oracle.errors import DeclarationError, TooLarge
from oracle.model.case import Case
from oracle.model.dtypes import DTYPES
from oracle.model.names import cotangent_key
from oracle.worker.messages import ArraySpec, CaseRequest, LoadRequest

GPU_BYTES = 80 * 2**30  # an H100's
MOST_FILLED = 2**24  # elements, in a dry run's array of indices


def request_for(
    check: Check, case: Case, warm_up: bool, budget: int | None, generator_seed: int = 0
) -> CaseRequest:
    op, subject = check.op, check.subject
    graph = graph_of(op, subject.grad, case)
    axes = repeated_axes(op, subject.grad, case, case.repeat) if case.repeat else {}
    if axes is None:
        raise DeclarationError(f"{op.name}: this case cannot repeat as {case.repeat} says")

    def spec(key: str, shape: tuple[int, ...], dtype: np.dtype, name: str | None) -> ArraySpec:
        layout = case.layouts.get(name or "", "contiguous")
        if key not in axes:
            return ArraySpec(shape, dtype, layout)
        axis, length = axes[key]
        return ArraySpec(
            (*shape[:axis], length, *shape[axis + 1 :]), dtype, layout, axis, shape[axis]
        )

    given = out_buffers(subject, graph)
    parameter = {output: name for name, output in given.items()}
    outputs = {
        name: spec(f"out:{name}", node.shape, node.dtype, parameter.get(name))
        for name, node in graph.outputs.items()
        # A gradient that sums over a repeated dimension cannot be told from a sample.
        if not (case.repeat and name.startswith("grad:") and f"out:{name}" not in axes)
    }
    inputs = {name: spec(name, x.shape, x.dtype, name) for name, x in case.arrays.items()}
    for name, x in case.cotangents.items():
        inputs[cotangent_key(name)] = spec(f"out:{name}", x.shape, x.dtype, cotangent_key(name))
    return CaseRequest(
        inputs=inputs,
        values=case.arrays,
        warm_up_values=warm_up_values_for(op, case) if warm_up else None,
        scalars=case.scalars,
        outputs=outputs,
        out_parameters=given,
        scratch=_scratch(subject, case),
        cotangents=case.cotangents,
        specified=case.specified,
        tuning=case.tuning,
        budget=budget,
        is_lenient=check.is_trusted,
        generator_seed=generator_seed if graph.draws else None,
    )


def dry_request(check: Check, case: Case, budget: int | None) -> CaseRequest:
    """The request for a dry run. Only indices and offsets have values, which go as far as any."""
    op, sizes = check.op, {**case.scalars, **case.full_dims}
    counts = {name: spec.size(sizes) for name, spec in op.inputs.items() if isinstance(spec, Size)}
    case, shapes = replace(case, scalars={**case.scalars, **counts}), op.shapes(sizes)
    graph = graph_of(op, check.subject.grad, case, **case.full_dims)
    inputs = {name: (shapes[name], x.dtype) for name, x in case.arrays.items()}
    inputs |= {cotangent_key(name): own for name, own in graph.cotangents.items()}
    outputs = {name: (node.shape, node.dtype) for name, node in graph.outputs.items()}
    if sum(math.prod(x) * t.itemsize for x, t in [*inputs.values(), *outputs.values()]) > GPU_BYTES:
        raise TooLarge("it would not fit on a GPU")
    values = {}
    for name, spec in op.arrays.items():
        if isinstance(spec, Offsets) and shapes[name][0] <= MOST_FILLED:
            skipped = 1 - spec.from_zero
            values[name] = np.linspace(0, spec.total(sizes), shapes[name][0] + skipped)[skipped:]
        elif isinstance(spec, Array) and spec.index_of and math.prod(shapes[name]) <= MOST_FILLED:
            values[name] = np.array(spec.index_of(sizes) - 1)
    limits = {name: np.iinfo(case.arrays[name].dtype).max for name in values}
    if any(x.max(initial=0) > limits[name] for name, x in values.items()):
        raise TooLarge("its indices would not fit their type")

    given = out_buffers(check.subject, graph)
    layouts = {**case.layouts, **{given[n]: x for n, x in case.layouts.items() if n in given}}

    def reserved(arrays: Mapping[str, Any]) -> dict[str, ArraySpec]:
        return {
            name: ArraySpec(shape, dtype, layouts.get(name, "contiguous"), is_reserved=True)
            for name, (shape, dtype) in arrays.items()
        }

    return CaseRequest(
        inputs=reserved(inputs),
        values={name: x.astype(case.arrays[name].dtype) for name, x in values.items()},
        warm_up_values=None,
        scalars=case.scalars,
        outputs=reserved(outputs),
        out_parameters=given,
        scratch=reserved({n: (x.shape, x.dtype) for n, x in _scratch(check.subject, case).items()}),
        cotangents=case.cotangents,
        specified={},
        tuning=case.tuning,
        budget=budget,
        is_dry=True,
    )


def request_for_window(check: Check, whole: CaseRequest, part: Case) -> CaseRequest:
    """The request for some of a stepper's steps. Its shapes follow from the whole run's."""
    stepping = check.op.stepping
    assert stepping is not None

    def shortened(name: str, spec: ArraySpec) -> ArraySpec:
        shape = part.scalars[stepping.steps], *spec.shape[1:]
        is_signal = stepping.is_signal(name.removeprefix(cotangent_key("")))
        return replace(spec, shape=shape) if is_signal else spec

    results = {n: spec for n, spec in whole.outputs.items() if not n.startswith("grad:")}
    return replace(
        whole,
        inputs={name: shortened(name, spec) for name, spec in whole.inputs.items()},
        values=part.arrays,
        scalars=part.scalars,
        outputs={name: shortened(name, spec) for name, spec in results.items()},
        scratch=_scratch(check.subject, part),
        cotangents=part.cotangents,
        specified=part.specified,
    )


def _scratch(subject: Subject, case: Case) -> dict[str, ArraySpec]:
    sizes = {**case.full_dims, **case.scalars, **subject.params[case.tuning.params]}
    return {
        name: ArraySpec(
            x.shape(sizes), case.arrays[x.dtype_of].dtype if x.dtype_of else DTYPES[x.dtypes[0]]
        )
        for name, x in subject.scratch.items()
    }


def load_request(check: Check) -> LoadRequest:
    return LoadRequest(check.source, check.op.name, check.subject.name, check.pickled)
