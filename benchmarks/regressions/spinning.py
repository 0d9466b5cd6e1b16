"""A check file whose kernels waste a set amount of time: in Triton on a GPU, or else in NumPy."""

import os

import numpy as np

import oracle

EXTRA_WORK = 0.0  # as a share, at odd sizes


@oracle.op(inputs={"x": oracle.Array("n", range=(1, 2))})
def double(x):
    return x * 2


if os.environ.get("SPINS_ON_A_GPU"):
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def spin_kernel(x, out, n, turns, one, BLOCK: tl.constexpr):
        i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
        y = tl.load(x + i, i < n)
        for _ in range(turns):
            y *= one
        tl.store(out + i, y + y, i < n)

    def spin(x, work):
        out, turns = torch.empty_like(x), round(4000 * work)
        spin_kernel[(triton.cdiv(len(x), 1024),)](x, out, len(x), turns, 1.0, BLOCK=1024)
        return out

    FRAMEWORK = "torch"
else:

    def spin(x, work):
        for _ in range(round(100 * work)):
            np.sin(x)
        return x + x

    FRAMEWORK = "numpy"


@double.subject(framework=FRAMEWORK, layouts=["contiguous"])
def kernel(x):
    return spin(x, 1 + EXTRA_WORK * (len(x) % 2))
