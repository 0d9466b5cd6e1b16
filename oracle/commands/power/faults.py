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

from oracle import envelope
from oracle.envelope.rules import RULES
from oracle.envelope.rules.casts import rounds, truncated
from oracle.envelope.rules.moves import OF_ONE_OPERAND
from oracle.graph import Graph, Node
from oracle.model.dtypes import DTYPES, is_float

TILE = 32
_LIBRARIES = *(f"{module.__path__[0]}/" for module in (jax, envelope)), contextlib.__file__
_COMMUTE_NOT = {"sub", "div", "pow", "rem", "atan2"}
_ORDERINGS = {"lt", "le", "gt", "ge"}

Wrong = Callable[[Node, Sequence[np.ndarray]], np.ndarray]  # in place of a step


@dataclass(frozen=True, order=True)
class Fault:
    """It is the same one at every shape, and in every turn of a loop."""

    file: str
    line: int
    kind: str
    step: str  # the primitive, and which part of it is wrong
    code: str  # the expression that it is part of
    wrong: Wrong = field(compare=False)


def faults_in(graph: Graph) -> dict[Fault, set[Node]]:
    found = defaultdict(set)
    for node in graph.nodes:
        if node.phase == "forward" and node.operands and (place := _place(node)):
            file, line, code = place
            for kind, step, wrong in _wrong_steps(node):
                found[Fault(file, line, kind, step, code, wrong)].add(node)
    for name, node in graph.outputs.items():
        if node.shape and node.operands and max(node.shape) > TILE:
            file, line, _ = _place(node) or ("", 0, "")
            found[Fault(file, line, "a zeroed tail", name, "", _zeroed_tail)].add(node)
    return found


def right(node: Node, operands: Sequence[np.ndarray]) -> np.ndarray:
    return np.asarray(RULES[node.primitive].point(node, *operands))


def _wrong_steps(node: Node) -> Iterator[tuple[str, str, Wrong]]:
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
    if name in _COMMUTE_NOT | _ORDERINGS:
        yield "swapped operands", name, lambda node, operands: right(node, operands[::-1])
    if rounds(node):
        yield "a truncating cast", "round" if name == "round" else f"to {node.dtype}", _truncating
    rule = RULES[name]
    if node.dtype == np.float32 and rule.computes and not rule.exact(node):
        yield "a narrower intermediate", f"{name}, in bfloat16", _narrowed


def _without_operand(index: int, node: Node, operands: Sequence[np.ndarray]) -> np.ndarray:
    return right(node, [np.zeros_like(x) if at == index else x for at, x in enumerate(operands)])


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
    return right(node, [terms if at == index else x for at, x in enumerate(operands)])


def _clamped(node: Node) -> int | None:
    """The operand that is held to a constant. A reduction's `initial=-inf` holds nothing."""
    if node.primitive == "clamp":
        return 1
    through = {*OF_ONE_OPERAND, "convert_element_type"}
    origins = [x.origin(through) for x in node.operands]
    holds = [x.primitive == "constant" and np.isfinite(x.params["value"]).any() for x in origins]
    return holds.index(False) if sum(holds) == 1 else None


def _truncating(node: Node, operands: Sequence[np.ndarray]) -> np.ndarray:
    return truncated(node, operands[0].astype(np.float64))


def _narrowed(node: Node, operands: Sequence[np.ndarray]) -> np.ndarray:
    return right(node, operands).astype(np.float32).astype(DTYPES["bfloat16"])


def _zeroed_tail(node: Node, operands: Sequence[np.ndarray]) -> np.ndarray:
    """What lies past the last whole tile, along the longest axis."""
    result = np.array(np.broadcast_to(right(node, operands), node.shape))
    np.moveaxis(result, int(np.argmax(node.shape)), 0)[max(node.shape) // TILE * TILE :] = 0
    return result


def _place(node: Node) -> tuple[str, int, str] | None:
    """The file, line and expression of the reference that made it."""
    frames = zip(*node.traceback.raw_frames(), strict=True) if node.traceback else ()
    for code, offset in frames:
        if not code.co_filename.startswith(_LIBRARIES):
            line, last, start, end = next(islice(code.co_positions(), offset // 2, None))
            text = linecache.getline(code.co_filename, line).encode()
            expression = text[start : end if line == last else None].decode(errors="replace")
            return code.co_filename, line, expression.strip()
    return None
