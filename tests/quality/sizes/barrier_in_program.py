"""A program stores a tile and loads it back transposed. Other warps wrote what a thread reads."""

import torch
import triton
import triton.language as tl

import oracle
from oracle import Array, Dim


@oracle.op(inputs={"x": Array("batch n n")}, dims={"n": Dim(values=[64, 128])})
def symmetrise(x):
    h = x * 2
    return h + h.swapaxes(1, 2)


@triton.jit
def kernel(x_ptr, tmp_ptr, out_ptr, N: tl.constexpr, BARRIER: tl.constexpr):
    base = tl.program_id(0).to(tl.int64) * N * N
    i, j = tl.arange(0, N)[:, None], tl.arange(0, N)[None, :]
    h = tl.load(x_ptr + base + i * N + j) * 2
    tl.store(tmp_ptr + base + i * N + j, h)
    if BARRIER:
        tl.debug_barrier()
    tl.store(out_ptr + base + i * N + j, h + tl.load(tmp_ptr + base + j * N + i))


def launch(x, barrier):
    tmp, out = torch.empty_like(x), torch.empty_like(x)
    kernel[(len(x),)](x, tmp, out, N=x.shape[1], BARRIER=barrier, num_warps=8)
    return out


@symmetrise.subject(framework="torch", layouts=["contiguous"])
def right(x):
    return launch(x, True)


@symmetrise.subject(framework="torch", layouts=["contiguous"])
def wrong(x):
    return launch(x, False)
