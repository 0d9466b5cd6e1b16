"""Causal attention, by each of torch's fused kernels."""

import jax
import jax.numpy as jnp
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import oracle
from oracle import Array, Dim

from .common import IN_TORCH, ON_GPU, wide


@oracle.op(
    inputs={name: Array("batch heads tokens 128", ["bfloat16"]) for name in "qkv"},
    dims={"batch": Dim(max=4), "heads": Dim(max=16), "tokens": Dim(max=8192)},
    grad=["q", "k", "v"],
)
def causal_attention(q, k, v):
    scores = jnp.einsum("bhqd,bhkd->bhqk", *wide(q, k)) / 128**0.5
    weights = jax.nn.softmax(jnp.where(jnp.tri(q.shape[2], dtype=bool), scores, -jnp.inf))
    return (weights @ v.astype(jnp.float32)).astype(q.dtype)


def by(backend):
    def call(q, k, v):
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    return call


causal_attention.subject(name="flash", **IN_TORCH)(by(SDPBackend.FLASH_ATTENTION))
causal_attention.subject(name="efficient", **ON_GPU)(by(SDPBackend.EFFICIENT_ATTENTION))
# cuDNN declines a single token.
causal_attention.subject(name="cudnn", dims={"tokens": Dim(min=2)}, **ON_GPU)(
    by(SDPBackend.CUDNN_ATTENTION)
)
