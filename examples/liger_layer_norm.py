"""Someone else's kernel, over its published releases. Which one mended Liger's layer norm?

oracle bisect examples/liger_layer_norm.py --package liger-kernel --bad 0.5.0 --good 0.5.5
"""

import types

import jax
import jax.numpy as jnp

import oracle


@oracle.op(
    inputs={
        "x": oracle.Array("rows cols"),
        "w": oracle.Array("cols"),
        "b": oracle.Array("cols"),
        "eps": oracle.OneOf(1e-5, 1e-6),
    },
    dims={"cols": oracle.Dim(max=8192)},
)
def layer_norm(x, w, b, eps):
    centred = x - jnp.mean(x, axis=-1, keepdims=True)
    variance = jnp.mean(centred * centred, axis=-1, keepdims=True)
    return centred * jax.lax.rsqrt(variance + eps) * w + b


@layer_norm.subject(framework="torch", requires=["liger_kernel"])
def liger(x, w, b, eps):
    import torch

    # Without a GPU, some releases go on to ask `torch.hip`, which torch does not have.
    torch.hip = types.SimpleNamespace(is_available=lambda: False)
    from liger_kernel.ops.layer_norm import LigerLayerNormFunction

    return LigerLayerNormFunction.apply(x, w, b, eps)
