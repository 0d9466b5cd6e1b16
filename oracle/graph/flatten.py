"""Flattening a jaxpr: calls are inlined and repeats merged. A scan is one node, or is unrolled."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from oracle.errors import TooLarge
from oracle.model.dtypes import RECORDS, bit_width, is_float
from oracle.model.names import cotangent_key

from . import Graph, Node, Phase, linked
from .rewrites import rewrite_of

MOST_NODES = 2**18
# Named scopes, for what JAX cannot say: a cast that is no part of the meaning, and an open tie.
IMPLIED, UNSTABLE = "implied_cast", "unstable_top_k"

_CALLS = {"jit", "pjit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call"}
_CALLS |= {"remat", "remat2", "checkpoint", "composite", "eval_jaxpr"}
_IDENTITIES = {"stop_gradient", "optimization_barrier", "copy", "copy_p", "name", "stage"}
_IDENTITIES |= {"device_put", "sharding_constraint"}

_FLAG = jax.ShapeDtypeStruct((), np.dtype(bool))

# Stands for an output's cotangent, whose shape is known only once the trace reaches that output.
cotangent_p = core.Primitive("cotangent")
cotangent_p.def_abstract_eval(lambda output, name: output)


class Flattener:
    """Makes nodes of jaxprs. `own_gradients` counts their own `jax.grad` as a backward pass."""

    def __init__(self, unrolls: bool = False, own_gradients: bool = False) -> None:
        self.has_loops, self.has_gradients, self._unrolls = False, False, unrolls
        self._own_gradients, self._transposed = own_gradients, False
        self._guards: list[Node] = []  # whether each enclosing branch of a cond is taken
        # Merging equal nodes lets a rule see that both operands are one variable, as in x * x.
        self._nodes: dict[Hashable, Node] = {}
        self._draws: dict[Hashable, int] = {}

    @property
    def nodes(self) -> Iterable[Node]:
        """Every node made so far, also those that lead to no output."""
        return self._nodes.values()

    def inputs(self, names: Iterable[Any], jaxpr: Any) -> list[Node]:
        variables = getattr(jaxpr, "jaxpr", jaxpr).invars
        pairs = zip(names, variables, strict=True)
        return [self._add("input", (), {"name": name}, v.aval) for name, v in pairs]

    def inline(self, jaxpr: Any, arguments: Sequence[Node], caller: Any = None) -> list[Node]:
        """Add a jaxpr's nodes, and return its results."""
        # A library's function is traced once for all callers, so it takes this caller's line.
        source = getattr(jaxpr, "jaxpr", jaxpr).debug_info.func_src_info
        return self._inline(jaxpr, arguments, caller if "site-packages" in str(source) else None)

    def _inline(self, jaxpr: Any, arguments: Sequence[Node], caller: Any) -> list[Node]:
        consts, jaxpr = getattr(jaxpr, "consts", ()), getattr(jaxpr, "jaxpr", jaxpr)
        values = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, value in zip(jaxpr.constvars, consts, strict=True):
            values[variable] = self._constant(value, variable.aval)

        def read(atom: Any) -> Node:
            is_literal = isinstance(atom, core.Literal)
            return self._constant(atom.val, atom.aval) if is_literal else values[atom]

        outer = self._transposed
        for equation in jaxpr.eqns:
            if equation.outvars:  # else it only prints or checks
                self._transposed = outer or (self._own_gradients and _is_transposed(equation))
                self.has_gradients |= self._transposed
                operands = [read(atom) for atom in equation.invars]
                traceback = caller or equation.source_info.traceback
                results = self._equation(equation, operands, traceback)
                values.update(zip(equation.outvars, results, strict=True))
        self._transposed = outer
        return [read(atom) for atom in jaxpr.outvars]

    def _add(
        self,
        primitive: str,
        operands: Sequence[Node],
        params: Mapping[str, Any],
        like: Any,
        traceback: Any = None,
    ) -> Node:
        phase: Phase = "backward" if self._is_backward(operands) else "forward"
        node = Node(primitive, tuple(operands), params, like.shape, like.dtype, phase, traceback)
        return self._nodes.setdefault((primitive, node.operands, tuple(params.items())), node)

    def _is_backward(self, operands: Sequence[Node]) -> bool:
        # What the reference goes on to do with a gradient of its own is a forward pass again.
        follows = not self._own_gradients and any(x.phase == "backward" for x in operands)
        return self._transposed or follows

    def _constant(self, value: Any, like: Any) -> Node:
        if jax.dtypes.issubdtype(like.dtype, jax.dtypes.prng_key):
            data = jax.random.key_data(value)
            return self._add("random_wrap", [self._constant(data, data)], {}, like)
        with np.errstate(over="ignore"):
            array = np.asarray(value).astype(like.dtype)
        node = Node("constant", (), {"value": array}, array.shape, array.dtype)
        return self._nodes.setdefault((array.shape, array.dtype, array.tobytes()), node)

    def _zeros(self, like: Any) -> Node:
        return self._constant(np.zeros(like.shape), like)

    def _draw(self, key: Node, count: int, like: Any, traceback: Any) -> Node:
        """Random whole numbers below `count`. The key is no operand: a kernel need not use it."""
        number = self._draws.setdefault((key, count, like.shape), len(self._draws))
        return self._add(
            "draw", (), {"key": key, "count": count, "number": number}, like, traceback
        )

    def _narrower_draw(
        self, equation: Any, operands: list[Node], traceback: Any
    ) -> list[Node] | None:
        """`randint`, or the low bits of a draw, as a draw that grows with its random number."""
        like, name = equation.outvars[0].aval, equation.params.get("name", equation.primitive.name)
        if name not in ("_randint", "and", "rem") or is_float(like.dtype):
            return None
        first, *rest = (x.origin(["convert_element_type"]) for x in operands)
        if not rest or any(x.primitive != "constant" or x.shape or x.float_bits for x in rest):
            return None
        *_, low, high = 0, *(int(x.params["value"]) for x in rest)
        if name == "_randint" and low < high:
            draw = self._draw(first, high - low, like, traceback)
            return [
                self._add("add", [draw, self._constant(low, _scalar(like))], {}, like, traceback)
            ]
        count = high + (name == "and")
        if first.primitive == "draw" and count > 0 and first.params["count"] % count == 0:
            return [self._draw(first.params["key"], count, like, traceback)]
        return None

    def _equation(self, equation: Any, operands: list[Node], traceback: Any) -> list[Node]:
        primitive, params = equation.primitive.name, equation.params
        avals = [out.aval for out in equation.outvars]
        if rewrite := rewrite_of(equation):
            types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands]
            widths = {bit_width(x.dtype) for x in (*types, *avals) if x.dtype in RECORDS}
            with jax.enable_x64(64 in widths):
                rewritten = jax.make_jaxpr(rewrite)(*types)
            if len(rewritten.out_avals) == len(avals):  # else JAX has dropped some unused results
                return self._inline(rewritten, operands, traceback)
        if draw := self._narrower_draw(equation, operands, traceback):
            return draw
        if primitive in _CALLS:
            return self.inline(params.get("jaxpr") or params["call_jaxpr"], operands, traceback)
        if primitive in _IDENTITIES:
            return operands
        match primitive:
            case "convert_element_type" if operands[0].dtype == avals[0].dtype:
                return operands
            case "convert_element_type" if _is_literal(operands[0], equation, avals[0].dtype):
                return [self._constant(operands[0].params["value"], avals[0])]
            case "convert_element_type" if IMPLIED in str(equation.source_info.name_stack):
                params = {**params, "implied": True}
            case "top_k" if UNSTABLE in str(equation.source_info.name_stack):
                params = {**params, "is_stable": False}
            case "random_bits":
                return [self._draw(operands[0], 2 ** params["bit_width"], avals[0], traceback)]
            case "empty" | "empty2":
                return [self._zeros(avals[0])]
            case "cotangent":
                node = self._add("input", (), {"name": cotangent_key(params["name"])}, avals[0])
                node.phase = "backward"
                return [node]
            case "cond" if operands[0].primitive == "constant":
                return self.inline(params["branches"][operands[0].params["value"]], operands[1:])
            case "cond":
                return self._cond(params["branches"], operands, traceback)
            case "scan":
                return self._scan(params, operands, avals, traceback)
            case "while":
                return self._while(params, operands, avals, traceback)
        if not equation.primitive.multiple_results:
            return [self._add(primitive, operands, params, avals[0], traceback)]
        return [
            self._add(primitive, operands, {**params, "result": index}, aval, traceback)
            for index, aval in enumerate(avals)
        ]

    def _cond(self, jaxprs: Sequence[Any], operands: list[Node], traceback: Any) -> list[Node]:
        """Inline every branch of a cond, and let its index pick among their results."""
        index, branches = operands[0], []
        for number, jaxpr in enumerate(jaxprs):
            self._guards.append(self._add("eq", [index, self._constant(number, index)], {}, _FLAG))
            branches.append(self.inline(jaxpr, operands[1:]))
            self._guards.pop()
        return [
            self._add("select_n", [index, *cases], {}, cases[0], traceback)
            for cases in zip(*branches, strict=True)
        ]

    def _scan(
        self, params: Mapping[str, Any], operands: list[Node], avals: list[Any], traceback: Any
    ) -> list[Node]:
        self.has_loops = True
        body, length = params["jaxpr"], params["length"]
        inner = getattr(body, "jaxpr", body)
        # What is scanned over, or stacked, has one axis more outside the body than inside it.
        scanned = sum(
            len(x.shape) > v.aval.ndim for x, v in zip(operands, inner.invars, strict=True)
        )
        carried = sum(x.ndim == v.aval.ndim for x, v in zip(avals, inner.outvars, strict=True))
        fixed = len(operands) - scanned - carried
        if length and not self._unrolls:
            is_backward = self._is_backward(operands)
            phases = [x.phase for x in operands]
            phases[fixed : fixed + carried] = ["backward" if is_backward else "forward"] * carried
            own = {"body": self._part(body, phases), "fixed": fixed, "carried": carried}
            own |= {"length": length, "reverse": params["reverse"]}
            return self._loop("scan", operands, own, avals, traceback)
        carry, sequences = operands[fixed : fixed + carried], operands[fixed + carried :]
        direction = -1 if params["reverse"] else 1
        turns: list[list[Node]] = []
        for turn in range(length)[::direction]:
            if len(self._nodes) + length * len(inner.eqns) * (not turns) > MOST_NODES:
                raise TooLarge(f"the reference's scan of {length} turns is too long to bound")
            items = [self._item(sequence, turn) for sequence in sequences]
            results = self.inline(body, [*operands[:fixed], *carry, *items])
            carry = results[:carried]
            turns.append(results[carried:])
        return carry + [
            self._add("stack", [turn[index] for turn in turns[::direction]], {"axis": 0}, aval)
            if turns
            else self._zeros(aval)
            for index, aval in enumerate(avals[carried:])
        ]

    def _item(self, sequence: Node, index: int) -> Node:
        if sequence.primitive == "stack" and sequence.params["axis"] == 0:
            return sequence.operands[index]
        like = jax.ShapeDtypeStruct(sequence.shape[1:], sequence.dtype)
        return self._add("unstack", [sequence], {"axis": 0, "result": index}, like)

    def _while(
        self, params: Mapping[str, Any], operands: list[Node], avals: list[Any], traceback: Any
    ) -> list[Node]:
        """Keep a while loop as one node, since how long it runs depends on the values."""
        self.has_loops = True
        parts = {part: self._part(params[f"{part}_jaxpr"]) for part in ("cond", "body")}
        counts = {f"{part}_nconsts": params[f"{part}_nconsts"] for part in parts}
        counts["guards"] = len(self._guards)
        return self._loop("while", [*self._guards, *operands], parts | counts, avals, traceback)

    def _loop(
        self, kind: str, operands: list[Node], params: Any, avals: list[Any], traceback: Any
    ) -> list[Node]:
        loop = self._add(kind, operands, params, _FLAG, traceback)
        return [self._add("result", [loop], {"index": i}, aval) for i, aval in enumerate(avals)]

    def _part(self, jaxpr: Any, phases: Sequence[Phase] = ()) -> Graph:
        """The graph of a loop's test or body. Its inputs and outputs are named by number."""
        inner = Flattener(self._unrolls, self._own_gradients and bool(phases))
        inner._transposed = self._transposed and bool(phases)
        inputs = inner.inputs(map(str, range(len(getattr(jaxpr, "jaxpr", jaxpr).invars))), jaxpr)
        for node, phase in zip(inputs, phases, strict=False):
            node.phase = phase
        outputs = inner.inline(jaxpr, inputs)
        self.has_gradients |= inner.has_gradients
        return Graph(linked(outputs), {str(index): node for index, node in enumerate(outputs)})


def _scalar(like: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((), like.dtype)


def _is_transposed(equation: Any) -> bool:
    stack = equation.source_info.name_stack.stack  # which holds a user's named scopes too
    return any(type(part).__name__ == "Transform" and part.name == "transpose" for part in stack)


def _is_literal(operand: Node, cast: Any, dtype: np.dtype) -> bool:
    """Whether a cast only gives a type to a Python number that a jitted function was passed."""
    is_number = operand.primitive == "constant" and cast.invars[0].aval.weak_type
    return is_number and is_float(dtype) and bit_width(dtype) > 8
