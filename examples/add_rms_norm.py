"""A residual add fused with RMS norm. Both results replace their inputs."""

import jax
import jax.numpy as jnp
import triton
import triton.language as tl

import oracle
from oracle import Array, OneOf


@oracle.op(
    inputs={
        "x": Array("rows cols", dtypes=["bfloat16", "float32"]),
        "residual": Array("rows cols", dtype_of="x"),
        "w": Array("cols", dtype_of="x"),
        "eps": OneOf(1e-6, 1e-5),
    },
    writes=["x", "residual"],
)
def add_rms_norm(x, residual, w, eps):
    residual = (x.astype(jnp.float32) + residual).astype(x.dtype)
    h = residual.astype(jnp.float32)
    h = h * jax.lax.rsqrt(jnp.mean(h * h, axis=-1, keepdims=True) + eps)
    return {"x": (h * w).astype(x.dtype), "residual": residual}


@triton.jit(do_not_specialize=["x_stride", "residual_stride", "cols"])
def add_rms_norm_kernel(x, residual, w, x_stride, residual_stride, cols, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    x += row * x_stride
    residual += row * residual_stride

    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, cols, BLOCK):
        col = start + tl.arange(0, BLOCK)
        mask = col < cols
        h = tl.load(x + col, mask, other=0.0).to(tl.float32)
        h += tl.load(residual + col, mask, other=0.0).to(tl.float32)
        h = h.to(residual.dtype.element_ty)
        tl.store(residual + col, h, mask)
        squares += h.to(tl.float32) * h.to(tl.float32)
    scale = tl.rsqrt(tl.sum(squares) / cols + eps)

    tl.debug_barrier()  # another thread may have stored the sum that this one loads
    for start in range(0, cols, BLOCK):
        col = start + tl.arange(0, BLOCK)
        mask = col < cols
        normed = tl.load(residual + col, mask).to(tl.float32) * scale
        tl.store(x + col, normed * tl.load(w + col, mask).to(tl.float32), mask)


@add_rms_norm.subject(framework="torch", params={"BLOCK": [256, 1024]}, claims=["cuda_graph"])
def fused(x, residual, w, eps, BLOCK):
    rows, cols = x.shape
    if cols > 1 and any(tensor.stride(-1) != 1 for tensor in (x, residual, w)):
        raise ValueError("rows must be contiguous")
    add_rms_norm_kernel[(rows,)](x, residual, w, x.stride(0), residual.stride(0), cols, eps, BLOCK)
