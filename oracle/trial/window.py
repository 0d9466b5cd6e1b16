"""Some of a stepper's steps, as a case of their own."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from oracle.declare.op import Op
from oracle.declare.outputs import Output
from oracle.declare.tolerances import Tolerance
from oracle.dtypes import stands_for
from oracle.envelope.graph import Graph
from oracle.errors import DeclarationError
from oracle.generate.case import Case
from oracle.generate.domain import Domain


def steps_of(op: Op, case: Case) -> int:
    """0 where there are no steps to take apart: it is no stepper, or only a sample is at hand."""
    return case.scalars[op.stepping.steps] if op.stepping and not case.repeat else 0


def check_results(op: Op, case: Case, graph: Graph) -> None:
    """Raise unless each result is state that can be handed back, or a signal that can be joined."""
    stepping = op.stepping
    assert stepping is not None
    steps = case.scalars[stepping.steps]
    for name in stepping.per_step:
        if (shape := case.arrays[name].shape)[:1] != (steps,):
            raise DeclarationError(
                f"{op.name}: {name} is in per_step, but has shape {list(shape)} at {steps} steps"
            )
    for name, node in graph.outputs.items():
        found = f"{op.name}: its result {name} is {node.dtype}{list(node.shape)}"
        if name in case.scalars:
            raise DeclarationError(f"{op.name}: {name} is state, so it must be an array, if 0-d")
        if stepping.is_state(name):
            array = case.arrays[name]
            if node.shape != array.shape or not stands_for(array.dtype.name, node.dtype):
                raise DeclarationError(
                    f"{found}, which cannot be handed back as the input, "
                    f"{array.dtype}{list(array.shape)}"
                )
        elif stepping.is_signal(name) and node.shape[:1] != (steps,):
            raise DeclarationError(
                f"{found} at {steps} steps. A stepper's results are state, named like an input, "
                "or signals with one entry a step along their first axis. An input with one entry "
                "a step belongs in per_step=[...]."
            )


def unjudged_state(op: Op, tolerances: Mapping[str, Tolerance]) -> list[str]:
    """State has no axis of time, so `rule: signal` leaves it to the cuts and to short windows."""
    if not (stepping := op.stepping):
        return []
    state = [n for n, own in tolerances.items() if own.rule == "signal" and stepping.is_state(n)]
    if state and len(state) == len(tolerances):
        raise DeclarationError(f"{op.name}: it returns only state, and rule: signal needs a signal")
    return state


def takes(domain: Domain, case: Case, steps: int) -> bool:
    """Whether one call may take so many. The counts that an op lists are those of whole runs."""
    op, stepping = domain.op, domain.op.stepping
    assert stepping is not None
    sizes = {**case.dims, **case.scalars, stepping.steps: steps}
    if name := stepping.dim:
        sizes[name] = steps
        bounds = replace(op.dims[name], values=None), domain.subject.dims.get(name)
        if not all(dim.admits(steps, sizes) for dim in bounds if dim):
            return False
    return all(holds(sizes) for holds in (op.where, domain.subject.supports) if holds)


def window(op: Op, case: Case, start: int, stop: int, state: Mapping[str, np.ndarray] = {}) -> Case:
    """`state` is that after `start` steps."""
    stepping = op.stepping
    assert stepping is not None

    def sliced(results: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {n: x[start:stop] if stepping.is_signal(n) else x for n, x in results.items()}

    arrays = {**case.arrays, **{n: x.astype(case.arrays[n].dtype) for n, x in state.items()}}
    arrays |= {name: arrays[name][start:stop] for name in stepping.per_step}
    scalars = {**case.scalars, stepping.steps: stop - start}
    dims = {name: stop - start if name == stepping.dim else n for name, n in case.dims.items()}
    masks = sliced(case.specified)
    for name, output in op.outputs.items():
        if isinstance(output, Output) and stepping.is_state(name):
            mask = output.where({**dims, **scalars, **arrays})
            masks[name] = np.broadcast_to(mask, arrays[name].shape)
    return replace(
        case,
        arrays=arrays,
        scalars=scalars,
        dims=dims,
        cotangents=sliced(case.cotangents),
        specified=masks,
    )
