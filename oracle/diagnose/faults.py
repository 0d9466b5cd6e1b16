"""Telling one fault from another: by how a case fails, and by what it needs in order to fail."""

import math
import time
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

from oracle import deadline
from oracle.cases.values import MOSTLY
from oracle.declare.inputs import SPECIALS
from oracle.gate.attempt import Attempt
from oracle.gate.runner import Runner
from oracle.model.case import Recipe, Tuning
from oracle.model.memory import SAFE_SPANS, brought_within
from oracle.model.problem import Kind, Problem, Symptom

from .shrink import shrink

SECONDS = 30.0  # for the experiments on one fault
SEEDS = 8  # tried, to see whether ordinary values fail too
NEIGHBOURS = 4  # larger sizes that must fail too, for a fault to begin at a size
ROUND_SIZES = 32, 256, 2048  # whole tiles, where a fault in a partial last one does not show

_SPECIALS = frozenset({*SPECIALS, *MOSTLY})
_VALUES = "certain values"


@dataclass(frozen=True)
class Need:
    """Something without which a case does not show a fault. `remove` takes it out of a recipe."""

    what: str
    remove: Callable[[Recipe], Recipe] = field(compare=False)
    least: int = field(default=1, compare=False)  # the size, if the need is for enough of one
    is_layout: bool = False


@dataclass(frozen=True)
class Fault:
    """A symptom, and what a case needs to show it.

    `needs` is None before the experiments, and stays so where the symptom alone names the fault.
    """

    symptom: Symptom
    needs: tuple[Need, ...] | None = None
    depends_on_values: bool = field(
        default=False, compare=False
    )  # some ordinary values do not show it
    is_unfinished: bool = field(default=False, compare=False)  # its experiments ran out of time

    @property
    def is_ambiguous(self) -> bool:
        """Whether different faults may have this symptom, so that experiments must tell."""
        return self.needs is None and self.symptom.kind in (
            (Kind.VALUE, Kind.OUT_OF_BOUNDS, Kind.CRASH)
        )

    @property
    def needs_a_layout(self) -> bool:
        return any(need.is_layout for need in self.needs or ())

    def needs_only(self, what: str) -> bool:
        return [need.what for need in self.needs or ()] == [what]

    def is_like(self, other: "Fault") -> bool:
        is_comparable = self.symptom == other.symptom or self.needs_a_layout & other.needs_a_layout
        return is_comparable and self.needs_the_same_as(other)

    def needs_the_same_as(self, other: "Fault") -> bool:
        """Whether one's needs are among the other's, since an experiment may miss one."""
        pair = self, other
        if all(x.depends_on_values for x in pair) and any(x.needs_only(_VALUES) for x in pair):
            return True
        fewer, more = sorted((set(self.needs or ()), set(other.needs or ())), key=len)
        # A limit on a product of sizes may be passed by one of them, or by several together.
        low, high = (math.prod(need.least for need in own) for own in (fewer, more))
        return fewer == more or (fewer < more and (low == 1 or low <= high < 2 * low))


def avoiding(faults: Sequence[Fault], recipe: Recipe) -> Recipe | None:
    """The recipe, changed so that it lacks a need of each fault. None if no change does that."""
    for _ in range(3):  # avoiding one fault may lead back into another
        before = recipe
        for fault in faults:
            if not fault.needs:
                return None
            removals = [need.remove(recipe) for need in fault.needs]
            recipe = recipe if recipe in removals else removals[0]
        if recipe == before:
            return recipe
    return None


def fault_of(
    runner: Runner, shrunk: Recipe, problem: Problem, known: Sequence[Fault] = ()
) -> Fault:
    """Find what a shrunk case needs in order to fail, keeping clear of the `known` faults."""
    fault, needs = Fault(problem.symptom), list[Need]()
    if not fault.is_ambiguous:
        return fault
    with deadline.until(time.monotonic() + SECONDS):
        experiments = _NeedSearch(runner, shrunk, known)
        needs.extend(experiments.needs())
        return replace(fault, needs=tuple(needs), depends_on_values=experiments.depends_on_values)
    return replace(fault, needs=tuple(needs), is_unfinished=True)


def fault_in(runner: Runner, like: Recipe, problem: Problem) -> Fault:
    """The fault that a stored case shows. `like` has its sizes and layouts, but other values."""
    fault = Fault(problem.symptom)
    if not fault.is_ambiguous:
        return fault
    runner, attempt = runner.try_recipe(like)
    if attempt and attempt.failed:
        return fault_of(runner, shrink(runner, like, attempt)[0], problem)
    return replace(fault, needs=(Need(_VALUES, partial(_without_values, None)),))


def identify(
    runner: Runner, recipe: Recipe, found: Attempt, known: Collection[Fault]
) -> tuple[Fault, Recipe, Attempt]:
    """Shrink a failing case. Return its fault, the shrunk recipe, and that recipe's attempt."""

    def shrunk_to(keeps: Callable[[Recipe], bool]) -> tuple[Fault, Recipe, Attempt]:
        small, attempt = shrink(runner, recipe, found, keeps)
        return fault_of(runner, small, attempt.failure), small, attempt

    fault, small, attempt = shrunk_to(lambda _: True)
    if not any(map(fault.is_like, known)):
        return fault, small, attempt
    # On its way down, the case may have met a known fault and left its own behind.
    traits = _NeedSearch(runner, recipe).traits()

    def keeps(candidate: Recipe) -> bool:
        return all(trait(_NeedSearch(runner, candidate)) for trait in traits)

    return (fault, small, attempt) if keeps(small) else shrunk_to(keeps)


@dataclass
class _NeedSearch:
    """Changes one part of a failing recipe at a time, to see which parts its fault needs."""

    runner: Runner
    recipe: Recipe
    known: Sequence[Fault] = ()
    depends_on_values: bool = False  # as `needs` has found it

    def traits(self) -> list[Callable[["_NeedSearch"], bool]]:
        """Tests that hold of this case: it needs its layouts, its values, or only enough size."""
        traits = [_NeedSearch._needs_layouts, _NeedSearch._needs_values]
        traits += [
            partial(_NeedSearch._fails_at_next_sizes, name=name, count=2)
            for name in self.recipe.dims
        ]
        return [trait for trait in traits if trait(self)]

    def needs(self) -> Iterator[Need]:
        """Yield what the fault needs, starting with what disturbs a case least when removed."""
        recipe, check = self.recipe, self.runner.check
        if self._needs_layouts():
            if not self._fails(layouts=_brought_near(recipe).layouts):
                yield Need("an offset past 2^31", _brought_near, is_layout=True)
            else:
                for name in recipe.layouts:
                    yield Need(f"a layout of {name}", self._layout_removal(name), is_layout=True)
            return
        # A small error may be lost in one dtype's rounding, and plain in another's.
        choices = check.subject.dtypes.items()
        rivals = [{**recipe.dtypes, name: dtype} for name, own in choices for dtype in own] or [{}]
        ordinary, dtypes = max(
            ((sum(self._outcomes(SEEDS, values={}, dtypes=own)), own) for own in rivals),
            key=lambda pair: pair[0],
        )
        self.depends_on_values = ordinary < SEEDS
        if 2 * ordinary <= SEEDS:
            # Such a case shrinks to wherever luck takes it, so its other parts tell nothing.
            is_special = not ordinary and bool(_SPECIALS & set(recipe.values.values()))
            what = "special values" if is_special else _VALUES
            yield Need(what, partial(_without_values, is_special))
            return
        self.recipe = replace(recipe, values={}, dtypes=dtypes)
        yield from self._choices_needed("scalars", check.op.choices)
        yield from self._choices_needed("dtypes", check.subject.dtypes)
        if recipe.tuning != Tuning() and not self._fails(tuning=Tuning()):
            yield Need("a tuning", partial(replace, tuning=Tuning()))
        sizes = {name: self._sizes_needed(name) for name in recipe.dims}
        yield from filter(None, sizes.values())
        # More rows are more chances, which may have hidden that it is a matter of chance.
        dims = {n: recipe.dims[n] if need else self._least(n) for n, need in sizes.items()}
        self.depends_on_values |= dims != recipe.dims and not all(self._outcomes(SEEDS, dims=dims))

    def _least(self, name: str) -> int:
        size = self.recipe.dims[name]
        sizes = self.runner.domain.sizes(name, self.recipe.scalars, size)
        return next((n for n in sizes if n), 0) if size else 0

    def _layout_removal(self, name: str) -> Callable[[Recipe], Recipe]:
        """How to take away an array's layout. "far" stays if it shows another fault than this."""
        near = _brought_near(replace(self.recipe, layouts={name: "far"})).layouts
        takes_far = "far" in self.runner.check.subject.layouts_of(name)
        dims = {dim: self._at_least_3(dim) for dim in self.recipe.dims}  # fewer rows are never far
        spares_far = takes_far and not self._fails(layouts=near, dims=dims)
        return partial(_without_layout, name, ("far",) if spares_far else ())

    def _at_least_3(self, name: str) -> int:
        size = self.recipe.dims[name]
        return next((n for n in (size, *self._next_sizes(name, 3)) if n >= 3), size)

    def _choices_needed(self, part: str, choices: Mapping[str, Sequence[Any]]) -> Iterator[Need]:
        chosen = getattr(self.recipe, part)
        for name, own in choices.items():
            others = (value for value in own if value != chosen[name])
            if passing := [x for x in others if not self._fails(**{part: {**chosen, name: x}})]:
                yield Need(f"certain {part} of {name}", partial(_among, part, name, passing))

    def _needs_layouts(self) -> bool:
        return bool(self.recipe.layouts) and not self._fails(layouts={})

    def _needs_values(self) -> bool:
        return bool(self.recipe.values) and not self._fails(values={})

    def _fails_at_next_sizes(self, name: str, count: int) -> bool:
        """Whether it fails at the next few sizes too."""
        return self._next_passing(name, count) is None

    def _next_passing(self, name: str, count: int) -> int | None:
        return next(filter(partial(self._passes_at, name), self._next_sizes(name, count)), None)

    def _passes_at(self, name: str, size: int) -> bool:
        return not self._fails(dims={**self.recipe.dims, name: size})

    def _next_sizes(self, name: str, count: int) -> list[int]:
        domain, dims, scalars = self.runner.domain, self.recipe.dims, self.recipe.scalars
        sizes = domain.sizes(name, scalars, 2 * dims[name])
        after = sizes[bisect_right(sizes, dims[name]) :][:256]
        return list(islice((n for n in after if domain.admits({**dims, name: n}, scalars)), count))

    def _sizes_needed(self, name: str) -> Need | None:
        dims, size = self.recipe.dims, self.recipe.dims[name]
        sizes = self.runner.domain.sizes(name, self.recipe.scalars, size)
        least = self._least(name)
        fails_from_least = size == least or self._fails(dims={**dims, name: least})
        passing = self._next_passing(name, NEIGHBOURS)
        beyond = (n for n in self._next_sizes(name, NEIGHBOURS) if passing and n > passing)
        if passing and fails_from_least and all(self._passes_at(name, n) for n in beyond):
            return Need(f"the least {name}", partial(_at_least, name, passing))
        for whole in (n for n in ROUND_SIZES if n > size):
            if not self._fails(dims={**dims, name: whole}):
                return Need(f"certain {name}", partial(_rounded_up, name, whole))
        if passing is not None:
            return Need(f"certain {name}", partial(_among, "dims", name, [passing]))
        if fails_from_least:
            return None
        most = sizes[bisect_right(sizes, size - 1) - 1]
        return Need(f"enough {name}", partial(_below, name, most), size)

    def _fails(self, **changes: Any) -> bool:
        return any(self._outcomes(3, **changes))

    def _outcomes(self, seeds: int, **changes: Any) -> Iterator[bool]:
        """Whether the changed recipe fails, by seed. One that cannot run counts as failing."""
        for step in range(seeds):
            changed = replace(self.recipe, seed=self.recipe.seed + step, **changes)
            recipe = avoiding(self.known, changed)
            self.runner, attempt = self.runner.try_recipe(recipe) if recipe else (self.runner, None)
            yield attempt is None or attempt.failed


def _brought_near(recipe: Recipe) -> Recipe:
    return replace(recipe, layouts=brought_within(SAFE_SPANS[-1], recipe.layouts))


def _without_layout(name: str, spared: Collection[str], recipe: Recipe) -> Recipe:
    kept = {n: x for n, x in recipe.layouts.items() if n != name or x in spared}
    return replace(recipe, layouts=kept)


def _without_values(special: bool | None, recipe: Recipe) -> Recipe:
    """Drop a recipe's special values (True), its other hard values (False), or both (None)."""
    kept = {n: x for n, x in recipe.values.items() if special not in (None, x in _SPECIALS)}
    return replace(recipe, values=kept)


def _among(part: str, name: str, passing: Sequence[Any], recipe: Recipe) -> Recipe:
    chosen: Any = getattr(recipe, part)
    if chosen[name] not in passing:
        chosen = {**chosen, name: passing[0]}
    return replace(recipe, **{part: chosen})


def _at_least(name: str, size: int, recipe: Recipe) -> Recipe:
    return _among("dims", name, [max(recipe.dims[name], size)], recipe)


def _below(name: str, most: int, recipe: Recipe) -> Recipe:
    return _among("dims", name, [min(recipe.dims[name], most)], recipe)


def _rounded_up(name: str, least: int, recipe: Recipe) -> Recipe:
    """Raise a dimension to a power of two that is at least `least`."""
    return _at_least(name, max(least, 1 << (recipe.dims[name] - 1).bit_length()), recipe)
