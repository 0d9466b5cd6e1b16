"""While loops, which run for as long as their values say."""

from collections.abc import Callable, Sequence

import numpy as np

from oracle.errors import DeclarationError

from .graph import Graph, Node
from .interval import Interval, Value, hull

MOST_TURNS = 100_000
MOST_OPEN_TURNS = 256  # after each of which rounding may have ended the loop, or may not

Run = Callable[[Graph, dict[str, Value]], dict[str, Value]]


def run_while(node: Node, operands: Sequence[Value], run: Run) -> list[Value]:
    """Where rounding leaves the test open, the result covers every turn that may be the last."""
    tested, used = node.params["cond_nconsts"], node.params["body_nconsts"]
    fixed = {"cond": operands[:tested], "body": operands[tested : tested + used]}
    state = list(operands[tested + used :])
    exits: list[list[Value]] = []

    def call(part: str) -> list[Value]:
        inputs = {str(index): value for index, value in enumerate([*fixed[part], *state])}
        return list(run(node.params[part], inputs).values())

    for _ in range(MOST_TURNS):
        goes_on = Interval.of(call("cond")[0])
        if goes_on.low.shape:
            raise DeclarationError(
                f"{node.source}: the oracle cannot bound a while_loop under vmap; use lax.map"
            )
        if not goes_on.low:
            exits.append(state)
        if not goes_on.high:
            return [_cover(values) for values in zip(*exits, strict=True)]
        if len(exits) > MOST_OPEN_TURNS:
            raise DeclarationError(
                f"{node.source}: rounding leaves open whether this while_loop ever ends. "
                "Give it a greatest number of turns too."
            )
        state = call("body")
    raise DeclarationError(f"{node.source}: this while_loop has not ended in {MOST_TURNS} turns")


def _cover(values: Sequence[Value]) -> Value:
    result = values[0]
    for value in values[1:]:
        result = hull(Interval.of(result), Interval.of(value))
    return result if isinstance(result, Interval) else np.asarray(result)
