"""What the experiments share: the shrunk case, and runs of the kernel on cases near it."""

import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from oracle import deadline
from oracle.cases.space import Space
from oracle.gate.attempt import Attempt
from oracle.gate.runner import Runner
from oracle.model.case import Recipe
from oracle.model.dtypes import DTYPES

SECONDS = 20.0  # for the experiments on one failure, after which they are broken off
RUNS_SHARE = 0.75  # of that, in which new cases may start. The rest is for weighing their results.
ROOMY = 3, 37  # sizes at which a fit is no chance: for the first dimensions, and for the last
OTHER_VALUES = "normal", "small", "large", "large_mean", "spike"


class Hint(NamedTuple):
    """`cause` is its name in the JSON report. Mere advice has none."""

    text: str
    cause: str | None = None


@dataclass
class Experiments:
    """A case from a file has no `recipe`, so nothing near it can be run."""

    runner: Runner
    shrunk: Attempt
    recipe: Recipe | None
    _runs: dict[str, Attempt | None] = field(default_factory=dict)
    _start: float = field(default_factory=time.monotonic)

    @property
    def dims(self) -> Mapping[str, int]:
        return self.recipe.dims if self.recipe else {}

    @property
    def attempts(self) -> list[Attempt]:
        return list(filter(None, self._runs.values()))

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self._start + RUNS_SHARE * SECONDS

    def in_time(self) -> AbstractContextManager[None]:
        """A block that is left when its time is up, even in the middle of a case."""
        return deadline.until(self._start + SECONDS)

    def afresh(self) -> "Experiments":
        """With the runs so far, and all its time again."""
        return Experiments(self.runner, self.shrunk, self.recipe, self._runs)

    def run(self, dims: Mapping[str, int] = {}, **changes: Any) -> Attempt | None:
        """The shrunk recipe with these changes. None if that is outside the domain, or costly."""
        if self.recipe is None:
            return None
        recipe = replace(self.recipe, dims={**self.dims, **dims}, **changes)
        if recipe == self.recipe:
            return self.shrunk
        if repr(recipe) not in self._runs:
            self._runs[repr(recipe)] = None if self.is_late else self.runner.try_recipe(recipe)
        return self._runs[repr(recipe)]

    def fails(self, dims: Mapping[str, int] = {}, **changes: Any) -> bool | None:
        attempt = self.run(dims, **changes)
        return attempt.failed if attempt else None

    def on_other_values(self, dims: Mapping[str, int] = {}) -> Iterator[Attempt | None]:
        """The first is on unit normal ones."""
        names = self.shrunk.case.arrays if self.runner.check.op.filled else ()
        return (self.run(dims, values=dict.fromkeys(names, own)) for own in OTHER_VALUES if names)

    def roomy(self, **changes: Any) -> Attempt | None:
        """With some hundred elements, where the shrunk case may have one."""
        return next(filter(None, (self.run(dims, **changes) for dims in self._larger())), None)

    def widest(self) -> "Experiments":
        """In the finest dtypes, if it fails in those too. A coarse one blurs an error's shape."""
        choices = self.runner.check.subject.dtypes.items()
        dtypes = {name: max(own, key=lambda x: DTYPES[x].itemsize) for name, own in choices}
        finer = self.run(dtypes=dtypes)
        if not (self.recipe and finer and finer.failed_as(self.shrunk)):
            return self
        return replace(self, shrunk=finer, recipe=replace(self.recipe, dtypes=dtypes))

    def _larger(self) -> Iterator[dict[str, int]]:
        if self.recipe and self.dims:
            space, scalars = Space(self.runner.domain), self.recipe.scalars
            few, many = (
                {name: max(space.size(name, scalars, steps), n) for name, n in self.dims.items()}
                for steps in ROOMY
            )
            last = list(self.dims)[-1]
            yield from (few | {last: many[last]}, {last: many[last]}, few)
