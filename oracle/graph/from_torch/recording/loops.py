"""Folding the turns of a Python loop into one step.

The loop has run in full, so nothing is guessed: turns are folded only if they took the same steps.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

from .body import Body
from .parts import Part
from .steps import Moment, Step, given, in_order
from .turns import Pattern, State, Strided, Turn, lone_pattern, pattern_of

LEAST_RUN = 8  # like turns, for them to be folded where they are under half of their loop
LEAST_WITHOUT_SEQUENCE = 32  # turns, for a loop that goes along no axis

_OF_A_TURN = "of a turn"  # the key of a step that takes one turn's value from those of all


def fold(steps: list[Step], results: Sequence[Step]) -> None:
    """Edit the steps so that the results need one step for each loop, from the innermost out."""
    for depth in reversed(range(max((len(step.moment.turns) for step in steps), default=0))):
        users, folded = defaultdict[Step, list[Step | None]](list), set[Step]()
        for step in steps:
            for operand in step.operands:
                users[operand].append(step)
        for step in results:
            users[step].append(None)
        # One loop after another, since a later one may go along the results of an earlier.
        for run in (run for turns in _loops(steps, depth) for run in _runs(turns)):
            members = {step for turn in run.turns for step in turn}
            run.replace({step for step in members if not members.issuperset(users[step])})
            folded |= members
        kept = [step for step in steps if step not in folded]
        for step in kept:
            _join_runs(step)
        # A part that nothing takes would only make the turns of an outer loop differ.
        steps = in_order([*results, *(step for step in kept if not step.part)])


def _loops(steps: Sequence[Step], depth: int) -> Iterator[list[Turn]]:
    loops = defaultdict[int, dict[int, Turn]](lambda: defaultdict(list))
    for step in sorted(steps, key=lambda step: step.moment.clock):
        if len(step.moment.turns) > depth:
            loop, turn = step.moment.turns[depth]
            loops[loop][turn].append(step)
    return (list(turns.values()) for turns in loops.values())


def _runs(turns: list[Turn]) -> Iterator["_Run"]:
    """The stretches of a loop that can be folded."""
    found, start, free = [], 0, 0
    if len(turns) == 1:
        found.append((turns, lone_pattern(turns[0])))
    for pattern, pairs in groupby(pattern_of(*pair) for pair in pairwise(turns)):
        end = start + len(list(pairs))
        own = turns[max(start, free) : end + 1]
        if pattern and len(own) >= min(LEAST_RUN, max(2, len(turns) / 2)):
            found.append((own, pattern))
            free = end + 1
        start = end
    runs = (_Run(own, pattern) for own, pattern in found if pattern)
    return (run for run in runs if run.is_foldable)


class _Run:
    """Like turns, and the body that stands for each of them. It starts from placeholders."""

    def __init__(self, turns: list[Turn], pattern: Pattern) -> None:
        self.turns, first = turns, turns[0]
        self._fixed: dict[Step, Step] = {}  # placeholders, by the value that they stand for
        self._sequences: dict[Step, Step] = {}  # by the run that they go along
        self._states: dict[tuple[Step, int], Step] = {}  # by first value, and the next one's place
        self._body: dict[Step, Step] = {}  # by the first turn's steps, where they vary
        self._computed: set[Step] = set()  # those that are more than an item of a sequence
        members = dict(zip(first, pattern, strict=True))
        outside = {x for step in first for x in step.operands if x not in members}
        # What a turn takes from outside must not depend on the turns themselves.
        self.is_foldable = all(x.moment.clock < first[0].moment.clock for x in outside)
        for step in in_order(first, outside):
            self._add(step, members[step].stride, members[step].operands)
        self.is_foldable &= not any(start in members for start, _ in self._states)
        if len(turns) == 1:
            self.is_foldable &= bool(self._states and self._sequences)
        elif not self._sequences:
            self.is_foldable &= bool(self._states) and len(turns) >= LEAST_WITHOUT_SEQUENCE

    def _add(self, step: Step, stride: int, sources: Sequence[Any]) -> None:
        varying = [self._varying(*pair) for pair in zip(step.operands, sources, strict=True)]
        if not any(varying):
            self._body |= {step: self._along(step, stride)} if stride else {}
            return
        self.is_foldable &= not stride or len(self.turns) == 1
        operands = (own or self._in_body(x) for own, x in zip(varying, step.operands, strict=True))
        self._body[step] = Step(
            step.function, (step.key, step.index), (*operands,), step.moment, None, step.traceback
        )
        self._computed.add(step)

    def _varying(self, operand: Step, source: Any) -> Step | None:
        if isinstance(source, State):
            return self._states.setdefault((operand, source.place), given(None))
        if isinstance(source, Strided) and source.stride:
            return self._along(operand, source.stride)
        return self._body.get(operand)

    def _along(self, first: Step, stride: int) -> Step:
        indices = range(first.index, first.index + stride * len(self.turns), stride)
        return self._sequences.setdefault(_run_of(first, indices, first.moment), given(None))

    def _in_body(self, step: Step) -> Step:
        return self._body.get(step) or self._fixed.setdefault(step, given(None))

    def replace(self, used: set[Step]) -> None:
        """Have each of its steps that is `used` outside it take its value from the folded loop."""
        first, places = self.turns[0], [place for _, place in self._states]
        last_states, stacked = {}, []
        for place, column in enumerate(zip(*self.turns, strict=True)):
            if column[0] in self._computed and not used.isdisjoint(column):
                if place in places and used.isdisjoint(column[:-1]):
                    last_states[column[-1]] = places.index(place)
                else:
                    stacked.append(column)
        states = [self._in_body(first[place]) for place in places]
        loop = self._as_one_step(states, [self._body[column[0]] for column in stacked])
        for step, number in last_states.items():
            _become(step, itemgetter(number), ("item", number), loop)
        part = Part(0, 1, len(self.turns), is_selected=True)
        for number, column in enumerate(stacked, len(states)):
            whole = Step(itemgetter(number), ("item", number), (loop,), loop.moment)
            for turn, step in enumerate(column):
                if step in used:
                    _become(step, partial(part.take, turn), _OF_A_TURN, whole, part, turn)

    def _as_one_step(self, next_states: list[Step], results: list[Step]) -> Step:
        fixed, states, items = ([*x.values()] for x in (self._fixed, self._states, self._sequences))
        largest = max((math.prod(x.like[0]) for x in self._computed if x.like), default=0)
        body = Body(fixed, states, items, next_states, results, len(self.turns), largest)
        first = self.turns[0][0]
        operands = *self._fixed, *(start for start, _ in self._states), *self._sequences
        return Step(body.repeated, body.key(), operands, first.moment, None, first.traceback)


def _become(
    step: Step, function: Any, key: Hashable, of: Step, part: Part | None = None, index: int = 0
) -> None:
    step.function, step.key, step.operands = function, key, (of,)
    step.part, step.index, step.join = part, index, None


def _run_of(first: Step, indices: range, moment: Moment) -> Step:
    """The step for several parts of what `first` is one part of."""
    assert first.part
    function, key = partial(first.part.run, indices), ("run", first.key, indices)
    return Step(function, key, first.operands, moment, None, first.traceback)


def _join_runs(step: Step) -> None:
    """Have a stack or a concatenation take a folded loop's results whole."""
    if not step.join or all(x.key != _OF_A_TURN for x in step.operands):
        return
    runs = [[step.operands[0]]]
    for last, this in pairwise(step.operands):
        is_sibling = last.key == this.key == _OF_A_TURN and last.operands == this.operands
        stride = runs[-1][1].index - runs[-1][0].index if runs[-1][1:2] else this.index - last.index
        if is_sibling and stride and this.index == last.index + stride:
            runs[-1].append(this)
        else:
            runs.append([this])
    are_runs, pieces = tuple(len(run) > 1 for run in runs), []
    for first, *rest in runs:
        if rest:
            stride = rest[0].index - first.index
            first = _run_of(first, range(first.index, rest[-1].index + stride, stride), step.moment)
        pieces.append(first)
    step.function, step.key = partial(step.join.of, are_runs), (step.join, are_runs, step.like)
    step.operands, step.join = tuple(pieces), None
