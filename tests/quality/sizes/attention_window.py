"""Flash attention that forgets its sliding window of 1,024 tokens."""

import jax
import jax.numpy as jnp
import torch
import triton
import triton.language as tl

import oracle
from oracle import Array, Dim

WINDOW = 1024


@oracle.op(
    inputs={name: Array("heads tokens 64", dtypes=["float16"]) for name in "qkv"},
    dims={"heads": Dim(max=4), "tokens": Dim(max=4096)},
)
def attention(q, k, v):
    scores = jnp.einsum("hqd,hkd->hqk", q, k, preferred_element_type=jnp.float32) / 8
    gap = jnp.arange(q.shape[1])[:, None] - jnp.arange(q.shape[1])
    weights = jax.nn.softmax(jnp.where((gap >= 0) & (gap < WINDOW), scores, -jnp.inf))
    return (weights @ v.astype(jnp.float32)).astype(q.dtype)


@triton.jit
def kernel(q_ptr, k_ptr, v_ptr, out_ptr, tokens, window, B: tl.constexpr):
    base, d = tl.program_id(1).to(tl.int64) * tokens * 64, tl.arange(0, 64)
    row = tl.program_id(0) * B + tl.arange(0, B)[:, None]
    q = tl.load(q_ptr + base + row * 64 + d, row < tokens, other=0.0)
    top, total = tl.full([B], -float("inf"), tl.float32), tl.zeros([B], tl.float32)
    out = tl.zeros([B, 64], tl.float32)
    for back in range(tl.program_id(0) + 1):  # from the diagonal, so that no row starts empty
        col = (tl.program_id(0) - back) * B + tl.arange(0, B)
        at, live = base + col[:, None] * 64 + d, col[:, None] < tokens
        k, v = tl.load(k_ptr + at, live, other=0.0), tl.load(v_ptr + at, live, other=0.0)
        scores = tl.where(
            (row >= col) & (row - col < window), tl.dot(q, tl.trans(k)) / 8, -float("inf")
        )
        new = tl.maximum(top, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new[:, None]), tl.exp(top - new)
        total, top = total * fade + tl.sum(weights, 1), new
        out = out * fade[:, None] + tl.dot(weights.to(tl.float16), v)
    tl.store(out_ptr + base + row * 64 + d, out / total[:, None], row < tokens)


def launch(q, k, v, window):
    out = torch.empty_like(q)
    kernel[triton.cdiv(q.shape[1], 64), len(q)](q, k, v, out, q.shape[1], window, B=64)
    return out


@attention.subject(framework="torch", layouts=["contiguous"])
def right(q, k, v):
    return launch(q, k, v, WINDOW)


@attention.subject(framework="torch", layouts=["contiguous"])
def wrong(q, k, v):
    return launch(q, k, v, 2**30)
