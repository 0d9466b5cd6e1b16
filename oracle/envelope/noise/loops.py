"""Running a scan in all runs at once, a turn at a time and with bounded memory."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from oracle import deadline
from oracle.graph import Node

from .libraries import Array, Function, Library
from .primitives import RUNS, along, joined, stacked
from .steps import stays_on_device, step_for

CHUNK = 64  # turns between two saved states
LEAST_REPEATED = 24  # turns, for which it pays to make the body quick to repeat


def in_order_of(
    library: Library, nodes: Sequence[Node], wanted: Sequence[Node]
) -> Callable[[Mapping[Node, Any]], list[Any]]:
    """A function that runs these nodes, given what else they need, and returns the wanted ones."""
    uses, steps = Counter([*wanted, *(x for node in nodes for x in node.operands)]), []
    for node in nodes:
        uses.subtract(node.operands)
        steps.append((node, step_or_loop(library, node), {x for x in node.operands if not uses[x]}))

    def run(known: Mapping[Node, Any]) -> list[Any]:
        values = dict(known)
        for node, step, finished in steps:
            values[node] = step(library, node, *[values[x] for x in node.operands])
            for operand in finished:
                del values[operand]
        return [values[node] for node in wanted]

    return run


def step_or_loop(library: Library, node: Node) -> Callable[..., Any]:
    if node.primitive == "result":
        return lambda _, node, results: results[node.params["index"]]
    return _scan if node.primitive == "scan" else step_for(library, node)


@dataclass(frozen=True)
class _Recomputed:
    """A scan's values in all its turns, where they are too many to keep.

    The backward pass's scan asks for them a chunk at a time, and they are run again from the state
    at the start of that chunk.
    """

    chunk: Callable[[int], Sequence[Array]]
    index: int


def _scan(library: Library, node: Node, *operands: Any) -> list[Any]:
    xp, length, direction = library.xp, node.params["length"], -1 if node.params["reverse"] else 1
    fixed, carried = node.params["fixed"], node.params["carried"]
    sequences, starts = operands[fixed + carried :], range(0, length, CHUNK)[::direction]
    repeats = length >= LEAST_REPEATED and _can_be_repeated(library, node)
    first = zip(node.operands[fixed:], operands[fixed : fixed + carried], strict=False)
    state: Sequence[Array] = [
        xp.broadcast_to(x, (RUNS, *own.shape)) if own.float_bits or repeats else x
        for own, x in first
    ]
    turn = _body(library, node, operands[:fixed])
    if repeats:
        example = [*state, *(_chunk_of(x, starts[0])[:, 0] for x in sequences)]
        turn = library.repeatable(turn, example)

    def run_chunk(start: int, state: Sequence[Array]) -> tuple[Sequence[Array], list[list[Array]]]:
        """The state after a chunk, and each of the other results in each of its turns."""
        items, turns = [_chunk_of(sequence, start) for sequence in sequences], []
        for index in range(min(CHUNK, length - start))[::direction]:
            deadline.check()
            results = turn([*state, *(x[:, index] for x in items)])
            state = results[:carried]
            turns.append(results[carried:])
        return state, [list(own) for own in zip(*turns[::direction], strict=True)]

    @lru_cache(1)
    def again(start: int) -> list[Array]:
        return [stacked(xp, own) for own in run_chunk(start, saved[start])[1]]

    saved: dict[int, Sequence[Array]] = {}
    recomputed = _only_for_scans(library, node)
    kept: dict[int, list[Array]] = defaultdict(list)
    for start in starts:
        if recomputed:
            saved[start] = state
        state, chunk = run_chunk(start, state)
        for index in set(range(len(chunk))) - recomputed:
            kept[index].append(stacked(xp, chunk[index]))
    results = {index: _Recomputed(again, index) for index in recomputed}
    results |= {index: joined(xp, kept.pop(index)[::direction]) for index in [*kept]}
    return [*state, *(results[index] for index in sorted(results))]


def _chunk_of(sequence: Any, start: int) -> Array:
    if isinstance(sequence, _Recomputed):
        return sequence.chunk(start)[sequence.index]
    return sequence[along(0, slice(start, start + CHUNK))]


def _body(library: Library, scan: Node, fixed: Sequence[Array]) -> Function:
    """One turn, from the state and the turn's items. What no turn changes is worked out now."""
    body = scan.params["body"]
    inputs = {x: int(x.params["name"]) - len(fixed) for x in body.nodes if x.primitive == "input"}
    changing = {node for node, index in inputs.items() if index >= 0}
    for node in body.nodes:
        if not changing.isdisjoint(node.operands):
            changing.add(node)
    known = {node: fixed[index] for node, index in inputs.items() if index < 0}
    steady = [node for node in body.nodes if node not in changing and node not in inputs]
    known |= dict(zip(steady, in_order_of(library, steady, steady)(known), strict=True))
    rest = [node for node in body.nodes if node in changing and node not in inputs]
    run = in_order_of(library, rest, [*body.outputs.values()])
    return lambda given: run(known | {x: given[at] for x, at in inputs.items() if at >= 0})


def _can_be_repeated(library: Library, scan: Node) -> bool:
    """Whether every turn launches the same steps on arrays of the same shapes."""
    steps = (node for node in scan.params["body"].nodes if node.primitive != "input")
    return all(
        stays_on_device(library, node) and node.primitive != "pushed_apart" for node in steps
    )


def _only_for_scans(library: Library, scan: Node) -> set[int]:
    """Which of the values that a scan stacks are large, and are only stepped over by scans."""

    def is_stepped_over(result: Node, user: Node) -> bool:
        if user.primitive != "scan":
            return False
        return result not in user.operands[: user.params["fixed"] + user.params["carried"]]

    carried = scan.params["carried"]
    return {
        result.params["index"] - carried
        for result in scan.users
        if result.params["index"] >= carried
        and math.prod(result.shape) > library.most_in_a_piece
        and "is_returned" not in result.params  # by the body of a scan around this one
        and all(is_stepped_over(result, user) for user in result.users)
    }
