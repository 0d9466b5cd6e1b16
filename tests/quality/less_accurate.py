"""Three right kernels, and for each a loss of accuracy that the default tolerance lets through.

The variable LOSES_ACCURACY puts the losses in.
"""

import math
import os

import jax
import jax.numpy as jnp
import torch

import oracle

LOSES = bool(os.environ.get("LOSES_ACCURACY"))
ROWS = oracle.Array("rows cols", dtypes=["bfloat16"])
TOKENS = oracle.Array("tokens width", dtypes=["bfloat16"])


@oracle.op(inputs={"x": ROWS, "target": oracle.Array("rows", index_of="cols")}, grad=["x"])
def cross_entropy(x, target):
    log_p = jax.nn.log_softmax(x.astype(jnp.float32))
    return -jnp.take_along_axis(log_p, target[:, None], 1)[:, 0]


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(context, x, target):
        log_p, hot = x.float().log_softmax(1), torch.arange(x.shape[1]) == target[:, None]
        p = log_p.exp().to(x.dtype).float() if LOSES else log_p.exp()
        context.save_for_backward((p - hot.float()).to(x.dtype))
        return -log_p[hot]

    @staticmethod
    def backward(context, upstream):
        (saved,) = context.saved_tensors
        return (saved * upstream[:, None]).to(saved.dtype), None


@cross_entropy.subject(framework="torch", device="cpu")
def saves_its_gradient(x, target):
    return CrossEntropy.apply(x, target)


@oracle.op(inputs={"x": ROWS}, grad=["x"])
def gelu(x):
    return jax.nn.gelu(x.astype(jnp.float32), approximate=False).astype(x.dtype)


class Gelu(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return (x.float() * torch.special.ndtr(x.float())).to(x.dtype)

    @staticmethod
    def backward(context, upstream):
        x = context.saved_tensors[0].float()
        density = (0.3939 if LOSES else 0.39894228) * torch.exp(-x * x / 2)
        return (upstream * (torch.special.ndtr(x) + x * density)).to(upstream.dtype)


@gelu.subject(framework="torch", device="cpu")
def by_hand(x):
    return Gelu.apply(x)


@oracle.op(inputs=dict.fromkeys("qkv", TOKENS), dims={"width": oracle.Dim(values=[16, 32])})
def attention(q, k, v):
    scores = q.astype(jnp.float32) @ k.astype(jnp.float32).T / math.sqrt(q.shape[1])
    return (jax.nn.softmax(scores) @ v.astype(jnp.float32)).astype(q.dtype)


@attention.subject(framework="torch", device="cpu")
def as_matrix_units_do(q, k, v):
    scores = q.float() @ k.float().T / math.sqrt(q.shape[1])
    scores = scores.to(q.dtype).float() if LOSES else scores
    return (scores.softmax(1).to(q.dtype).float() @ v.float()).to(q.dtype)
