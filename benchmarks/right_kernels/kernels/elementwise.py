"""GELU, with tanh as a sigmoid, and rotary embeddings."""

import torch
import triton
import triton.language as tl

from .autograd import differentiable

BLOCK = 1024


@triton.jit(do_not_specialize=["count"])
def _gelu(x, dy, out, count, TANH: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    h = tl.load(x + i, i < count).to(tl.float32)
    if TANH:
        gate = tl.sigmoid(1.5957691216057308 * h * (1 + 0.044715 * h * h))
        slope = gate * (1 - gate) * 1.5957691216057308 * (1 + 0.134145 * h * h)
    else:
        gate = 0.5 + 0.5 * tl.erf(h * 0.7071067811865476)
        slope = 0.3989422804014327 * tl.exp(-0.5 * h * h)
    if dy is None:
        tl.store(out + i, h * gate, i < count)
    else:
        tl.store(out + i, (gate + h * slope) * tl.load(dy + i, i < count), i < count)


def _run_gelu(dy, x, approximate):
    out = torch.empty_like(x)
    _gelu[(triton.cdiv(x.numel(), BLOCK),)](x, dy, out, x.numel(), approximate == "tanh", BLOCK)
    return out


gelu = differentiable(
    lambda x, approximate: (_run_gelu(None, x, approximate), x, approximate),
    lambda *saved: (_run_gelu(*saved), None),
)


@triton.jit(do_not_specialize=["pairs", "half", "period"])
def _rotate(x, angles, y, pairs, half, period, sense, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    first, live = i + i // half * half, i < pairs
    angle = tl.load(angles + i % period, live) * sense
    a, b = tl.load(x + first, live), tl.load(x + first + half, live)
    tl.store(y + first, tl.cos(angle) * a - tl.sin(angle) * b, live)
    tl.store(y + first + half, tl.sin(angle) * a + tl.cos(angle) * b, live)


def _turn(x, angles, sense):
    y, pairs = torch.empty_like(x), x.numel() // 2
    sizes = pairs, angles.shape[1], angles.numel()
    _rotate[(triton.cdiv(pairs, BLOCK),)](x, angles, y, *sizes, sense, BLOCK)
    return y


rope = differentiable(
    lambda x, angles: (_turn(x, angles, 1.0), angles),
    lambda dy, angles: (_turn(dy, angles, -1.0), None),
)
