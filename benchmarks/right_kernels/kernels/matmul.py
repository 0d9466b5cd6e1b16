"""A tiled matrix product, whose sum may be split among programs."""

import torch
import triton
import triton.language as tl

from .autograd import differentiable

BLOCK = 64


@triton.jit(do_not_specialize=["m", "n", "k"])
def _product(a, b, c, m, n, k, PRECISION: tl.constexpr, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    i, j = tl.program_id(0) * BLOCK + lanes[:, None], tl.program_id(1) * BLOCK + lanes[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(tl.program_id(2) * BLOCK, k, tl.num_programs(2) * BLOCK):
        across, down = start + lanes[None, :], start + lanes[:, None]
        left = tl.load(a + i * k + across, (i < m) & (across < k), 0)
        right = tl.load(b + down * n + j, (down < k) & (j < n), 0)
        total = tl.dot(left, right, total, input_precision=PRECISION)
    tl.atomic_add(c + i * n + j, total, (i < m) & (j < n))


def _matmul(splits: int, precision: str):
    def product(a, b):
        (m, k), n = a.shape, b.shape[1]
        c = a.new_zeros(m, n, dtype=torch.float32)
        grid = triton.cdiv(m, BLOCK), triton.cdiv(n, BLOCK), min(splits, triton.cdiv(k, BLOCK))
        _product[grid](a.contiguous(), b.contiguous(), c, m, n, k, precision, BLOCK)
        return c.to(a.dtype)

    return differentiable(
        lambda a, b: (product(a, b), a, b), lambda dc, a, b: (product(dc, b.T), product(a.T, dc))
    )


tiled, split_k_tf32 = _matmul(1, "ieee"), _matmul(4, "tf32")
