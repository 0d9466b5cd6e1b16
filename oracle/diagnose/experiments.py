"""What all explanations share: the shrunk case, and runs of the kernel on cases near it."""

import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from oracle import deadline
from oracle.cases.space import RecipeSpace
from oracle.gate.attempt import Attempt
from oracle.gate.runner import Runner
from oracle.model.case import Recipe
from oracle.model.dtypes import DTYPES, bit_width

SECONDS = 20.0  # for the experiments on one failure, after which they are broken off
RUNS_SHARE = 0.75  # of that, in which new cases may start. The rest is for weighing their results.
LARGER = 3, 37  # too large for a theory to fit by chance: leading dimensions, and the last
OTHER_VALUES = "normal", "small", "large", "large_mean", "spike"


class Hint(NamedTuple):
    """A line of explanation. `cause` is its name in the JSON report; mere advice has none."""

    text: str
    cause: str | None = None


@dataclass
class Experiments:
    """Runs and remembers variations of a shrunk case. A stored one has no `recipe`, and so none."""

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

    def with_new_time(self) -> "Experiments":
        """A copy that keeps the runs so far, and whose time limit starts again."""
        return Experiments(self.runner, self.shrunk, self.recipe, self._runs)

    def run(self, dims: Mapping[str, int] = {}, **changes: Any) -> Attempt | None:
        """Run the shrunk recipe with these changes. None if it cannot be run, or time is up."""
        if self.recipe is None:
            return None
        recipe = replace(self.recipe, dims={**self.dims, **dims}, **changes)
        if recipe == self.recipe:
            return self.shrunk
        if repr(recipe) not in self._runs:
            if self.is_late:
                return None
            self.runner, self._runs[repr(recipe)] = self.runner.try_recipe(recipe)
        return self._runs[repr(recipe)]

    def fails(self, dims: Mapping[str, int] = {}, **changes: Any) -> bool | None:
        attempt = self.run(dims, **changes)
        return attempt.failed if attempt else None

    def on_other_values(self, dims: Mapping[str, int] = {}) -> Iterator[Attempt | None]:
        """Run the case on each of a few families of values, unit normal ones first."""
        names = self.shrunk.case.arrays if self.runner.check.op.filled else ()
        return (self.run(dims, values=dict.fromkeys(names, own)) for own in OTHER_VALUES if names)

    def run_larger(self, **changes: Any) -> Attempt | None:
        """Run a case of some hundred elements, since a tiny one may fit a theory by chance."""
        return next(filter(None, (self.run(dims, **changes) for dims in self._larger())), None)

    def in_widest_dtypes(self) -> "Experiments":
        """Move to the widest dtypes, which show an error most clearly, if it fails there too."""
        choices = self.runner.check.subject.dtypes.items()
        dtypes = {name: max(own, key=lambda x: bit_width(DTYPES[x])) for name, own in choices}
        finer = self.run(dtypes=dtypes)
        if not (self.recipe and finer and finer.failed_as(self.shrunk)):
            return self
        return replace(self, shrunk=finer, recipe=replace(self.recipe, dtypes=dtypes))

    def _larger(self) -> Iterator[dict[str, int]]:
        if self.recipe and self.dims:
            space, scalars = RecipeSpace(self.runner.domain), self.recipe.scalars
            few, many = (
                {name: max(space.size(name, scalars, steps), n) for name, n in self.dims.items()}
                for steps in LARGER
            )
            last = list(self.dims)[-1]
            yield from (few | {last: many[last]}, {last: many[last]}, few)
