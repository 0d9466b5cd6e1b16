"""Taking a stepper's run apart: some of its steps as a case, and the whole in several calls."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from oracle.cases import Domain
from oracle.declare.op import DeclaredOp, Output
from oracle.declare.targets import Check
from oracle.declare.tolerances import Tolerance
from oracle.envelope.expected import Expected
from oracle.errors import DeclarationError
from oracle.graph import Graph
from oracle.model.case import Case, Sample
from oracle.model.dtypes import stands_for
from oracle.model.problem import Problem
from oracle.worker.client import Worker

from .requests import request_for, request_for_window

Results = Mapping[str, Sample]


def steps_of(op: DeclaredOp, case: Case) -> int:
    """A case's number of steps. 0 if the op is no stepper, or the case is a repeated sample."""
    return case.scalars[op.stepping.steps] if op.stepping and not case.repeat else 0


def check_results(op: DeclaredOp, case: Case, graph: Graph) -> None:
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


def unjudged_state(op: DeclaredOp, tolerances: Mapping[str, Tolerance]) -> list[str]:
    """The results that `rule: signal` cannot judge: a stepper's state has no axis of time."""
    if not (stepping := op.stepping):
        return []
    state = [n for n, own in tolerances.items() if own.rule == "signal" and stepping.is_state(n)]
    if state and len(state) == len(tolerances):
        raise DeclarationError(f"{op.name}: it returns only state, and rule: signal needs a signal")
    return state


def admits_steps(domain: Domain, case: Case, steps: int) -> bool:
    """Whether one call may take so many steps. A dimension's `values` limit only whole runs."""
    op, stepping = domain.op, domain.op.stepping
    assert stepping is not None
    sizes = {**case.dims, **case.scalars, stepping.steps: steps}
    if name := stepping.dim:
        sizes[name] = steps
        bounds = replace(op.dims[name], values=None), domain.subject.dims.get(name)
        if not all(dim.admits(steps, sizes) for dim in bounds if dim):
            return False
    return all(holds(sizes) for holds in (op.where, domain.subject.supports) if holds)


def window(
    op: DeclaredOp, case: Case, start: int, stop: int, state: Mapping[str, np.ndarray] = {}
) -> Case:
    """The case for the steps from `start` to `stop`, given the state after `start` steps."""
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


def run_in_calls(
    check: Check, worker: Worker, timeout: float, whole: Case, case: Case, cuts: Sequence[int]
) -> Results | Problem:
    """Run the subject on `case`, which is `whole` or its first steps, stopping at each cut."""
    request = request_for(check, whole, warm_up=False, budget=None)

    def call(part: Case) -> Results | Problem:
        worker.submit(request_for_window(check, request, part))
        outcome = worker.outcome(timeout)
        return outcome.obstacle or outcome.results[0]

    return in_calls(check.op, case, cuts, call)


def in_calls(
    op: DeclaredOp, case: Case, cuts: Sequence[int], call: Callable[[Case], Results | Problem]
) -> Results | Problem:
    """Call a stepper for each stretch between cuts. Return its last state and whole signals."""
    stepping = op.stepping
    assert stepping is not None
    state: dict[str, np.ndarray] = {}
    parts = []
    for start, stop in pairwise([0, *cuts, steps_of(op, case)]):
        part = call(window(op, case, start, stop, state))
        if isinstance(part, Problem):
            where = f"in the call for steps {start + 1} to {stop}, {describe_cuts(op, case, cuts)}"
            return replace(part, message=f"{part.message}\n  {where}")
        state = {name: x.values for name, x in part.items() if stepping.is_state(name)}
        parts.append(part)
    joined = {
        name: state[name] if name in state else np.concatenate([p[name].values for p in parts])
        for name in parts[0]
    }
    for name, mask in case.specified.items():
        joined[name] = np.where(mask, joined[name], np.zeros((), joined[name].dtype))
    return {name: Sample(values) for name, values in joined.items()}


def describe_cuts(op: DeclaredOp, case: Case, cuts: Sequence[int]) -> str:
    steps = steps_of(op, case)
    lengths = (str(stop - start) for start, stop in pairwise([0, *cuts, steps]))
    return f"when {steps} steps are run as {' + '.join(lengths)}"


def judged_part(expected: Expected, result: Results) -> Results:
    """A result without the state that its rule cannot judge."""
    return {name: sample for name, sample in result.items() if name in expected.tolerances}
