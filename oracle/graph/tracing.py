"""From a JAX function to its graph. Nothing is compiled or run."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.dtypes import canonicalize_dtype

from oracle.envelope.allowances.gradients import allow_other_gradients, allow_other_own_gradients
from oracle.errors import DeclarationError, describe
from oracle.model.dtypes import is_float
from oracle.model.names import flatten_result

from . import ArrayType, Compiled, Graph, linked
from .flatten import Flattener, cotangent_p


def trace(
    reference: Callable[[dict[str, Any]], Any],
    inputs: Mapping[str, ArrayType],
    grad: Sequence[str] = (),
    may_loop: bool = True,
    unroll: bool = True,
    x64: bool = False,
) -> Graph:
    """Trace a function of named arrays. With `may_loop` off, that takes a third of the time.

    With `unroll` off, loops stay closed until a value is asked of one. Gradients need them open.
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
    except Exception as error:
        shapes = ", ".join(f"{n} {dtype}{list(shape)}" for n, (shape, dtype) in inputs.items())
        reason = describe(error).split("\nThe error occurred")[0]
        if isinstance(error, jax.errors.JAXTypeError):
            reason += "; on its arrays use only jax.numpy, and jnp.where in place of `if`"
        raise DeclarationError(f"cannot trace the reference on {shapes}: {reason}") from None

    def flattened(unrolls: bool) -> Graph:
        flattener = Flattener(unrolls, own_gradients=not grad)
        arguments = flattener.inputs(inputs, closed)
        outputs = dict(zip(order, flattener.inline(closed, arguments), strict=True))
        if grad:
            varied = [x for x in arguments if x.params["name"] in grad]
            allow_other_gradients(outputs, varied, flattener.nodes)
        elif flattener.has_gradients:
            varied = [x for x in arguments if is_float(x.dtype)]
            allow_other_own_gradients(outputs, varied, flattener.nodes)
        return Graph(
            linked(outputs.values()),
            outputs,
            cotangents,
            flattener.has_loops,
            compiled=Compiled(forward, {name: dtype for name, (_, dtype) in inputs.items()}, wide),
            unrolled=None if unrolls else cache(lambda: flattened(True)),
        )

    order = list(names)
    return flattened(unroll or bool(grad))
