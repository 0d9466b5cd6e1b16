"""The grid is capped at 1,024 programs with no loop, so later rows are never written."""

import jax
import torch
import triton
import triton.language as tl

import oracle
from oracle import Array, Dim


@oracle.op(inputs={"x": Array("rows cols")}, dims={"rows": Dim(max=4096), "cols": Dim(max=1024)})
def softmax(x):
    return jax.nn.softmax(x)


@triton.jit
def kernel(x_ptr, out_ptr, cols, BLOCK: tl.constexpr):
    lane = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * cols + lane
    x = tl.load(x_ptr + at, lane < cols, other=-float("inf"))
    weights = tl.exp(x - tl.max(x))
    tl.store(out_ptr + at, weights / tl.sum(weights), lane < cols)


def launch(x, programs):
    out = torch.empty_like(x)
    kernel[(programs,)](x, out, x.shape[1], BLOCK=triton.next_power_of_2(x.shape[1]))
    return out


@softmax.subject(framework="torch", layouts=["contiguous"])
def right(x):
    return launch(x, len(x))


@softmax.subject(framework="torch", layouts=["contiguous"])
def wrong(x):
    return launch(x, min(len(x), 1024))
