"""While loops, which run for as long as their values say."""

from collections.abc import Callable, Sequence

import numpy as np

from oracle.errors import DeclarationError

from .graph import Graph, Node
from .interval import NOTHING, Interval, Value, choose, hull

MOST_TURNS = 100_000
MOST_OPEN_TURNS = 256  # after each of which rounding may have ended the loop, or may not

Run = Callable[[Graph, dict[str, Value]], dict[str, Value]]


def run_while(node: Node, operands: Sequence[Value], run: Run) -> list[Value]:
    """Where rounding leaves the test open, the result covers every turn that may be the last.

    Under vmap the test has an element for each lane, and each lane ends in its own time.
    """
    guards, operands = operands[: node.params["guards"]], operands[node.params["guards"] :]
    tested, used = node.params["cond_nconsts"], node.params["body_nconsts"]
    fixed = {"cond": operands[:tested], "body": operands[tested : tested + used]}
    state = list(operands[tested + used :])
    if not all(Interval.of(guard).high for guard in guards):  # in a branch that is not taken
        return state
    ended, running, open_turns = [NOTHING] * len(state), np.ones((), bool), 0

    def call(part: str) -> list[Value]:
        inputs = {str(index): value for index, value in enumerate([*fixed[part], *state])}
        return list(run(node.params[part], inputs).values())

    for _ in range(MOST_TURNS):
        test = Interval.of(call("cond")[0])
        may_end, goes_on = running & (test.low == 0), running & (test.high != 0)
        if not goes_on.any() and running.all() and not open_turns:
            return state
        if may_end.any():
            ended = [hull(x, _in_lanes(may_end, y)) for x, y in zip(ended, state, strict=True)]
        if not goes_on.any():
            return list(ended)
        running, open_turns = goes_on, open_turns + bool((may_end & goes_on).any())
        if open_turns > MOST_OPEN_TURNS:
            raise DeclarationError(
                f"{node.source}: rounding leaves open whether this while_loop ever ends. "
                "Give it a greatest number of turns too."
            )
        state = call("body")
    raise DeclarationError(f"{node.source}: this while_loop has not ended in {MOST_TURNS} turns")


def _in_lanes(lanes: np.ndarray, value: Value) -> Interval:
    x = Interval.of(value)
    return choose(lanes.reshape(lanes.shape + (1,) * (x.low.ndim - lanes.ndim)), x, NOTHING)
