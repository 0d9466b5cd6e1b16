"""A kernel with a fault that no power-of-two width shows: `oracle check` this file."""

import jax
import jax.numpy as jnp
import torch
import triton
import triton.language as tl

import oracle


@oracle.op(
    inputs={
        "x": oracle.Array("rows cols", dtypes=["float32", "bfloat16"]),
        "w": oracle.Array("cols", dtype_of="x"),
        "eps": oracle.OneOf(1e-6, 1e-5),
    },
    dims={"cols": oracle.Dim(max=8192)},
)
def rms_norm(x, w, eps):
    h = x.astype(jnp.float32)
    h = h * jax.lax.rsqrt(jnp.mean(h * h, axis=-1, keepdims=True) + eps)
    return (h * w).astype(x.dtype)


@triton.jit
def kernel(x, w, y, cols, eps, BLOCK: tl.constexpr):
    row, col = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    h = tl.load(x + row * cols + col, col < cols, other=0.0).to(tl.float32)
    h = h * tl.rsqrt(tl.sum(h * h) / BLOCK + eps)  # the fault: this should divide by cols
    tl.store(y + row * cols + col, h * tl.load(w + col, col < cols), col < cols)


@rms_norm.subject(framework="torch")
def fused(x, w, eps):
    x, w = x.contiguous(), w.contiguous()
    y = torch.empty_like(x)
    rows, cols = x.shape
    kernel[(rows,)](x, w, y, cols, eps, BLOCK=triton.next_power_of_2(cols))
    return y
