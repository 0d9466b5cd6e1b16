"""A reference as a flat list of primitives, with calls inlined and repeats merged."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.extend import core

from oracle.declare.results import flatten_result
from oracle.dtypes import DTYPES, is_float
from oracle.errors import DeclarationError, describe, short_path

ArrayType = tuple[tuple[int, ...], np.dtype]

_CALLS = {"jit", "pjit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call"}
_CALLS |= {"remat", "remat2", "checkpoint"}
_IDENTITIES = {"stop_gradient", "optimization_barrier", "copy", "copy_p", "name"}

# Stands for an output's cotangent, whose shape is known only once the trace reaches that output.
_cotangent = core.Primitive("cotangent")
_cotangent.def_abstract_eval(lambda output, name: output)


@dataclass(eq=False)
class Node:
    """One value: an "input", a "constant", or the result of a primitive."""

    primitive: str
    operands: tuple["Node", ...]
    params: Mapping[str, Any]
    shape: tuple[int, ...]
    dtype: np.dtype
    backward: bool = False  # it depends on a cotangent
    traceback: Any = None
    users: list["Node"] = field(default_factory=list, repr=False)

    @property
    def source(self) -> str:
        """The line of the reference that made it."""
        for frame in self.traceback.frames if self.traceback else ():
            if "site-packages" not in frame.file_name and frame.file_name != __file__:
                return f"{short_path(frame.file_name)}:{frame.line_num}"
        return "the reference"


@dataclass(frozen=True, eq=False)
class Graph:
    """`nodes` are in order of evaluation. Gradients are among `outputs`, as "grad:x"."""

    nodes: list[Node]
    outputs: dict[str, Node]
    cotangents: dict[str, ArrayType]

    @cached_property
    def half(self) -> np.dtype | None:
        """The coarsest 16-bit float that the op takes or gives, if there is one."""
        ends = [*(n for n in self.nodes if n.primitive == "input"), *self.outputs.values()]
        halves = DTYPES["bfloat16"], DTYPES["float16"]
        return next((half for half in halves if any(n.dtype == half for n in ends)), None)

    @cached_property
    def largest(self) -> int:
        """The elements of its largest array."""
        return max((math.prod(node.shape) for node in self.nodes), default=0)

    @cached_property
    def constants(self) -> list[float]:
        """The float scalars in the reference. Its behaviour often changes near them."""
        scalars = (
            float(node.params["value"])
            for node in self.nodes
            if node.primitive == "constant" and not node.shape and is_float(node.dtype)
        )
        return sorted({value for value in scalars if np.isfinite(value)})


def cotangent_key(output: str) -> str:
    return f"cotangent:{output}"


def trace(
    reference: Callable[[dict[str, Any]], Any],
    inputs: Mapping[str, ArrayType],
    grad: Sequence[str] = (),
) -> Graph:
    """Trace a function of named arrays. Nothing is compiled or run."""
    names: list[str] = []
    cotangents: dict[str, ArrayType] = {}

    def forward(arrays: dict[str, Any]) -> dict[str, Any]:
        outputs = flatten_result(reference(arrays))
        names[:] = outputs  # JAX would sort them
        return {name: jax.numpy.asarray(output) for name, output in outputs.items()}

    def with_gradients(*values: Any) -> list[Any]:
        arrays = dict(zip(inputs, values, strict=True))
        if not grad:
            return list(forward(arrays).values())

        def float_outputs(varied: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
            outputs = forward(arrays | varied)
            return {name: y for name, y in outputs.items() if is_float(y.dtype)}, outputs

        floats, pull, outputs = jax.vjp(float_outputs, {n: arrays[n] for n in grad}, has_aux=True)
        cotangents.update({name: (y.shape, y.dtype) for name, y in floats.items()})
        (gradients,) = pull({name: _cotangent.bind(y, name=name) for name, y in floats.items()})
        outputs = {n: outputs[n] for n in names} | {f"grad:{n}": gradients[n] for n in grad}
        names[:] = outputs
        return list(outputs.values())

    wide = jax.enable_x64.value or any(dtype == np.float64 for _, dtype in inputs.values())
    try:
        # Most jax.numpy functions are jitted, and tracing through that costs three times as much.
        with jax.disable_jit(), jax.enable_x64(wide), jax.default_device("cpu"):
            types = [jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in inputs.values()]
            closed = jax.make_jaxpr(with_gradients)(*types)
    except Exception as error:
        shapes = ", ".join(f"{n} {dtype}{list(shape)}" for n, (shape, dtype) in inputs.items())
        reason = describe(error).split("\nThe error occurred")[0]
        raise DeclarationError(f"cannot trace the reference on {shapes}: {reason}") from None

    builder = _Builder()
    arguments = [
        builder.add("input", (), {"name": name}, variable.aval)
        for name, variable in zip(inputs, closed.jaxpr.invars, strict=True)
    ]
    outputs = dict(zip(names, builder.inline(closed, arguments), strict=True))
    return Graph(builder.needed_for(list(outputs.values())), outputs, cotangents)


class _Builder:
    def __init__(self) -> None:
        # Merging equal nodes lets a rule see that both operands are one variable, as in x * x.
        self.nodes: dict[Hashable, Node] = {}

    def add(
        self,
        primitive: str,
        operands: Sequence[Node],
        params: Mapping[str, Any],
        aval: Any,
        traceback: Any = None,
    ) -> Node:
        backward = any(operand.backward for operand in operands)
        node = Node(primitive, tuple(operands), params, aval.shape, aval.dtype, backward, traceback)
        return self.nodes.setdefault((primitive, node.operands, tuple(params.items())), node)

    def constant(self, value: Any, aval: Any) -> Node:
        with np.errstate(over="ignore"):
            array = np.asarray(value).astype(aval.dtype)
        node = Node("constant", (), {"value": array}, array.shape, array.dtype)
        return self.nodes.setdefault((array.shape, array.dtype, array.tobytes()), node)

    def inline(self, jaxpr: Any, arguments: Sequence[Node]) -> list[Node]:
        consts, jaxpr = getattr(jaxpr, "consts", ()), getattr(jaxpr, "jaxpr", jaxpr)
        values = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, value in zip(jaxpr.constvars, consts, strict=True):
            values[variable] = self.constant(value, variable.aval)

        def read(atom: Any) -> Node:
            is_literal = isinstance(atom, core.Literal)
            return self.constant(atom.val, atom.aval) if is_literal else values[atom]

        for equation in jaxpr.eqns:
            results = self._equation(equation, [read(atom) for atom in equation.invars])
            values.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _equation(self, equation: Any, operands: list[Node]) -> list[Node]:
        primitive, params = equation.primitive.name, equation.params
        avals, traceback = [out.aval for out in equation.outvars], equation.source_info.traceback
        if primitive in _CALLS:
            return self.inline(params.get("jaxpr") or params["call_jaxpr"], operands)
        if primitive in _IDENTITIES:
            return operands
        if primitive == "convert_element_type" and operands[0].dtype == avals[0].dtype:
            return operands
        if primitive == "cotangent":
            node = self.add("input", (), {"name": cotangent_key(params["name"])}, avals[0])
            node.backward = True
            return [node]
        if not equation.primitive.multiple_results:
            return [self.add(primitive, operands, params, avals[0], traceback)]
        return [
            self.add(primitive, operands, {**params, "result": index}, aval, traceback)
            for index, aval in enumerate(avals)
        ]

    def needed_for(self, outputs: list[Node]) -> list[Node]:
        needed = set(outputs)
        for node in reversed(self.nodes.values()):
            for operand in node.operands if node in needed else ():
                needed.add(operand)
                operand.users.append(node)
        return [node for node in self.nodes.values() if node in needed]
