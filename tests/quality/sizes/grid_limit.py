"""Sequences times heads go on the grid's second axis, which CUDA limits to 65,535."""

import torch
import triton
import triton.language as tl

import oracle
from oracle import Array, Dim


@oracle.op(
    inputs={"x": Array("batch heads 16")}, dims={"batch": Dim(max=4096), "heads": Dim(max=64)}
)
def double(x):
    return 2 * x


@triton.jit
def kernel(x_ptr, out_ptr, AXIS: tl.constexpr):
    at = tl.program_id(AXIS) * 16 + tl.arange(0, 16)
    tl.store(out_ptr + at, 2 * tl.load(x_ptr + at))


def launch(x, axis):
    x = x.contiguous()
    out, count = torch.empty_like(x), x.shape[0] * x.shape[1]
    kernel[(1, count) if axis else (count, 1)](x, out, AXIS=axis)
    return out


@double.subject(framework="torch")
def right(x):
    return launch(x, 0)


@double.subject(framework="torch")
def wrong(x):
    return launch(x, 1)
