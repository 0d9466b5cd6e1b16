"""A matmul of float16 activations and int4 weights, with a scale for each 64 weights of a row.

The JAX reference sees each weight. The torch kernel gets them as uint8[n, k // 2], in pairs.
"""

import jax.numpy as jnp
import torch
import triton
import triton.language as tl

import oracle
from oracle import Array, Dim


@oracle.op(
    inputs={
        "x": Array("m k", dtypes=["float16"]),
        "w": Array("n k", dtypes=["int4"]),
        "scales": Array("n k//64", dtypes=["float16"], range=(2**-10, 1)),
    },
    dims={"m": Dim(max=512), "n": Dim(max=2048), "k": Dim(max=4096, multiple_of=64)},
)
def int4_matmul(x, w, scales):
    weights = w.astype(jnp.float16) * jnp.repeat(scales, 64, axis=1)
    return jnp.matmul(x, weights.T, preferred_element_type=jnp.float32).astype(jnp.float16)


@triton.jit(do_not_specialize=["m", "n"])
def matmul_kernel(x, w, scales, out, m, n, k, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)
    col = tl.program_id(1).to(tl.int64) * BLOCK_N + tl.arange(0, BLOCK_N)
    is_row, is_col, inner = row < m, col < n, tl.arange(0, 64)
    x += row[:, None] * k + inner[None, :]
    w += col[None, :] * (k // 2) + inner[:, None] // 2
    shift = inner[:, None] % 2 * 4

    total = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for group in range(k // 64):
        activations = tl.load(x + group * 64, is_row[:, None], other=0.0)
        halves = tl.load(w + group * 32, is_col[None, :], other=0).to(tl.int32) >> shift & 15
        signed = (halves ^ 8) - 8
        scale = tl.load(scales + col * (k // 64) + group, is_col, other=0.0)
        total = tl.dot(activations, signed.to(tl.float16) * scale[None, :], total)
    tl.store(out + row[:, None] * n + col[None, :], total, is_row[:, None] & is_col[None, :])


@int4_matmul.subject(framework="torch", layouts=["contiguous"])
def unpacks_in_the_loop(x, w, scales):
    (m, k), n = x.shape, len(w)
    out = torch.empty(m, n, dtype=torch.float16, device=x.device)
    matmul_kernel[triton.cdiv(m, 32), triton.cdiv(n, 64)](x, w, scales, out, m, n, k, 32, 64)
    return out
