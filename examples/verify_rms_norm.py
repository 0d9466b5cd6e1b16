"""A kernel with a fault that no power-of-two width shows. Run this file with Python."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import oracle


@triton.jit
def kernel(x, w, y, cols, eps, BLOCK: tl.constexpr):
    row, col = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    h = tl.load(x + row * cols + col, col < cols, other=0.0).to(tl.float32)
    h = h * tl.rsqrt(tl.sum(h * h) / BLOCK + eps)  # the fault: this should divide by cols
    tl.store(y + row * cols + col, h * tl.load(w + col, col < cols), col < cols)


def fused(x, w):
    rows, cols = x.shape
    assert cols <= 8192
    x, w, y = x.contiguous(), w.contiguous(), x.new_empty(rows, cols)
    kernel[(rows,)](x, w, y, cols, 1e-6, BLOCK=triton.next_power_of_2(cols))
    return y


def rms_norm(x, w):
    return F.rms_norm(x, w.shape, w, 1e-6)


if __name__ == "__main__":
    x, w = torch.randn(8, 256).bfloat16(), torch.randn(256).bfloat16()
    oracle.verify(fused, rms_norm, x, w)
