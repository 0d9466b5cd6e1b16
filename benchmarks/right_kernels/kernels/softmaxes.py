"""An online softmax in base two. Both backward passes work from the rounded output."""

import torch
import triton
import triton.language as tl

from .autograd import differentiable

BLOCK = 1024
LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit(do_not_specialize=["cols"])
def _forward(x, y, cols, LOG: tl.constexpr, BLOCK: tl.constexpr):
    x, y = x + tl.program_id(0) * cols, y + tl.program_id(0) * cols
    top, total = tl.full((), -3e38, tl.float32), tl.zeros((), tl.float32)
    for start in range(0, cols, BLOCK):
        i = start + tl.arange(0, BLOCK)
        h = tl.load(x + i, i < cols, -float("inf")).to(tl.float32) * LOG2_E
        higher = tl.maximum(top, tl.max(h))
        total = total * tl.exp2(top - higher) + tl.sum(tl.exp2(h - higher))
        top = higher
    for start in range(0, cols, BLOCK):
        i = start + tl.arange(0, BLOCK)
        h = tl.load(x + i, i < cols).to(tl.float32) * LOG2_E - top
        tl.store(y + i, (h - tl.log2(total)) / LOG2_E if LOG else tl.exp2(h) / total, i < cols)


@triton.jit(do_not_specialize=["cols"])
def _backward(dy, y, dx, cols, LOG: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0) * cols
    totals = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, cols, BLOCK):
        i = start + tl.arange(0, BLOCK)
        g = tl.load(dy + row + i, i < cols, 0).to(tl.float32)
        totals += g if LOG else g * tl.load(y + row + i, i < cols, 0)
    total = tl.sum(totals)
    for start in range(0, cols, BLOCK):
        i = start + tl.arange(0, BLOCK)
        g = tl.load(dy + row + i, i < cols).to(tl.float32)
        p = tl.load(y + row + i, i < cols).to(tl.float32)
        tl.store(dx + row + i, g - tl.exp(p) * total if LOG else p * (g - total), i < cols)


def _softmax(log: bool):
    def forward(x):
        y = torch.empty_like(x)
        _forward[(len(x),)](x, y, x.shape[1], log, BLOCK)
        return y, y

    def backward(dy, y):
        dx = torch.empty_like(y)
        _backward[(len(y),)](dy, y, dx, y.shape[1], log, BLOCK)
        return dx

    return differentiable(forward, backward)


softmax, log_softmax = _softmax(False), _softmax(True)
