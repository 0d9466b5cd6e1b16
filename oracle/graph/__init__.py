"""A reference as one flat list of primitives. `tracing` makes it from a JAX function.

`from_torch` makes such a function of a torch one.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np

from oracle.errors import short_path
from oracle.model.dtypes import DTYPES, bit_width, is_float

Arrays = Mapping[str, np.ndarray]
ArrayType = tuple[tuple[int, ...], np.dtype]
# Only gradients need the nodes of the last two phases. A "residual" is computed from forward values
# alone, and a "backward" node depends on a cotangent too.
Phase = Literal["forward", "residual", "backward"]
MOST_TERMS = 32  # a parallel form of a longer chain of additions, as in a scan, has fewer levels
_SUMS = {"add", "add_any", "sub"}
_LINEAR = {*_SUMS, "neg", "mul", "div", "select_n", "reshape", "broadcast_in_dim"}
_COPIES = {"reshape", "squeeze", "transpose", "rev", "slice", "dynamic_slice", "gather", "pad"}
_COPIES |= {"concatenate", "stack", "split", "unstack", "select_n", "neg"}
_THIS_PACKAGE = f"{Path(__file__).parent}/"


@dataclass(frozen=True, eq=False)
class CompiledReference:
    """A reference as JAX itself runs it on the CPU, for runs too long to take step by step."""

    forward: Callable[[Any], dict[str, Any]]
    dtypes: Mapping[str, np.dtype]  # of its inputs, when it was traced
    x64: bool

    def in_own_types(self, arrays: Arrays) -> Arrays:
        return self._run({n: x.astype(self.dtypes[n]) for n, x in arrays.items()}, self.x64)

    def in_float64(self, arrays: Arrays) -> Arrays:
        """Run in float64, unless it cannot, as where a loop's state starts as float32 zeros."""
        wide = {n: x.astype(np.float64) if is_float(x.dtype) else x for n, x in arrays.items()}
        with suppress(TypeError, ValueError, RuntimeError):
            return self._run(wide, True)
        return self.in_own_types(arrays)

    def _run(self, arrays: Arrays, x64: bool) -> Arrays:
        with jax.default_device("cpu"), jax.enable_x64(x64):
            return jax.device_get(jax.jit(self.forward)(arrays))  # JAX compiles it once


@dataclass(eq=False)
class Node:
    """One value: an "input", a "constant", or the result of a primitive.

    A "scan" or a "while" has its body as a graph in `params`, and a "result" picks from its values.
    """

    primitive: str
    operands: tuple["Node", ...] = field(repr=False)
    params: Mapping[str, Any]
    shape: tuple[int, ...]
    dtype: np.dtype
    phase: Phase = "forward"
    traceback: Any = None
    users: list["Node"] = field(default_factory=list, repr=False)
    terms: int = 1  # how many it is the sum of, once its brackets are multiplied out
    summed: int = 1  # the length of the matmul or reduction that it is, moved, masked or scaled
    # Set by the envelope: the name of each allowance, and which operands it is for.
    allowances: Mapping[str, Sequence[int]] | None = None

    @property
    def float_bits(self) -> int:
        """The width of its dtype, or 0 if that is not a float."""
        return bit_width(self.dtype) if is_float(self.dtype) else 0

    @property
    def source(self) -> str:
        """The line of the reference that made it."""
        return line_of(self.traceback)

    def origin(self, through: Iterable[str]) -> "Node":
        """Follow first operands back to the first node that is not one of these primitives."""
        return self.operands[0].origin(through) if self.primitive in through else self

    def uses(self, through: Iterable[str]) -> Iterator["Node"]:
        """Its users, and in turn the users of those that are one of these primitives."""
        seen, pending = set(), list(self.users)
        while pending:
            if (user := pending.pop()) not in seen:
                seen.add(user)
                yield user
                if user.primitive in through:
                    pending += user.users


@dataclass(frozen=True, eq=False)
class Differentiation:
    """What tracing knows of a backward pass, beyond what its nodes show."""

    varied: set[Node]  # the inputs that are differentiated, and all that depends on them
    is_own: bool  # whether the reference calls `jax.grad` itself
    traced: Iterable[Node]  # every node, also those that lead to no output


@dataclass(frozen=True, eq=False)
class Graph:
    """A reference's nodes, in order of evaluation. Gradients are among `outputs`, as "grad:x"."""

    nodes: list[Node]
    outputs: dict[str, Node]
    cotangents: dict[str, ArrayType] = field(default_factory=dict)
    has_loops: bool = False
    # For each result of a sort, a top-k or an argmax: the order that a kernel chose.
    chosen: Mapping[Node, np.ndarray] = field(default_factory=dict)
    compiled: CompiledReference | None = None
    unroll: Callable[[], "Graph"] | None = None  # makes the graph again, with no "scan" node
    differentiation: Differentiation | None = None
    # For each node that random numbers decide: what it may be, given what a kernel drew.
    drawn: Mapping[Node, Any] = field(default_factory=dict)

    def without(self, outputs: Collection[str]) -> "Graph":
        """The graph of the other outputs."""
        kept = {name: node for name, node in self.outputs.items() if name not in outputs}
        return replace(self, nodes=needed_for(kept.values()), outputs=kept) if outputs else self

    @cached_property
    def unrolled(self) -> "Graph":
        """The graph with nodes for each turn of each scan. Only the envelope needs that."""
        if not self.unroll or all(node.primitive != "scan" for node in self.every_node):
            return self
        whole = self.unroll()
        return whole.without(whole.outputs.keys() - self.outputs.keys())

    @cached_property
    def every_node(self) -> dict[Node, int]:
        """Its nodes and those inside its loops, each with how many times its scans run it."""
        found: dict[Node, int] = {}
        for node in self.nodes:
            if node.primitive in ("scan", "while"):
                turns = node.params.get("length", 1)
                for part in (node.params[key] for key in ("cond", "body") if key in node.params):
                    found |= {inner: turns * times for inner, times in part.every_node.items()}
            found[node] = 1
        return found

    @cached_property
    def draws(self) -> list[Node]:
        """Its random numbers. Each element is a whole number below `count`, all equally likely."""
        return [node for node in self.every_node if node.primitive == "draw"]

    @cached_property
    def steps(self) -> int:
        """About how many nodes it has once it is unrolled."""
        return sum(times for node, times in self.every_node.items() if node.operands)

    @cached_property
    def half(self) -> np.dtype | None:
        """The coarsest 16-bit float that the op takes or gives, if there is one."""
        ends = [*(n for n in self.nodes if n.primitive == "input"), *self.outputs.values()]
        halves = DTYPES["bfloat16"], DTYPES["float16"]
        return next((half for half in halves if any(n.dtype == half for n in ends)), None)

    @cached_property
    def largest(self) -> int:
        """How many elements the largest array has that is built to bound the graph."""
        return max(map(elements_of, self.every_node), default=0)

    @cached_property
    def constants(self) -> list[float]:
        """The float scalars in the reference. Its behaviour often changes near them."""
        scalars = (
            float(node.params["value"])
            for node in self.every_node
            if node.primitive == "constant" and not node.shape and is_float(node.dtype)
        )
        return sorted({value for value in scalars if np.isfinite(value)})


def line_of(traceback: Any) -> str:
    """The innermost line of the reference in one of JAX's tracebacks."""
    for frame in getattr(traceback, "frames", ()):
        file = frame.file_name
        if "site-packages" not in file and not file.startswith(_THIS_PACKAGE):
            return f"{short_path(file)}:{frame.line_num}"
    return "the reference"


def needed_for(outputs: Iterable[Node]) -> list[Node]:
    """The outputs and all that they depend on, each after its operands."""
    order: dict[Node, None] = {}
    pending = [(node, False) for node in outputs][::-1]
    while pending:
        node, ready = pending.pop()
        if ready:
            order[node] = None
        elif node not in order:
            pending += [(node, True), *((operand, False) for operand in node.operands[::-1])]
    return list(order)


def linked(outputs: Iterable[Node]) -> list[Node]:
    """The nodes that the outputs need, with their `users`, `terms` and `summed` set afresh."""
    nodes = needed_for(outputs)
    for node in nodes:
        node.users, node.terms, node.summed = [], 1, 1
        for operand in node.operands:
            operand.users.append(node)
        if node.primitive in _LINEAR and is_float(node.dtype):
            counts = [operand.terms for operand in node.operands]
            node.terms = min(sum(counts) if node.primitive in _SUMS else max(counts), MOST_TERMS)
        if node.float_bits >= 32:  # rounding to a narrower type ends the sum
            node.summed = max(_summed(node), 1)
    return nodes


def _summed(node: Node) -> int:
    # Where values are mixed, a short sum must not get the allowance of a long one beside it.
    mixed = (x for x in node.operands if is_float(x.dtype) and not _is_mask_or_number(x))
    inner = min((x.summed for x in mixed), default=1)
    match node.primitive, node.operands:
        case "dot_general", (left, _):
            return math.prod(left.shape[a] for a in node.params["dimension_numbers"][0][0])
        case "conv_general_dilated", (_, kernel):
            axes = node.params["dimension_numbers"].rhs_spec[1:]
            return math.prod(kernel.shape[axis] for axis in axes)
        case "reduce_sum", (x,):
            return inner * math.prod(x.shape[axis] for axis in node.params["axes"])
        case "broadcast_in_dim", (x,) if math.prod(x.shape) == math.prod(node.shape):
            return inner
        case "mul" | "div", (x, factor) if _is_mask_or_number(factor):
            return x.summed
        case "mul", (factor, x) if _is_mask_or_number(factor):
            return x.summed
    return inner if node.primitive in _COPIES else 1


def _is_mask_or_number(node: Node) -> bool:
    origin = node.origin(("broadcast_in_dim", "reshape", "convert_element_type"))
    return origin.dtype == np.bool_ or (origin.primitive == "constant" and not origin.shape)


def elements_of(node: Node) -> int:
    """How many elements the largest array has that is built for this node."""
    return math.prod(node.shape) * _window(node)


def _window(node: Node) -> int:
    """How many terms each element of a convolution or a pooling is unfolded into."""
    if node.primitive != "conv_general_dilated":
        return math.prod(node.params.get("window_dimensions", ()))
    kernel = node.operands[1].shape
    features = max(kernel[node.params["dimension_numbers"].rhs_spec[0]], 1)
    return max(math.prod(kernel) * node.params["feature_group_count"] // features**2, 1)
