"""Evaluating large graphs in blocks of rows, which stay in the cache and run on several cores."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Lock
from typing import Any

import numpy as np

from oracle.graph import Node
from oracle.machine import keep_freed_memory

from .choices import Choices
from .interval import Interval, Value, moved
from .rules import RULES

BLOCKS_FROM = 2**19  # elements in the largest array, from which on a graph is cut up
BLOCK_ELEMENTS = 2**17  # NumPy's calls cost more than the cache saves on fewer
LEAST_COLUMNS = 32
MOST_THREADS = 4  # Python's lock leaves no work for more

Known = Mapping[Node, Any]
Apply = Callable[[Node, list[Any]], Any]
# Takes the nodes to run, the values that are known, and the nodes whose values to return.
Evaluate = Callable[[Sequence[Node], Known, list[Node]], list[Any]]


def in_row_blocks(evaluate: Evaluate, nodes: list[Node], given: Known, wanted: list[Node]) -> list:
    """What `evaluate` gives, with the large steps run a block of rows at a time."""
    large = [node for node in nodes if _size(node) >= BLOCKS_FROM]
    if not large:
        return evaluate(nodes, given, wanted)
    rows = max(
        sorted({next(size for size in node.shape if size > 1) for node in large}, reverse=True),
        key=lambda rows: sum(_size(node) for node in large if _cut_operands(node, rows)),
    )
    height = max(1, BLOCK_ELEMENTS * rows // max(map(_size, large)))

    # Even stages run whole and odd ones in row blocks. A sum over all rows, say, ends a stage.
    stages: dict[Node, int] = {}
    for node in nodes:
        cuts = _cut_operands(node, rows)
        pairs = list(zip(node.operands, cuts or [False] * len(node.operands), strict=True))
        ready = max((stages[x] + (stages[x] % 2 and not cut) for x, cut in pairs), default=0)
        is_large = any(
            _size(x) >= BLOCKS_FROM or stages.get(x, 0) % 2 for x in (node, *node.operands)
        )
        stages[node] = ready + (ready % 2 != (cuts is not None and is_large))
    values = dict(given)
    for stage in range(max(stages.values()) + 1):
        own = [node for node in nodes if stages[node] == stage and node not in given]
        kept = {*wanted, *(x for node in nodes if stages[node] > stage for x in node.operands)}
        results = [node for node in own if node in kept]
        if stage % 2 and own:
            found = _run_stage(evaluate, own, values, results, rows, height)
        else:
            found = evaluate(own, values, results)
        values.update(zip(results, found, strict=True))
        values = {node: value for node, value in values.items() if node in kept}
    return [values[node] for node in wanted]


def in_column_blocks(apply: Apply) -> Apply:
    """Wrap `apply` so that a large reduction over all rows is run a few columns at a time."""

    def split(node: Node, operands: list[Value]) -> Value:
        is_large = len(operands) == 1 and _size(node.operands[0]) >= 4 * BLOCKS_FROM
        axis = _row_axis(node, 1) if is_large and "axes" in node.params else None
        sources = None if axis is None else RULES[node.primitive].follows(node, axis)
        if axis is None or not sources or (source := sources[0]) is None:
            return apply(node, operands)
        length, whole = node.shape[axis], _Assembled(node.shape)
        width = max(LEAST_COLUMNS, BLOCK_ELEMENTS * length // _size(node.operands[0]))

        def block(start: int) -> None:
            def cut(full: Node, along: int) -> tuple[Node, tuple[slice, ...]]:
                size = min(width, length - start)
                shape = (*full.shape[:along], size, *full.shape[along + 1 :])
                index = (*(slice(None),) * along, slice(start, start + size))
                return replace(full, shape=shape), index

            (operand, taken), (copy, placed) = cut(node.operands[0], source), cut(node, axis)
            value = moved(operands[0], lambda array: np.ascontiguousarray(array[taken]))
            with np.errstate(all="ignore"):
                whole.put(placed, apply(replace(copy, operands=(operand,)), [value]))

        _on_threads(block, range(0, length, width))
        return whole.value()

    return split


def _on_threads(work: Callable[[int], None], starts: range) -> None:
    keep_freed_memory()
    with ThreadPoolExecutor(min(MOST_THREADS, os.cpu_count() or 1)) as pool:
        list(pool.map(work, starts))


def _size(node: Node) -> int:
    return math.prod(node.shape)


def _row_axis(node: Node, rows: int) -> int | None:
    """The node's first axis longer than 1, if `rows` divides it."""
    axis = next((axis for axis, size in enumerate(node.shape) if size != 1), None)
    return axis if axis is not None and _size(node) and node.shape[axis] % rows == 0 else None


def _cut_operands(node: Node, rows: int) -> list[bool] | None:
    """Which operands are cut into row blocks along with the node. None if it cannot be cut."""
    axis, rule = _row_axis(node, rows), RULES.get(node.primitive)
    if axis is None or rule is None or (sources := rule.follows(node, axis)) is None:
        return None
    pairs = list(zip(node.operands, sources, strict=True))
    if all(source is None or source == _row_axis(x, rows) for x, source in pairs):
        return [source is not None for source in sources]
    return None


def _run_stage(
    evaluate: Evaluate, nodes: list[Node], known: Known, results: list[Node], rows: int, height: int
) -> list[Value]:
    """Run all of these nodes on one block of rows, then on the next, and join the results."""
    assembled = [_Assembled(node.shape) for node in results]

    def block(start: int) -> None:
        stop = min(start + height, rows)
        copies: dict[Node, Node] = {}
        given: dict[Node, Value] = {}

        def part(node: Node) -> tuple[slice, ...]:
            axis = _row_axis(node, rows) or 0
            each = node.shape[axis] // rows
            return (*(slice(0, 1),) * axis, slice(start * each, stop * each))

        def shape(node: Node) -> tuple[int, ...]:
            return (*(cut.stop - cut.start for cut in part(node)), *node.shape[len(part(node)) :])

        def operand(node: Node, cut: bool) -> Node:
            if not cut:
                given[node] = known[node]
                return node
            if node not in copies:
                copies[node] = replace(node, shape=shape(node))
                given[copies[node]] = moved(known[node], lambda array: array[part(node)])
            return copies[node]

        for node in nodes:
            operands = tuple(map(operand, node.operands, _cut_operands(node, rows) or ()))
            copies[node] = replace(node, operands=operands, shape=shape(node))
        values = evaluate([copies[x] for x in nodes], given, [copies[x] for x in results])
        for node, whole, value in zip(results, assembled, values, strict=True):
            whole.put(part(node), value)

    _on_threads(block, range(0, rows, height))
    return [whole.value() for whole in assembled]


class _Assembled:
    """A value that arrives in row blocks, some of which may be known to the bit."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._arrays: list[tuple[tuple[slice, ...], np.ndarray]] = []
        self._interval: Interval | None = None
        self._members: np.ndarray | None = None
        self._shape, self._lock = shape, Lock()

    def put(self, index: tuple[slice, ...], value: Value) -> None:
        if isinstance(value, np.ndarray):
            self._arrays.append((index, value))
            return
        with self._lock:
            shape = self._shape
            self._interval = whole = self._interval or Interval(np.empty(shape), np.empty(shape))
            if value.nan.any() and not whole.nan.shape:
                whole.nan = np.zeros(shape, bool)
            if isinstance(value, Choices):
                self._members = np.full(shape, None) if self._members is None else self._members
                self._members[index] = value.members
        whole.low[index], whole.high[index] = value.low, value.high
        if value.nan.any():
            whole.nan[index] = value.nan

    def value(self) -> Value:
        if self._interval is None:
            whole = np.empty(self._shape, self._arrays[0][1].dtype)
            for index, array in self._arrays:
                whole[index] = array
            return whole
        for index, array in self._arrays:
            self.put(index, Interval.of(array))
        if self._members is None:
            return self._interval
        return Choices(self._interval.low, self._interval.high, self._members)
