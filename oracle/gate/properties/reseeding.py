"""Running a random op's case again under other seeds, and reading how its draws fall."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oracle.declare.inputs import Array
from oracle.envelope.draws.base import Draws
from oracle.envelope.draws.seeds import is_array_of_seeds, is_scalar_seed
from oracle.errors import OracleError
from oracle.model.case import Case
from oracle.model.problem import NOT_FAILURES, Kind, Problem, WrongOutput

from .base import RightRun

SEEDS = 512  # that one case has, with its own
Outcomes = Mapping[Draws, list[np.ndarray]]  # with an array for each call


@dataclass(frozen=True)
class Seeds:
    """The inputs that are seeds. They count up from a case's own, as a training loop's do."""

    names: list[str]

    @classmethod
    def of(cls, run: RightRun) -> Self:
        graph, case = run.expected.graph, run.case
        integers = [name for name, x in case.arrays.items() if x.dtype.kind in "iu"]
        names = [name for name in integers if is_array_of_seeds(graph, name)]
        for name in (name for name in run.check.op.choices if type(case.scalars[name]) is int):
            scalars = {**case.scalars, name: case.scalars[name] ^ 1}
            with suppress(OracleError):  # the reference takes no other value
                if is_scalar_seed(graph, run.expect(replace(case, scalars=scalars)).graph, name):
                    names.append(name)
        return cls(names)

    def count(self, run: RightRun) -> int:
        """How many there are for a case, if no two elements of an array are to share one."""
        sizes = {name: max(x.size, 1) for name, x in run.case.arrays.items() if name in self.names}
        return min([SEEDS, *(len(_range_of(run, name)) // size for name, size in sizes.items())])

    def outcomes(self, run: RightRun, draws: list[Draws], numbers: range) -> Outcomes | Problem:
        """Call the subject under the seeds with these numbers. Number 0 is the case's own."""
        outcomes: Outcomes = {each: [] for each in draws}
        for number in numbers:
            outcome = run.run(self._case(run, number), generator_seed=number)
            if (problem := outcome.obstacle) and problem.kind in NOT_FAILURES:
                return problem
            if problem:
                return replace(problem, message=f"under another seed, {problem.message}")
            result = {name: sample.period for name, sample in outcome.results[0].items()}
            for each in draws:
                if isinstance(read := each.read(result), WrongOutput):
                    return Problem(Kind.DISTRIBUTION, f"under another seed, {read}", read.output)
                outcomes[each].append(read)
        return outcomes

    def _case(self, run: RightRun, number: int) -> Case:
        arrays, scalars = dict(run.case.arrays), dict(run.case.scalars)
        for name in self.names:
            if name in scalars:  # only its low bits count up, so that it still fits its type
                scalars[name] += (scalars[name] + number) % SEEDS - scalars[name] % SEEDS
            elif (x := arrays[name]).size:
                seeds, apart = _range_of(run, name), self.count(run)
                steps = (int(x.flat[0]) - seeds.start) % len(seeds) + number
                offsets = steps + apart * np.arange(x.size).reshape(x.shape)
                arrays[name] = np.asarray(seeds.start + offsets % len(seeds)).astype(x.dtype)
        return replace(run.case, arrays=arrays, scalars=scalars)


def _range_of(run: RightRun, name: str) -> range:
    spec, case = run.check.op.inputs[name], run.case
    declared = isinstance(spec, Array) and spec.at({**case.dims, **case.scalars}).range
    low, high = map(int, declared or (0, np.iinfo(case.arrays[name].dtype).max))
    return range(low, min(high + 1, low + 2**31))
