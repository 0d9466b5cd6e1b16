"""A reference's work as steps that JAX has yet to take, so that its loops can be folded first."""

from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jax.extend import source_info_util

from .parts import Join, Part

Like = tuple[tuple[int, ...], Any]  # a shape and a dtype


class Moment(NamedTuple):
    """When a step was asked for. One from before a loop's first step depends on no turn of it."""

    clock: int
    turns: tuple[tuple[int, int], ...] = ()  # each open loop's number and turn, outermost first


def spanning(moments: Sequence[Moment]) -> Moment:
    """As late as the last of them, and inside only those turns that hold them all."""
    first, last = min(moments), max(moments)
    shared = (ours for ours, theirs in zip(first.turns, last.turns, strict=False) if ours == theirs)
    return Moment(last.clock, tuple(shared))


@dataclass(eq=False, slots=True)
class Step:
    """One JAX value, or a tuple of them: function(*values of the operands)."""

    function: Callable[..., Any]
    key: Hashable  # steps with equal keys do the same, but for their `index`
    operands: tuple["Step", ...] = field(repr=False)
    moment: Moment
    like: Like | None = None  # its shape and dtype, where they are known
    traceback: Any = None
    part: Part | None = None  # with `index`: the part of its operand that it is
    index: int = 0
    join: Join | None = None  # how it puts its operands side by side, if that is all it does


def given(value: Any, like: Like | None = None) -> Step:
    """The step for a value that is there from the start."""
    return Step(lambda: value, "given", (), Moment(0), like)


def in_order(results: Iterable[Step], known: Container[Step] = ()) -> list[Step]:
    """The results and all that they need, each after its operands. `known` ones are left out."""
    order: dict[Step, None] = {}
    pending = [(step, False) for step in results][::-1]
    while pending:
        step, is_ready = pending.pop()
        if is_ready:
            order[step] = None
        elif step not in order and step not in known:
            pending.append((step, True))
            pending += [(operand, False) for operand in step.operands[::-1]]
    return list(order)


def evaluate(results: Sequence[Step], known: Mapping[Step, Any] = {}) -> list[Any]:
    """Take the steps in JAX, each as if from the line of the reference that asked for it."""
    values = dict(known)
    for step in in_order(results, known):
        with source_info_util.user_context(step.traceback):
            values[step] = step.function(*(values[operand] for operand in step.operands))
    return [values[step] for step in results]
