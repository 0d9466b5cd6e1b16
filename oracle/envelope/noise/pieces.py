"""Running a graph whose values do not all fit in memory.

A large value is never stored. The steps that need it are run together in pieces along one axis,
and it is worked out again for any later ones. A piece that is still too large is cut again.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from operator import setitem
from typing import Any

import numpy as np

from oracle import deadline, machine
from oracle.errors import TooLarge
from oracle.graph import Node, elements_of

from ..rules import RULES
from ..rules.rule import Sources, elementwise
from .libraries import Library
from .loops import in_order_of, step_or_loop
from .primitives import RUNS, along

Cut = tuple[Node, int | None]  # a node, and the axis along which it is cut if it is
_SUMMED = -1  # in place of an axis: the node is a sum, to which each piece adds some terms
MOST_UNCUT = 1 / 4  # of the machine's memory, for steps that no axis lets us cut


def run_in_pieces(
    library: Library, nodes: Sequence[Node], given: Mapping[Node, Any], wanted: Sequence[Node]
) -> list[Any]:
    """The wanted values. `nodes` are the steps that lead to them from those given, in order."""
    kept = {*wanted, *(x for x in nodes if x.primitive in ("constant", "result"))}
    sizes = {_size(x) for x in nodes if x not in kept and _size(x) > library.most_in_a_piece}
    for most in [*sorted(sizes, reverse=True), library.most_in_a_piece]:
        large = {x for x in nodes if _size(x) > most} - kept
        needs, stored = _stored(nodes, large, wanted) if sizes else ({}, 0)
        if stored <= library.most_stored:
            break
    if not large:
        return in_order_of(library, nodes, wanted)(given)

    library = replace(library, most_stored=int(library.most_stored - stored))  # for within a piece
    values, pending = dict(given), [node for node in nodes if node not in large]
    uses = Counter([*wanted, *(x for node in pending for x in needs[node])])
    while pending:
        deadline.check()
        ready = [node for node in pending if needs[node] <= values.keys()]
        if node := next((x for x in ready if large.isdisjoint(x.operands)), None):
            operands = [values[x] for x in node.operands]
            done, values[node] = [node], step_or_loop(library, node)(library, node, *operands)
            del operands
        else:
            plan = _best_plan(library, ready[0], pending, large, set(values))
            done = [*plan.stored]
            inner_uses = Counter(x for node in done for x in needs[node])
            results = [node for node in done if uses[node] > inner_uses[node]]
            values.update(zip(results, plan.run(library, values, results), strict=True))
        for node in done:
            pending.remove(node)
            uses.subtract(needs[node])
        values = {node: value for node, value in values.items() if uses[node]}
    return [values[node] for node in wanted]


def _stored(
    nodes: Sequence[Node], large: Collection[Node], wanted: Sequence[Node]
) -> tuple[dict[Node, set[Node]], float]:
    """The stored values from which each node is worked out, and the most elements held at once."""
    needs: dict[Node, set[Node]] = {}
    runs: dict[Node, float] = {}  # the share of all runs that each has, or 0 if it is on the host
    for node in nodes:
        needs[node] = {y for x in node.operands for y in (needs[x] if x in large else [x])}
        if node.primitive in ("constant", "store", "directions"):
            runs[node] = 0
        elif node.primitive == "load":
            runs[node] = 1 if node.params.get("differs") else 1 / RUNS
        else:
            each = max((runs.get(x, 1) for x in node.operands), default=1)
            runs[node] = 1 / RUNS if node.primitive in ("centre", "spread") else each
    stored = [node for node in nodes if node not in large]
    uses, held, most = Counter([*wanted, *(x for node in stored for x in needs[node])]), 0.0, 0.0
    for node in stored:
        held += _size(node) * runs[node]
        most = max(most, held + _size(node) * runs[node])  # a step may make a copy
        uses.subtract(needs[node])
        held -= sum(_size(x) * runs.get(x, 0) for x in needs[node] if not uses[x])
    return needs, most


def _require_memory(nodes: Sequence[Node], wanted: Sequence[Node]) -> None:
    """Raise if these steps, run whole, would leave the kernel and other programs too little."""
    unfolded = max(map(elements_of, nodes))  # as a convolution is, for one run at a time
    size = 8 * (RUNS * _stored(nodes, (), wanted)[1] + unfolded)
    if size > MOST_UNCUT * machine.memory():
        raise TooLarge(f"it takes {size / 2**30:.1f} GiB to judge, too much of the memory")


@dataclass
class _Plan:
    """Steps that are run together, in pieces along axes of one `length`. With 0, in one piece."""

    length: int
    large: Collection[Node]
    known: Collection[Node]
    steps: dict[Cut, Sequence[int | None]] = field(default_factory=dict)  # with operands' axes
    stored: dict[Node, int | None] = field(default_factory=dict)  # those that are not large

    def add(self, node: Node, axis: int | None, sources: Sequence[int | None]) -> bool:
        """Take in a step and the large ones that it needs, if it fits and shares their work."""
        new: dict[Cut, Sequence[int | None]] = {}
        shares = not self.steps

        def has(operand: Node, cut: int | None) -> bool:
            nonlocal shares
            shares |= cut is not None and (operand, cut) in self.steps
            if operand in self.known or (operand, cut) in self.steps or (operand, cut) in new:
                return True
            if operand not in self.large:
                return False
            own = [None] * len(operand.operands) if cut is None else _follows(operand, cut)
            if own is None or not all(map(has, operand.operands, own)):
                return False
            new[operand, cut] = own
            return True

        if not (all(map(has, node.operands, sources)) and shares):
            return False
        self.steps |= new | {(node, axis): sources}
        self.stored[node] = axis
        return True

    def width(self, library: Library) -> int:
        """How much of the axis a piece takes."""
        largest = max(_size(node) for node, axis in self.steps if axis not in (None, _SUMMED))
        pieces = -(-largest // library.most_in_a_piece)
        return max(self.length // pieces, 1)

    def gain(self, library: Library) -> int:
        """The elements that are worked out just once, less those that each piece repeats."""
        pieces = self.length // self.width(library)
        repeated = sum(_size(node) for node, axis in self.steps if axis in (None, _SUMMED))
        return sum(_size(node) for node, _ in self.steps) - pieces * repeated

    def run(self, library: Library, values: Mapping[Node, Any], results: list[Node]) -> list[Any]:
        if not self.length:
            _require_memory(nodes := [node for node, _ in self.steps], results)
            return in_order_of(library, nodes, results)(values)
        wholes: dict[Node, Any] = {}
        copies = []
        with ThreadPoolExecutor(1) as host:  # which fills new memory while the next piece runs
            for start in range(0, self.length, width := self.width(library)):
                part = slice(start, min(start + width, self.length))
                pieces = self._piece(library, values, results, part)
                for node, piece in zip(results, pieces, strict=True):
                    if (axis := self.stored[node]) in (None, _SUMMED):
                        wholes[node] = wholes[node] + piece if start else piece
                        continue
                    assert axis is not None
                    is_on_host = isinstance(piece, np.ndarray)
                    if not start:
                        owner = Library() if is_on_host else library
                        wholes[node] = owner.empty((len(piece), *node.shape), piece)
                    if is_on_host:
                        copies.append(host.submit(setitem, wholes[node], along(axis, part), piece))
                    else:
                        wholes[node][along(axis, part)] = piece
        for copy in copies:
            copy.result()
        return [wholes[node] for node in results]

    def _piece(
        self, library: Library, values: Mapping[Node, Any], results: list[Node], part: slice
    ) -> list[Any]:
        copies: dict[Cut, Node] = {}
        given: dict[Node, Any] = {}

        def copy(node: Node, axis: int | None, operands: Sequence[Node]) -> Node:
            shape = (part.stop - part.start if a == axis else n for a, n in enumerate(node.shape))
            copies[node, axis] = replace(node, operands=(*operands,), shape=(*shape,))
            return copies[node, axis]

        nodes = []
        for (node, axis), sources in self.steps.items():
            cuts = [*zip(node.operands, sources, strict=True)]
            for x, cut in (own for own in cuts if own not in copies):
                whole = values[x]
                given[copy(x, cut, x.operands)] = whole if cut is None else whole[along(cut, part)]
            nodes.append(copy(node, axis, [copies[cut] for cut in cuts]))
        return run_in_pieces(library, nodes, given, [copies[x, self.stored[x]] for x in results])


def _best_plan(
    library: Library,
    first: Node,
    pending: Sequence[Node],
    large: Collection[Node],
    known: Collection[Node],
) -> _Plan:
    """A plan for one step, with as many of the pending ones as can go along."""
    plans = []
    for length, axis, sources in _ways_to_cut(first):
        plan = _Plan(length, large, known)
        if plan.add(first, axis, sources) and any(
            x in large and a is not None for x, a in plan.steps
        ):
            for node in (node for node in pending if node is not first):
                any(plan.add(node, *way) for own, *way in _ways_to_cut(node) if own == length)
            plans.append(plan)
    if plans:
        return max(plans, key=lambda plan: plan.gain(library))
    whole = _Plan(0, large, known)
    whole.add(first, None, [None] * len(first.operands))
    return whole


def _ways_to_cut(node: Node) -> Iterator[tuple[int, Any, Any]]:
    """Each way: the length that is cut, the node's own axis, and that of each operand."""
    for axis, length in enumerate(node.shape):
        if length > 1 and (sources := _follows(node, axis)) is not None:
            yield length, axis, sources
    summed: Sequence[Sequence[int]] = ()
    if node.primitive == "dot_general":
        summed = [*zip(*node.params["dimension_numbers"][0], strict=True)]
    elif node.primitive == "reduce_sum":
        summed = [[axis] for axis in node.params["axes"]]
    for axes in summed:
        if (length := node.operands[0].shape[axes[0]]) > 1:
            yield length, _SUMMED, axes


def _follows(node: Node, axis: int) -> Sources:
    """For a piece of a node along an axis, where to cut each operand. See `Rule.follows`."""
    if node.primitive in ("scan", "result", "constant") or "order" in node.params:
        return None
    if node.primitive == "pushed_apart":
        return None if axis in node.params["axes"] else [axis]
    if node.primitive == "dot_general":
        summed, batch = node.params["dimension_numbers"]
        left, right = (
            [a for a in range(len(x.shape)) if a not in (*summed[side], *batch[side])]
            for side, x in enumerate(node.operands)
        )
        ways: list[Sources] = [[*pair] for pair in zip(*batch, strict=True)]
        return (ways + [[a, None] for a in left] + [[None, a] for a in right])[axis]
    if node.primitive == "conv_general_dilated":
        axes = node.params["dimension_numbers"]
        is_batch = axis == axes.out_spec[0] and node.params["batch_group_count"] == 1
        return [axes.lhs_spec[0], None] if is_batch else None
    if node.primitive == "squeeze" or (
        node.primitive == "reshape" and not node.params["dimensions"]
    ):
        old, upto = node.operands[0].shape, (math.prod(node.shape[:axis]), node.shape[axis])
        same = [a for a in range(len(old)) if (math.prod(old[:a]), old[a]) == upto]
        return [*same[:1]] or None
    return (
        RULES[node.primitive].follows(node, axis)
        if node.primitive in RULES
        else elementwise(node, axis)
    )


def _size(node: Node) -> int:
    return math.prod(node.shape)
