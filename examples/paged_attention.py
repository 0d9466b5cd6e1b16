"""One step of decoding from a paged cache: grouped heads, a block table, and ragged lengths."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
import triton
import triton.language as tl

import oracle
from oracle import Array, Dim


def filled(table, lengths, pages, page, blocks):
    """The cache's slots that hold a token. The oracle puts NaN in the others."""
    slots = np.zeros((pages, page), bool)
    slots[table] = np.arange(blocks * page).reshape(blocks, page) < lengths[:, None, None]
    return slots[..., None, None]


@oracle.op(
    inputs={
        "q": Array("batch kv_heads*group dim", dtypes=["bfloat16", "float16"]),
        "k_cache": Array("pages page kv_heads dim", dtype_of="q", used=filled),
        "v_cache": Array("pages page kv_heads dim", dtype_of="q", used=filled),
        "table": Array("batch blocks", index_of="pages", unique=True),
        "lengths": Array("batch", dtypes=["int32"], range=(1, "blocks*page")),
    },
    dims={"group": Dim(max=16), "page": Dim(values=[16]), "dim": Dim(values=[32, 64])},
)
def paged_attention(q, k_cache, v_cache, table, lengths):
    batch, (kv_heads, dim) = len(q), k_cache.shape[2:]
    k, v = (cache[table].reshape(batch, -1, kv_heads, dim) for cache in (k_cache, v_cache))
    live = jnp.arange(k.shape[1]) < lengths[:, None]
    h = q.reshape(batch, kv_heads, -1, dim).astype(jnp.float32)
    scores = jnp.einsum("bhgd,bthd->bhgt", h, k) * dim**-0.5
    weights = jax.nn.softmax(jnp.where(live[:, None, None], scores, -jnp.inf))
    out = jnp.einsum("bhgt,bthd->bhgd", weights, jnp.where(live[..., None, None], v, 0))
    return out.reshape(q.shape).astype(q.dtype)


@triton.jit(do_not_specialize=["group", "blocks"])
def decode_kernel(
    q_ptr, k_ptr, v_ptr, table, lengths, out_ptr, group, blocks, scale,
    GROUP: tl.constexpr, PAGE: tl.constexpr, DIM: tl.constexpr,
):  # fmt: skip
    """One program serves all the query heads that share a key head, with an online softmax."""
    sequence, kv_head, kv_heads = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    member, slot, d = tl.arange(0, GROUP), tl.arange(0, PAGE), tl.arange(0, DIM)
    head = (sequence * kv_heads + kv_head).to(tl.int64) * group + member
    q_offsets, is_head = head[:, None] * DIM + d, member[:, None] < group
    q = tl.load(q_ptr + q_offsets, is_head, other=0.0)
    in_page = (slot[:, None] * kv_heads + kv_head) * DIM + d

    length = tl.load(lengths + sequence)
    top = tl.full([GROUP], -float("inf"), tl.float32)
    total, out = tl.zeros([GROUP], tl.float32), tl.zeros([GROUP, DIM], tl.float32)
    for block in range(tl.cdiv(length, PAGE)):
        page = tl.load(table + sequence * blocks + block).to(tl.int64)
        offsets, live = page * (PAGE * DIM * kv_heads) + in_page, block * PAGE + slot < length
        k = tl.load(k_ptr + offsets, live[:, None], other=0.0)
        v = tl.load(v_ptr + offsets, live[:, None], other=0.0)
        scores = tl.where(live[None, :], tl.dot(q, tl.trans(k)) * scale, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        total = total * fade + tl.sum(weights, 1)
        out = out * fade[:, None] + tl.dot(weights.to(v.dtype), v)
        top = new_top
    tl.store(out_ptr + q_offsets, out / total[:, None], is_head)


@paged_attention.subject(framework="torch", layouts=["contiguous"], claims=["cuda_graph"])
def decode(q, k_cache, v_cache, table, lengths):
    (batch, heads, dim), (_, page, kv_heads, _) = q.shape, k_cache.shape
    out = torch.empty_like(q)
    decode_kernel[batch, kv_heads](
        q, k_cache, v_cache, table, lengths, out, heads // kv_heads, table.shape[1], dim**-0.5,
        GROUP=16, PAGE=page, DIM=dim,
    )  # fmt: skip
    return out
