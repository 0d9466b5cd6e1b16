"""What the declarations share."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp

import oracle

FLOATS = ["float32", "bfloat16", "float16"]
HALVES = FLOATS[1:]
ROWS = {"rows": oracle.Dim(max=257), "cols": oracle.Dim(max=8193)}

Function = Callable[..., Any]


def wide(*arrays: jax.Array) -> list[jax.Array]:
    return [x.astype(jnp.float32) for x in arrays]


def in_torch(op: oracle.Op, function: Function, name: str = "torch", **options: Any) -> None:
    op.subject(framework="torch", name=name, **options)(function)


def in_jax(op: oracle.Op, function: Function, **options: Any) -> None:
    """Jitted, so that XLA fuses and rewrites it."""
    order = op.reference.names
    scalars = [order.index(name) for name in order if name not in op.arrays]
    jitted = jax.jit(function, static_argnums=scalars)
    op.subject(framework="jax", name="jax", **options)(lambda *inputs: jitted(*inputs))


def in_triton(op: oracle.Op, path: str, name: str = "triton", **options: Any) -> None:
    """`path` is "module.function" under kernels/. Only the worker imports it."""
    module, function = path.split(".")

    def call(*inputs: Any) -> Any:
        return getattr(import_module(f"{__package__}.kernels.{module}"), function)(*inputs)

    op.subject(framework="torch", name=name, requires=["triton"], **options)(call)


def in_liger(op: oracle.Op, function: Function, **options: Any) -> None:
    """Liger saves memory by writing over inputs and cotangents, which `mutates` must name."""
    op.subject(framework="torch", name="liger", requires=["liger_kernel"], **options)(function)


def liger(module: str, name: str, *inputs: Any) -> Any:
    return getattr(import_module(f"liger_kernel.ops.{module}"), name).apply(*inputs)
