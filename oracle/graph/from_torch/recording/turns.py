"""How one turn of a loop follows from the turn before it."""

from collections.abc import Hashable
from typing import NamedTuple

from .steps import Step, in_order

Turn = list[Step]


class State(NamedTuple):
    """An operand that the turn before has left, as the step in this place."""

    place: int


class Strided(NamedTuple):
    """An operand that is a part of a tensor, and was taken before the loop, as by `unbind`."""

    key: Hashable
    whole: Step
    stride: int


class Repeat(NamedTuple):
    """What one step has in common with its like in every other turn."""

    key: Hashable
    stride: int  # by which its index grows
    # An int is the place of a step in the same turn, and a `Step` is from outside the loop.
    operands: tuple[int | Step | State | Strided, ...]


Pattern = list[Repeat]


def pattern_of(before: Turn, turn: Turn) -> Pattern | None:
    """None unless the two take the same steps."""
    if len(before) != len(turn):
        return None
    earlier, places = ({step: n for n, step in enumerate(own)} for own in (before, turn))

    def source(theirs: Step, ours: Step) -> int | Step | State | Strided | None:
        if ours in places:
            return places[ours] if earlier.get(theirs) == places[ours] else None
        if ours in earlier:
            return State(earlier[ours])
        if ours is theirs:
            return ours
        if ours.part and (ours.key, ours.operands) == (theirs.key, theirs.operands):
            return Strided(ours.key, ours.operands[0], ours.index - theirs.index)
        return None

    pattern = []
    for theirs, ours in zip(before, turn, strict=True):
        sources = tuple(map(source, theirs.operands, ours.operands))
        if theirs.key != ours.key or None in sources:
            return None
        pattern.append(Repeat(ours.key, ours.index - theirs.index, sources))  # type: ignore[arg-type]
    return pattern


def lone_pattern(turn: Turn) -> Pattern | None:
    """For a loop over an axis of length one, which is still a loop to the oracle's rules.

    No second turn shows its states, but none could be harmed by a wrong choice either. So a state
    is each value from outside that, with an item of that axis, leads to a value of its own type.
    """
    places = {step: place for place, step in enumerate(turn)}
    outside = {x for step in turn for x in step.operands if x not in places}
    items = {x for x in (*turn, *outside) if x.part and x.part.is_selected and x.part.count == 1}
    if not items:
        return None
    origins, states = {x: {x} for x in outside}, dict[Step, State]()
    for step in in_order(turn, outside):
        own = {step} if step in items else set().union(*map(origins.__getitem__, step.operands))
        origins[step] = own
        if step.like and own & items:
            states |= {x: State(places[step]) for x in own - items if x.like == step.like}
    sources = states | {x: Strided(x.key, x.operands[0], 1) for x in items & outside} | places
    return [
        Repeat(step.key, int(step in items), tuple(sources.get(x, x) for x in step.operands))
        for step in turn
    ]
