"""A table lookup, whose gradient is added atomically."""

import torch
import triton
import triton.language as tl

from .autograd import differentiable

BLOCK = 2048


@triton.jit(do_not_specialize=["count", "cols"])
def _move(table, ids, rows, count, cols, BACK: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    entry = table + tl.load(ids + i // cols, i < count, 0) * cols + i % cols
    if BACK:
        tl.atomic_add(entry, tl.load(rows + i, i < count).to(tl.float32), i < count)
    else:
        tl.store(rows + i, tl.load(entry, i < count), i < count)


def _launch(table, ids, rows, back):
    grid = (triton.cdiv(rows.numel(), BLOCK),)
    _move[grid](table, ids, rows, rows.numel(), table.shape[1], back, BLOCK)


def _forward(table, ids):
    rows = table.new_empty(len(ids), table.shape[1])
    _launch(table, ids, rows, False)
    return rows, ids, table.shape


def _backward(rows, ids, shape):
    sums = rows.new_zeros(shape, dtype=torch.float32)
    _launch(sums, ids, rows, True)
    return sums.to(rows.dtype), None


lookup = differentiable(_forward, _backward)
