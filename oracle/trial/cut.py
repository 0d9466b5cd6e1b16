"""A stepper's run in several calls, each from the state that the last one left."""

import random
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np

from oracle.declare.op import Op
from oracle.generate.case import Case
from oracle.generate.domain import Domain
from oracle.judge.expected import Expected
from oracle.run.messages import Problem, Sample

from .window import steps_of, takes, window

Results = Mapping[str, Sample]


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
    op: Op, case: Case, cuts: Sequence[int], call: Callable[[Case], Results | Problem]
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


def described(op: Op, case: Case, cuts: Sequence[int]) -> str:
    steps = steps_of(op, case)
    lengths = (str(stop - start) for start, stop in pairwise([0, *cuts, steps]))
    return f"when {steps} steps are run as {' + '.join(lengths)}"


def judged_part(expected: Expected, result: Results) -> Results:
    """Without the state that its rule leaves out."""
    return {name: sample for name, sample in result.items() if name in expected.tolerances}
