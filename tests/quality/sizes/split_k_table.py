"""Split-K over packed 4-bit weights, which a table of tuned shapes turns on.

The span of a split is counted in the wrong unit.
"""

import jax.numpy as jnp
import torch
import triton
import triton.language as tl

import oracle
from oracle import Array, Dim

TUNED = {(1280, 8192): 4, (8192, 8192): 4, (7168, 8192): 2}  # (n, k): splits


@oracle.op(
    inputs={"x": Array("k"), "w": Array("n k//2", dtypes=["uint8"])},
    dims={"k": Dim(min=32, max=8192, multiple_of=32), "n": Dim(max=8192)},
)
def int4_matvec(x, w):
    codes = jnp.stack([w & 15, w >> 4], -1).reshape(len(w), -1)
    return (codes.astype(jnp.float32) - 8) @ x


@triton.jit
def kernel(x_ptr, w_ptr, parts_ptr, n, width, span, ROWS: tl.constexpr, BYTES: tl.constexpr):
    row, split = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.program_id(1)
    total = tl.zeros([ROWS], tl.float32)
    for start in range(0, span, BYTES):
        step = start + tl.arange(0, BYTES)
        byte, live = split * span + step, step < span
        w = tl.load(
            w_ptr + row[:, None] * width + byte[None, :],
            (row < n)[:, None] & live[None, :],
            other=0,
        )
        even, odd = (
            tl.load(x_ptr + 2 * byte, live, other=0),
            tl.load(x_ptr + 2 * byte + 1, live, other=0),
        )
        total += tl.sum(
            ((w & 15).to(tl.float32) - 8) * even + ((w >> 4).to(tl.float32) - 8) * odd, 1
        )
    tl.store(parts_ptr + split * n + row, total, row < n)


def launch(x, w, in_bytes):
    (n, width), k = w.shape, len(x)
    splits = TUNED.get((n, k), 1)
    span = width if splits == 1 else (width if in_bytes else k) // splits
    parts = torch.empty(splits, n, device=x.device)
    kernel[triton.cdiv(n, 64), splits](x, w, parts, n, width, span, ROWS=64, BYTES=256)
    return parts.sum(0)


@int4_matvec.subject(framework="torch", layouts=["contiguous"])
def right(x, w):
    return launch(x, w, True)


@int4_matvec.subject(framework="torch", layouts=["contiguous"])
def wrong(x, w):
    return launch(x, w, False)
