"""The faults that can be planted at each step of a reference."""

import contextlib
import linecache
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import jax
import numpy as np

import oracle.envelope
import oracle.graph
from oracle.envelope.rules import RULES
from oracle.envelope.rules.casts import rounds, truncated
from oracle.envelope.rules.moves import OF_ONE_OPERAND
from oracle.graph import Graph, Node
from oracle.model.dtypes import DTYPES, is_float

TILE = 32  # elements; some faults imitate a kernel that loses its last, partial tile
# The code that a trace passes through, besides the reference's own.
_TRACERS = *(f"{x.__path__[0]}/" for x in (jax, oracle.envelope, oracle.graph)), contextlib.__file__
_IN_TORCH = "site-packages/torch/"
_NOT_COMMUTATIVE = {"sub", "div", "pow", "rem", "atan2"}
_ORDERINGS = {"lt", "le", "gt", "ge"}

NodeFunction = Callable[
    [Node, Sequence[np.ndarray]], np.ndarray
]  # computes a node from its operands


@dataclass(frozen=True, order=True)
class PlantedFault:
    """A wrong step at one place in a reference. It is the same at every shape and loop turn."""

    file: str
    line: int
    kind: str
    step: str  # the primitive, and which part of it is wrong
    code: str  # the expression that it is part of
    wrong: NodeFunction = field(compare=False)


def faults_in(graph: Graph) -> dict[PlantedFault, set[Node]]:
    """Each fault that can be planted in a graph, with the nodes that it changes."""
    found = defaultdict(set)
    for node in graph.every_node:
        if node.phase == "forward" and node.operands and (place := _place(node)):
            file, line, code = place
            for kind, step, wrong in _wrong_steps(node):
                found[PlantedFault(file, line, kind, step, code, wrong)].add(node)
    for name, node in graph.outputs.items():
        if node.shape and node.operands and max(node.shape) > TILE:
            file, line, _ = _place(node) or ("", 0, "")
            found[PlantedFault(file, line, "a zeroed tail", name, "", _zeroed_tail)].add(node)
    return found


def right_step(node: Node, operands: Sequence[np.ndarray]) -> np.ndarray:
    return np.asarray(RULES[node.primitive].point(node, *operands))


def _wrong_steps(node: Node) -> Iterator[tuple[str, str, NodeFunction]]:
    name, on_floats = node.primitive, is_float(node.operands[-1].dtype)
    if not on_floats or name not in RULES:
        return
    if name in ("add", "sub"):
        for index, side in enumerate(("left", "right")):
            yield "a lost term", f"{name}, {side}", partial(_without_operand, index)
    if name in ("reduce_sum", "cumsum", "dot_general", "scatter-add"):
        yield "a lost term", f"{name}, one of many", _without_one_term
    if name in ("max", "min", "clamp") and (kept := _clamped(node)) is not None:
        yield "a missing clamp", name, lambda _, operands: operands[kept]
    if name in _NOT_COMMUTATIVE | _ORDERINGS:
        yield "swapped operands", name, lambda node, operands: right_step(node, operands[::-1])
    if rounds(node):
        yield "a truncating cast", "round" if name == "round" else f"to {node.dtype}", _truncating
    rule = RULES[name]
    if node.dtype == np.float32 and rule.computes and not rule.exact(node):
        yield "a narrower intermediate", f"{name}, in bfloat16", _narrowed


def _without_operand(index: int, node: Node, operands: Sequence[np.ndarray]) -> np.ndarray:
    return right_step(
        node, [np.zeros_like(x) if at == index else x for at, x in enumerate(operands)]
    )


def _without_one_term(node: Node, operands: Sequence[np.ndarray]) -> np.ndarray:
    index = 2 if node.primitive == "scatter-add" else 0
    if node.primitive == "dot_general":
        axes = node.params["dimension_numbers"][0][0]
    else:
        axes = np.atleast_1d(node.params.get("axes", node.params.get("axis", 0)))
    terms = np.array(operands[index])
    # Only in a long sum, as where a last tile is lost. A short one shows it in any case.
    if terms.ndim and terms.size and np.prod([terms.shape[axis] for axis in axes]) > TILE:
        last = len(terms) // 2 if index else -1  # a scatter's last updates are often padding
        terms[tuple(last if axis in axes else slice(None) for axis in range(terms.ndim))] = 0
    return right_step(node, [terms if at == index else x for at, x in enumerate(operands)])


def _clamped(node: Node) -> int | None:
    """Which operand a finite constant clamps, if any. A reduction's `initial=-inf` is no clamp."""
    if node.primitive == "clamp":
        return 1
    through = {*OF_ONE_OPERAND, "convert_element_type"}
    origins = [x.origin(through) for x in node.operands]
    holds = [x.primitive == "constant" and np.isfinite(x.params["value"]).any() for x in origins]
    return holds.index(False) if sum(holds) == 1 else None


def _truncating(node: Node, operands: Sequence[np.ndarray]) -> np.ndarray:
    return truncated(node, operands[0].astype(np.float64))


def _narrowed(node: Node, operands: Sequence[np.ndarray]) -> np.ndarray:
    return right_step(node, operands).astype(np.float32).astype(DTYPES["bfloat16"])


def _zeroed_tail(node: Node, operands: Sequence[np.ndarray]) -> np.ndarray:
    """Zero what lies past the last whole tile, along the longest axis."""
    result = np.array(np.broadcast_to(right_step(node, operands), node.shape))
    np.moveaxis(result, int(np.argmax(node.shape)), 0)[max(node.shape) // TILE * TILE :] = 0
    return result


def _place(node: Node) -> tuple[str, int, str] | None:
    """The file, line and expression of the reference that made a node."""
    frames = zip(*node.traceback.raw_frames(), strict=True) if node.traceback else ()
    for code, offset in frames:
        if not (code.co_filename.startswith(_TRACERS) or _IN_TORCH in code.co_filename):
            line, last, start, end = next(islice(code.co_positions(), offset // 2, None))
            text = linecache.getline(code.co_filename, line).encode()
            expression = text[start : end if line == last else None].decode(errors="replace")
            return code.co_filename, line, expression.strip()
    return None
