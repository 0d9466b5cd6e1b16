"""An autotuned FP8 matmul, with a scale for each 1 x 128 block of a and 128 x 128 block of b.

tolerances.yaml, beside this file, says how precisely it must accumulate.
"""

import jax.numpy as jnp
import torch
import triton
import triton.language as tl

import oracle
from oracle import Array, Dim


@oracle.op(
    inputs={
        "a": Array("m k", dtypes=["float8_e4m3fn"]),
        "a_scale": Array("m k//128", range=(2**-12, 16)),
        "b": Array("n k", dtypes=["float8_e4m3fn"]),
        "b_scale": Array("cdiv(n,128) k//128", range=(2**-12, 16)),
    },
    dims={"m": Dim(max=2048), "n": Dim(max=2048), "k": Dim(max=4096, multiple_of=128)},
)
def fp8_matmul(a, a_scale, b, b_scale):
    a, b = (x.astype(jnp.float32).reshape(len(x), -1, 128) for x in (a, b))
    blocks = jnp.einsum("mgi,ngi->mng", a, b)
    scales = a_scale[:, None] * jnp.repeat(b_scale, 128, axis=0)[: len(b)]
    return (blocks * scales).sum(axis=-1).astype(jnp.bfloat16)


@triton.autotune(
    [
        triton.Config({"BLOCK_M": 64, "BLOCK_N": 64}, num_warps=4, num_stages=4),
        triton.Config({"BLOCK_M": 64, "BLOCK_N": 128}, num_warps=4, num_stages=3),
        triton.Config({"BLOCK_M": 128, "BLOCK_N": 128}, num_warps=8, num_stages=3),
    ],
    key=["n", "k"],
)
@triton.jit(do_not_specialize=["m", "n"])
def matmul_kernel(
    a, a_scale, b, b_scale, out, m, n, k, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)
    col = tl.program_id(1).to(tl.int64) * BLOCK_N + tl.arange(0, BLOCK_N)
    a += row[:, None] * k + tl.arange(0, 128)[None, :]
    b += col[None, :] * k + tl.arange(0, 128)[:, None]
    groups = k // 128
    a_scale += row * groups
    b_scale += col // 128 * groups
    is_row, is_col = row < m, col < n

    total = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for group in range(groups):
        x = tl.load(a + group * 128, is_row[:, None], other=0.0)
        y = tl.load(b + group * 128, is_col[None, :], other=0.0)
        x_scale = tl.load(a_scale + group, is_row, other=0.0)
        y_scale = tl.load(b_scale + group, is_col, other=0.0)
        # The tensor cores sum one block; the sum over blocks is in float32.
        total += tl.dot(x, y) * x_scale[:, None] * y_scale[None, :]
    tl.store(out + row[:, None] * n + col[None, :], total, is_row[:, None] & is_col[None, :])


@fp8_matmul.subject(framework="torch", layouts=["contiguous"])
def autotuned(a, a_scale, b, b_scale):
    (m, k), n = a.shape, len(b)
    out = torch.empty(m, n, dtype=torch.bfloat16, device=a.device)

    def grid(config):
        return triton.cdiv(m, config["BLOCK_M"]), triton.cdiv(n, config["BLOCK_N"])

    matmul_kernel[grid](a, a_scale, b, b_scale, out, m, n, k)
    return out
