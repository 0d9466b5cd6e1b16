"""What the declarations share."""

from importlib import import_module

import jax.numpy as jnp

FLOATS = ["float32", "bfloat16"]


def rounded_once(formula, *arrays):
    """A formula in float32, with its result in the first array's dtype."""
    return formula(*(x.astype(jnp.float32) for x in arrays)).astype(arrays[0].dtype)


def subject(op, library, name=None, **options):
    """Declare a subject of `op` that takes contiguous tensors, and needs that package."""
    options = {"layouts": ["contiguous"], "requires": ["triton", library], **options}
    return op.subject(framework="torch", name=name or library.removesuffix("_kernel"), **options)


def member(path):
    """What a dotted path names. Call it in a subject, so that only the worker imports it."""
    module, _, name = path.rpartition(".")
    return getattr(import_module(module), name)
