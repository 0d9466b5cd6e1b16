"""A mixture-of-experts router: each token's k likeliest experts, and their weights.

Among tied experts this kernel takes the last, and JAX the first. Either is right.
"""

import jax
import jax.numpy as jnp
import torch
import triton
import triton.language as tl

import oracle
from oracle import Array, Dim, OneOf, Selection


@oracle.op(
    inputs={
        "logits": Array("tokens experts", dtypes=["bfloat16", "float32"]),
        "k": OneOf(1, 2, 8),
        "renormalize": OneOf(True, False),
    },
    dims={"experts": Dim(max=256)},
    where=lambda experts, k: k <= experts,
    outputs={"experts": Selection(ordered=True)},
)
def route(logits, k, renormalize):
    weights, experts = jax.lax.top_k(jax.nn.softmax(logits.astype(jnp.float32)), k)
    if renormalize:
        weights = weights / weights.sum(axis=-1, keepdims=True)
    return {"weights": weights, "experts": experts}


@triton.jit(do_not_specialize=["tokens", "experts", "k", "renormalize"])
def route_kernel(
    logits, weights_ptr, experts_ptr, tokens, experts, k, renormalize,
    TOKENS: tl.constexpr, EXPERTS: tl.constexpr, K: tl.constexpr,
):  # fmt: skip
    token = (tl.program_id(0).to(tl.int64) * TOKENS + tl.arange(0, TOKENS))[:, None]
    expert, rank = tl.arange(0, EXPERTS)[None, :], tl.arange(0, K)[None, :]
    x = tl.load(logits + token * experts + expert, (token < tokens) & (expert < experts), other=0.0)
    x = tl.where(expert < experts, x.to(tl.float32), -float("inf"))
    p = tl.exp(x - tl.max(x, 1, keep_dims=True))
    p = tl.where(expert < experts, p / tl.sum(p, 1, keep_dims=True), -1.0)

    weights, chosen = tl.zeros([TOKENS, K], tl.float32), tl.zeros([TOKENS, K], tl.int32)
    for turn in range(k):
        best = tl.max(p, 1, keep_dims=True)
        winner = tl.max(tl.where(p == best, expert, -1), 1, keep_dims=True)
        weights = tl.where(rank == turn, best, weights)
        chosen = tl.where(rank == turn, winner, chosen)
        p = tl.where(expert == winner, -1.0, p)
    if renormalize != 0:
        weights = weights / tl.sum(weights, 1, keep_dims=True)

    mask = (token < tokens) & (rank < k)
    tl.store(weights_ptr + token * k + rank, weights, mask)
    tl.store(experts_ptr + token * k + rank, chosen, mask)


@route.subject(framework="torch")
def fused(logits, k, renormalize):
    tokens, experts = logits.shape
    weights = torch.empty(tokens, k, dtype=torch.float32, device=logits.device)
    chosen = torch.empty(tokens, k, dtype=torch.int32, device=logits.device)
    route_kernel[(triton.cdiv(tokens, 16),)](
        logits.contiguous(), weights, chosen, tokens, experts, k, int(renormalize),
        TOKENS=16, EXPERTS=64 if experts <= 64 else 256, K=8,
    )  # fmt: skip
    return weights, chosen
