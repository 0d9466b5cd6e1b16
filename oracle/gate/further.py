"""The stages that only a whole gate has. Each depends on what the cases before it have shown."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from oracle.cases import long
from oracle.cases.recipes import RecipeMaker
from oracle.model.case import LopsidedRecipe, Tuning
from oracle.model.problem import Kind, Problem

from .attempt import Attempt
from .sweeper import MOST_ELEMENTS, Sweeper, Swept
from .tally import Tally


@dataclass(frozen=True)
class Further:
    """Runs those stages. `run` sweeps some more recipes, with the options of `Sweeper.sweep`."""

    maker: RecipeMaker
    sweeper: Sweeper
    tally: Tally
    run: Callable[..., Swept]
    has_failed: Callable[[], object]

    def while_it_passes(self) -> Swept:
        """The costly stages, which could only add to the faults of a subject that has one."""
        for stage in self._to_the_ends, self._tails_and_corner, self._compiled, self._dry_runs:
            if self.has_failed():
                return
            for pair in stage():
                yield pair
                if self.has_failed():
                    return

    def _to_the_ends(self) -> Swept:
        """Run the largest size that each bounded dimension admits, or note why it cannot be."""
        for name, recipe in long.ends(self.maker, self.tally.result.reach):
            for _, found in self.run([recipe]):
                yield recipe, found
                if problem := found if isinstance(found, Problem) else found.problem:
                    self.tally.unreached[name] = recipe.dims[name], problem.message

    def _tails_and_corner(self) -> Swept:
        """Look for lost tails, and run the far corner. For a deep op that would cost too much."""
        if not self.sweeper.is_deep:
            yield from self.run(long.to_the_last_element(self.maker, self.tally.result.reach))
            yield from self.run(long.far_corner(self.maker, MOST_ELEMENTS))

    def _dry_runs(self) -> Swept:
        if self.sweeper.runner.history.uses_triton and self.maker.domain.op.builder:
            self.tally.unchecked.append("offsets past 2^31, since the op has `build`")
        elif self.sweeper.runner.history.uses_triton:
            caps = {name: self.tally.result.reach[name] for name in self.sweeper.outgrown}
            recipes = long.dry_runs(self.maker, caps, MOST_ELEMENTS, self.tally.result.refused)
            for recipe, found in self.run(recipes):
                yield recipe, _wraps_only(found) if isinstance(recipe, LopsidedRecipe) else found

    def _compiled(self) -> Swept:
        """Take each emulated kernel through the real compiler, at its largest tile."""
        recipes, tunings = {}, defaultdict[str, set[Tuning]](set)
        for (_, tuning), (_, recipe) in self.sweeper.largest_tiles.items():
            recipes[repr(recipe)] = recipe
            tunings[repr(recipe)].add(tuning)
        own = [sorted(tunings[key], key=repr) for key in recipes]
        return self.run(recipes.values(), own_tunings=own, compiles=True)


def _wraps_only(found: Attempt | Problem) -> Attempt | Problem:
    """Leave out a case whose launch a GPU would refuse: few grids are meant for such shapes."""
    if isinstance(found, Attempt) and found.failed and found.kind != Kind.OVERFLOW:
        return Problem(Kind.TOO_LARGE, f"a dry run could not be made: {found.failure.message}")
    return found
