"""From a JAX function to its graph. Nothing is compiled or run."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.dtypes import canonicalize_dtype

from oracle.errors import DeclarationError, TooLarge, describe
from oracle.model.dtypes import is_float
from oracle.model.names import flatten_result

from . import ArrayType, CompiledReference, Differentiation, Graph, Node, linked, needed_for
from .flatten import Flattener, cotangent_p


class NeedsValues(BaseException):
    """The reference's Python looks at an input's values. Not an Exception, which it might catch."""


class Untraceable(DeclarationError):
    """The reference, or a library that it calls, has raised an exception."""


class Read(NamedTuple):
    """A traced value that the reference's Python looked at, and what it saw."""

    value: Any
    seen: np.ndarray
    has_floats: bool  # whether it depends on a float input


def trace(
    reference: Callable[[dict[str, Any]], Any],
    inputs: Mapping[str, ArrayType],
    grad: Sequence[str] = (),
    may_loop: bool = True,
    x64: bool = False,
) -> Graph:
    """Trace a function of named arrays, with its gradients for the inputs that `grad` names.

    With `may_loop` off, a function without loops takes a third of the time.
    """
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
        (gradients,) = pull({name: cotangent_p.bind(y, name=name) for name, y in floats.items()})
        outputs = {n: outputs[n] for n in names} | {f"grad:{n}": gradients[n] for n in grad}
        names[:] = outputs
        return list(outputs.values())

    wide = x64 or jax.enable_x64.value or any(dtype == np.float64 for _, dtype in inputs.values())
    try:
        # Without jit, jax.numpy's functions cost much less, but each turn of a scan is traced.
        with jax.disable_jit(not may_loop), jax.enable_x64(wide), jax.default_device("cpu"):
            types = [jax.ShapeDtypeStruct(s, canonicalize_dtype(d)) for s, d in inputs.values()]
            closed = jax.make_jaxpr(with_gradients)(*types)
    except TooLarge:
        raise
    except Exception as error:
        shapes = ", ".join(f"{n} {dtype}{list(shape)}" for n, (shape, dtype) in inputs.items())
        reason = describe(error).split("\nThe error occurred")[0]
        if isinstance(error, jax.errors.JAXTypeError):
            reason += "; on its arrays use only jax.numpy, and jnp.where in place of `if`"
        kind = DeclarationError if isinstance(error, DeclarationError) else Untraceable
        raise kind(f"cannot trace the reference on {shapes}: {reason}") from None

    order = list(names)  # running the compiled reference sets `names` again
    compiled = CompiledReference(forward, {n: dtype for n, (_, dtype) in inputs.items()}, wide)

    def flattened(unrolls: bool) -> Graph:
        flattener = Flattener(unrolls, own_gradients=not grad)
        arguments = flattener.inputs(inputs, closed)
        outputs = dict(zip(order, flattener.inline(closed, arguments), strict=True))
        nodes, differentiation = linked(outputs.values()), None
        if grad or flattener.has_gradients:
            varied = {x for x in arguments if (x.params["name"] in grad if grad else x.float_bits)}
            differentiation = Differentiation(varied, not grad, flattener.nodes)
            _find_residuals(nodes, outputs, differentiation)
        unroll = cache(lambda: flattened(True)) if flattener.has_loops and not unrolls else None
        return Graph(
            nodes, outputs, cotangents, flattener.has_loops, {}, compiled, unroll, differentiation
        )

    graph = flattened(False)
    # Only in an unrolled loop does each turn have draws of its own.
    return graph.unrolled if graph.draws else graph


def _find_residuals(nodes: list[Node], outputs: dict[str, Node], of: Differentiation) -> None:
    """Add to `varied` all that depends on it, and mark the part that only gradients need."""
    if of.is_own:
        values = [x for x in outputs.values() if all(n.phase == "forward" for n in needed_for([x]))]
    else:
        values = [x for name, x in outputs.items() if not name.startswith("grad:")]
    forward = set(needed_for(values))
    for node in nodes:
        if not of.varied.isdisjoint(node.operands):
            of.varied.add(node)
            if node.phase == "forward" and node not in forward:
                node.phase = "residual"
