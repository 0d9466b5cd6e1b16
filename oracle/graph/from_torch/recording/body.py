"""The body of a folded loop. It is a scan, or a vmap if it is small and has no state."""

from collections.abc import Hashable
from functools import partial
from typing import Any, NamedTuple

import jax

from .steps import Step, evaluate, in_order

MOST_AT_ONCE = 2**23  # elements in one value of all turns. A loop may be there to save memory.


class Body(NamedTuple):
    """One turn, from placeholders for what it takes to its next states and its results."""

    fixed: list[Step]
    states: list[Step]
    items: list[Step]
    next_states: list[Step]
    results: list[Step]
    turns: int
    largest: int  # elements, in one value of a turn

    def key(self) -> Hashable:
        inputs, outputs = self.fixed + self.states + self.items, self.next_states + self.results
        steps = in_order(outputs, inputs)
        places = {step: place for place, step in enumerate(inputs + steps)}
        work = tuple((step.key, *map(places.get, step.operands)) for step in steps)
        return self.turns, len(self.fixed), len(self.states), work, *map(places.get, outputs)

    def repeated(self, *values: Any) -> tuple[Any, ...]:
        """The last states, and then each result of all the turns."""
        fixed, rest = values[: len(self.fixed)], values[len(self.fixed) :]
        start, sequences = rest[: len(self.states)], rest[len(self.states) :]

        def turn(states: Any, items: Any) -> tuple[Any, Any]:
            pairs = zip(self.fixed + self.states + self.items, fixed + states + items, strict=True)
            found = evaluate(self.next_states + self.results, dict(pairs))
            return tuple(found[: len(states)]), tuple(found[len(states) :])

        if not start and self.turns * self.largest <= MOST_AT_ONCE:
            return jax.vmap(partial(turn, ()))(sequences)[1]
        with jax.disable_jit(False):  # or JAX would unroll it again
            states, results = jax.lax.scan(turn, start, sequences, self.turns)
        return states + results
