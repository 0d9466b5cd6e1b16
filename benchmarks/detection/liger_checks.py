"""Three of Liger's ops, declared as a user would who knew of no fault."""

import types
from importlib import import_module

import jax
import jax.numpy as jnp

import oracle
from oracle import Array, OneOf


def liger(module, name):
    import torch

    # Without a GPU, some releases go on to ask `torch.hip`, which torch does not have.
    torch.hip = types.SimpleNamespace(is_available=lambda: False)
    return getattr(import_module(f"liger_kernel.ops.{module}"), name).apply


def normalised(x, eps):
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + eps)


@oracle.op(
    inputs={"x": Array("rows cols"), "w": Array("cols"), "b": Array("cols")}, grad=["x", "w", "b"]
)
def layer_norm(x, w, b):
    return normalised(x, 1e-5) * w + b


@layer_norm.subject(framework="torch", name="liger", layouts=["contiguous"])
def _(x, w, b):
    return liger("layer_norm", "LigerLayerNormFunction")(x, w, b, 1e-5)


@oracle.op(
    inputs={
        "logits": Array("rows classes"),
        "target": Array("rows", ["int64"], index_of="classes", sentinel=-100),
        "reduction": OneOf("sum", "none"),
    },
    grad=["logits"],
)
def cross_entropy(logits, target, reduction):
    picked = jnp.take_along_axis(jax.nn.log_softmax(logits), target.clip(0)[:, None], 1)[:, 0]
    losses = jnp.where(target == -100, 0, -picked)
    return losses.sum() if reduction == "sum" else losses


@cross_entropy.subject(framework="torch", name="liger", layouts=["contiguous"], mutates=["logits"])
def _(logits, target, reduction):
    function = liger("cross_entropy", "LigerCrossEntropyFunction")
    return function(logits, target, None, -100, 0.0, 0.0, reduction)[0]


@oracle.op(
    inputs={
        "x": Array("batch groups*each height width"),
        "w": Array("groups*each"),
        "b": Array("groups*each"),
        "groups": OneOf(1, 2, 4),
    },
    grad=["x", "w", "b"],
)
def group_norm(x, w, b, groups):
    unit = normalised(x.reshape(len(x), groups, -1), 1e-5).reshape(x.shape)
    return unit * w[:, None, None] + b[:, None, None]


@group_norm.subject(framework="torch", name="liger", layouts=["contiguous"])
def _(x, w, b, groups):
    return liger("group_norm", "LigerGroupNormFunction")(x, w, b, len(w), groups, 1e-5)
