"""Running a random op's case again under other seeds, and reading how its draws fall."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from oracle.declare.inputs import Array, size_names
from oracle.envelope.draws import outcomes_in
from oracle.envelope.draws.base import Draws, Outcomes
from oracle.envelope.draws.seeds import is_array_of_seeds, is_scalar_seed
from oracle.errors import OracleError
from oracle.model.case import Case
from oracle.model.problem import NOT_FAILURES, Kind, Problem, WrongOutput

from .base import RightRun

SEEDS = 512  # that one case has, with its own
STATE = 4  # elements, up to which an array is a generator's state
MOST_ALONE = 16  # other values to try for one seed, while the rest stay


class Part(NamedTuple):
    """A seed, or the element of an array that is one."""

    name: str
    element: int | None

    def __str__(self) -> str:
        return self.name if self.element is None else f"{self.name}[{self.element}]"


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

    def call(self, run: RightRun, draws: list[Draws], number: int) -> Outcomes | Problem:
        """Call the subject under the seeds with this number. Number 0 is the case's own."""
        return _drawn(run, draws, self._case(run, number), number)

    def parts(self, run: RightRun) -> list[Part]:
        """The seeds, with a short array of a fixed size as its elements: a seed and an offset."""
        parts = []
        for name in self.names:
            spec, size = run.check.op.inputs[name], np.size(run.case.arrays.get(name, 0))
            is_state = isinstance(spec, Array) and not size_names(spec) and 1 < size <= STATE
            parts += [Part(name, x) for x in (range(size) if is_state else [None])]
        return parts

    def ignores(self, run: RightRun, draws: list[Draws], part: Part, calls: int) -> bool | Problem:
        """Whether no draw changes under so many other values of this seed alone."""
        first = None
        for number in range(1 + calls):
            if isinstance(own := _drawn(run, draws, _moved(run, part, number), 1), Problem):
                return own
            first = first or own
            if any((own[x] != first[x]).any() for x in draws):
                return False
        return True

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


def _moved(run: RightRun, part: Part, number: int) -> Case:
    """The case with one seed far from its own. An offset stays a multiple of 4, as Philox's is."""
    case, step = run.case, number * (2**20 + 4)
    if part.name in case.scalars:
        return replace(case, scalars={**case.scalars, part.name: case.scalars[part.name] ^ step})
    seeds, x = _range_of(run, part.name), case.arrays[part.name].copy()
    step = number * (len(seeds) // (4 * (MOST_ALONE + 1)) * 4 or 1)
    for index in range(x.size) if part.element is None else [part.element]:
        x.flat[index] = seeds[(int(x.flat[index]) - seeds.start + step) % len(seeds)]
    return replace(case, arrays={**case.arrays, part.name: x})


def _drawn(run: RightRun, draws: list[Draws], case: Case, number: int) -> Outcomes | Problem:
    outcome = run.run(case, generator_seed=number)
    if (problem := outcome.obstacle) and problem.kind in NOT_FAILURES:
        return problem
    if problem:
        return replace(problem, message=f"under another seed, {problem.message}")
    result = {name: sample.period for name, sample in outcome.results[0].items()}
    if isinstance(read := outcomes_in(draws, result), WrongOutput):
        return Problem(Kind.DISTRIBUTION, f"under another seed, {read}", read.output)
    return read


def _range_of(run: RightRun, name: str) -> range:
    spec, case = run.check.op.inputs[name], run.case
    declared = isinstance(spec, Array) and spec.at({**case.dims, **case.scalars}).range
    low, high = map(int, declared or (0, np.iinfo(case.arrays[name].dtype).max))
    return range(low, min(high + 1, low + 2**31))
