"""Norms that merge the moments of tiles, and sum the gradients of weights atomically."""

import torch
import triton
import triton.language as tl

from .autograd import differentiable

BLOCK = 1024


@triton.jit(do_not_specialize=["cols"])
def _forward(x, w, b, y, moments, cols, CENTRED: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    mean, squares = tl.zeros((), tl.float32), tl.zeros((), tl.float32)
    for start in range(0, cols, BLOCK):
        i = start + tl.arange(0, BLOCK)
        h = tl.load(x + row * cols + i, i < cols, 0).to(tl.float32)
        if CENTRED:
            count = tl.minimum(cols - start, BLOCK)
            own = tl.sum(h) / count
            h = tl.where(i < cols, h - own, 0)
            step = (own - mean) * count / (start + count)
            squares += step * (own - mean) * start
            mean += step
        squares += tl.sum(h * h)
    scale = 1 / tl.sqrt(squares / cols + 1e-5)
    tl.store(moments + 2 * row, mean)
    tl.store(moments + 2 * row + 1, scale)
    for start in range(0, cols, BLOCK):
        i = start + tl.arange(0, BLOCK)
        h = (tl.load(x + row * cols + i, i < cols) - mean) * (scale * tl.load(w + i, i < cols))
        tl.store(y + row * cols + i, h + tl.load(b + i, i < cols) if CENTRED else h, i < cols)


@triton.jit
def _tile(dy, x, w, i, cols, mean, scale):
    g = tl.load(dy + i, i < cols, 0).to(tl.float32)
    return g, g * tl.load(w + i, i < cols, 0), (tl.load(x + i, i < cols, 0) - mean) * scale


@triton.jit(do_not_specialize=["cols"])
def _backward(dy, x, w, moments, dx, dw, db, cols, CENTRED: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    dy, x, dx = dy + row * cols, x + row * cols, dx + row * cols
    mean, scale = tl.load(moments + 2 * row), tl.load(moments + 2 * row + 1)
    along, plain = tl.zeros((), tl.float32), tl.zeros((), tl.float32)
    for start in range(0, cols, BLOCK):
        _, weighted, unit = _tile(dy, x, w, start + tl.arange(0, BLOCK), cols, mean, scale)
        along += tl.sum(weighted * unit) / cols
        if CENTRED:
            plain += tl.sum(weighted) / cols
    for start in range(0, cols, BLOCK):
        i = start + tl.arange(0, BLOCK)
        g, weighted, unit = _tile(dy, x, w, i, cols, mean, scale)
        tl.store(dx + i, (weighted - (unit * along + plain)) * scale, i < cols)
        tl.atomic_add(dw + i, g * unit, i < cols)
        if CENTRED:
            tl.atomic_add(db + i, g, i < cols)


def _norm(x, w, b=None):
    y, moments = torch.empty_like(x), x.new_empty(len(x), 2, dtype=torch.float32)
    _forward[(len(x),)](x, w, b, y, moments, x.shape[1], b is not None, BLOCK)
    return y, x, w, moments, b is not None


def _gradients(dy, x, w, moments, centred):
    dx, sums = torch.empty_like(x), [torch.zeros_like(w, dtype=torch.float32) for _ in "wb"]
    _backward[(len(x),)](dy, x, w, moments, dx, *sums, x.shape[1], centred, BLOCK)
    return dx, *(total.to(x.dtype) for total in sums[: 1 + centred])


rms_norm = layer_norm = differentiable(_norm, _gradients)
