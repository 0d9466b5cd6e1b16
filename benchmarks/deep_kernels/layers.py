"""Chains of dense products, as torch runs them step by step in 16 bits, and a fused one."""

import jax
import jax.numpy as jnp
import torch.nn.functional as F

import oracle
from oracle import Array, Dim

from .common import IN_TORCH, wide

BF16 = ["bfloat16"]
EXPERTS, HEAD = 8, 64


@oracle.op(
    inputs={"a": Array("m k", ["bfloat16", "float16"]), "b": Array("k n", dtype_of="a")},
    grad=["a", "b"],
    examples=[{"m": 2, "k": 547, "n": 2}, {"m": 4096, "k": 8192, "n": 4096}],
)
def linear(a, b):
    return a @ b


linear.subject(name="cublas", **IN_TORCH)(lambda a, b: a @ b)

LAYERS = {f"w{layer}": Array("width width", BF16) for layer in range(4)}


@oracle.op(
    inputs={"x": Array("tokens width", BF16), **LAYERS},
    dims={"tokens": Dim(max=4096), "width": Dim(max=1024)},
    grad=["x", *LAYERS],
)
def mlp(x, w0, w1, w2, w3):
    for w in w0, w1, w2:
        x = jax.nn.relu(x @ w)
    return x @ w3


@mlp.subject(name="torch", **IN_TORCH)
def eager_mlp(x, w0, w1, w2, w3):
    return (((x @ w0).relu() @ w1).relu() @ w2).relu() @ w3


def weights(shape):
    return Array(shape, BF16, range=(-0.125, 0.125))


BLOCK = {
    "qkv": weights(f"{HEAD}*heads 3*{HEAD}*heads"),
    "mix": weights(f"{HEAD}*heads {HEAD}*heads"),
    "up": weights(f"{HEAD}*heads 4*{HEAD}*heads"),
    "down": weights(f"4*{HEAD}*heads {HEAD}*heads"),
}


@oracle.op(
    inputs={"x": Array(f"tokens {HEAD}*heads", BF16), **BLOCK},
    dims={"tokens": Dim(max=2048), "heads": Dim(max=6)},
    grad=["x", *BLOCK],
)
def transformer_block(x, qkv, mix, up, down):
    def norm(x):
        (y,) = wide(x)
        return (y * jax.lax.rsqrt((y * y).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype)

    q, k, v = wide(*(norm(x) @ qkv).reshape(len(x), 3, -1, HEAD).transpose(1, 2, 0, 3))
    scores = jnp.where(jnp.tri(len(x), dtype=bool), q @ k.mT / HEAD**0.5, -jnp.inf)
    heard = (jax.nn.softmax(scores) @ v).astype(x.dtype)
    x = x + heard.swapaxes(0, 1).reshape(x.shape) @ mix
    return x + jax.nn.gelu(*wide(norm(x) @ up), approximate=False).astype(x.dtype) @ down


@transformer_block.subject(name="torch", **IN_TORCH)
def eager_block(x, qkv, mix, up, down):
    def norm(x):
        return F.rms_norm(x, x.shape[1:], eps=1e-6)

    q, k, v = (norm(x) @ qkv).view(1, len(x), 3, -1, HEAD).permute(2, 0, 3, 1, 4)
    heard = F.scaled_dot_product_attention(q, k, v, is_causal=True)[0]
    x = x + heard.transpose(0, 1).reshape(x.shape) @ mix
    return x + F.gelu(norm(x) @ up) @ down


@oracle.op(
    inputs={
        "x": Array("tokens 128", BF16),
        "gate_up": weights(f"{EXPERTS} 512 128"),
        "down": weights(f"{EXPERTS} 128 256"),
        "chosen": Array("tokens 2", index_of=EXPERTS, unique="last_axis"),
        "shares": Array("tokens 2", BF16, range=(0, 1)),
    },
    dims={"tokens": Dim(max=4096)},
    grad=["x", "gate_up", "down", "shares"],
)
def mixture_of_experts(x, gate_up, down, chosen, shares):
    gate, up = jnp.split(jnp.einsum("th,eih->tei", *wide(x, gate_up)), 2, -1)
    each = jnp.einsum("tei,ehi->teh", jax.nn.silu(gate) * up, *wide(down))
    picked = jnp.take_along_axis(each, chosen[..., None], 1)
    return (picked * shares[..., None]).sum(1).astype(x.dtype)


@mixture_of_experts.subject(name="liger", **IN_TORCH, requires=["triton", "liger_kernel"])
def fused_experts(x, gate_up, down, chosen, shares):
    from liger_kernel.ops.fused_moe import LigerFusedMoEFunction

    return LigerFusedMoEFunction.apply(x, gate_up, down, chosen, shares)
