"""A flat elementwise kernel whose offsets are int32: they wrap from element 2^31 on."""

import jax.numpy as jnp
import torch
import triton
import triton.language as tl

import oracle
from oracle import Array


@oracle.op(inputs={"x": Array("rows cols", dtypes=["bfloat16"])})
def relu(x):
    return jnp.maximum(x, 0)


@triton.jit
def kernel(x_ptr, out_ptr, n, first, WIDE: tl.constexpr, BLOCK: tl.constexpr):
    block = tl.program_id(0) + first
    if WIDE:
        block = block.to(tl.int64)
    i = block * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + i, tl.maximum(tl.load(x_ptr + i, i < n), 0), i < n)


def launch(x, wide):
    x = x.contiguous()
    out = torch.empty_like(x)
    kernel[(triton.cdiv(x.numel(), 2048),)](x, out, x.numel(), 0, WIDE=wide, BLOCK=2048)
    return out


@relu.subject(framework="torch")
def right(x):
    return launch(x, True)


@relu.subject(framework="torch")
def wrong(x):
    return launch(x, False)
