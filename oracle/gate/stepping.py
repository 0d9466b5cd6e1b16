"""Taking a stepper's run apart: some of its steps as a case, and the whole in several calls."""

import random
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np

from oracle.cases import Domain
from oracle.declare.op import DeclaredOp, Output
from oracle.declare.tolerances import Tolerance
from oracle.envelope.expected import Expected
from oracle.errors import DeclarationError
from oracle.graph import Graph
from oracle.model.case import Case, Sample
from oracle.model.dtypes import stands_for
from oracle.model.problem import Problem

Results = Mapping[str, Sample]


def steps_of(op: DeclaredOp, case: Case) -> int:
    """0 where there are no steps to take apart: it is no stepper, or only a sample is at hand."""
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


def window(
    op: DeclaredOp, case: Case, start: int, stop: int, state: Mapping[str, np.ndarray] = {}
) -> Case:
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


def cuts_for(domain: Domain, case: Case) -> tuple[int, ...]:
    """The steps after which to stop: one or two, if any can be. The inputs alone decide."""
    steps = steps_of(domain.op, case)
    if steps < 2:
        return ()
    seed = steps
    for name in sorted(case.arrays):
        seed = zlib.crc32(case.arrays[name].tobytes(), seed)
    rng, cuts = random.Random(seed), [0]
    for _ in range(rng.choice([1, 2])):
        if (left := steps - cuts[-1]) < 2:
            break
        power = 2 ** rng.randrange((left - 1).bit_length())
        wish = rng.choice([1, left - 1, power, rng.randrange(1, left), rng.randrange(1, left)])
        for length in chain(range(wish, left), range(wish - 1, 0, -1)):
            if takes(domain, case, length) and takes(domain, case, left - length):
                cuts.append(cuts[-1] + length)
                break
    return tuple(cuts[1:])


def in_calls(
    op: DeclaredOp, case: Case, cuts: Sequence[int], call: Callable[[Case], Results | Problem]
) -> Results | Problem:
    """The last state, and the signals joined."""
    stepping = op.stepping
    assert stepping is not None
    state: dict[str, np.ndarray] = {}
    parts = []
    for start, stop in pairwise([0, *cuts, steps_of(op, case)]):
        part = call(window(op, case, start, stop, state))
        if isinstance(part, Problem):
            where = f"in the call for steps {start + 1} to {stop}, {described(op, case, cuts)}"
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


def described(op: DeclaredOp, case: Case, cuts: Sequence[int]) -> str:
    steps = steps_of(op, case)
    lengths = (str(stop - start) for start, stop in pairwise([0, *cuts, steps]))
    return f"when {steps} steps are run as {' + '.join(lengths)}"


def judged_part(expected: Expected, result: Results) -> Results:
    """Without the state that its rule leaves out."""
    return {name: sample for name, sample in result.items() if name in expected.tolerances}
