"""Flash attention. Its backward pass recomputes the probabilities from a saved logsumexp."""

import torch
import triton
import triton.language as tl

from .autograd import differentiable

BLOCK = 32
LOG2_E = tl.constexpr(1.4426950408889634)
SIZES = ["queries", "keys", "causal"]


@triton.jit
def _tile(rows, count, WIDTH: tl.constexpr):
    """Offsets and a mask for some rows of this program's head."""
    at = (tl.program_id(1) * count + rows[:, None]) * WIDTH + tl.arange(0, WIDTH)[None, :]
    return at, rows[:, None] < count


@triton.jit
def _dot(a, b):
    return tl.dot(a.to(b.dtype), b, input_precision="ieee")


@triton.jit
def _scores(q, k, i, j, keys, causal, scale, SCALE_Q: tl.constexpr):
    """In base two."""
    if SCALE_Q:
        scores = _dot(q * (scale * LOG2_E), tl.trans(k))
    else:
        scores = _dot(q, tl.trans(k)) * (scale * LOG2_E)
    seen = (j[None, :] < keys) & ((j[None, :] <= i[:, None]) | (causal == 0))
    return tl.where(seen, scores, -float("inf"))


@triton.jit(do_not_specialize=SIZES)
def _forward(
    q, k, v, out, lse, queries, keys, causal, scale,
    SCALE_Q: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    own, live = _tile(i, queries, WIDTH)
    asked = tl.load(q + own, live, 0)
    top, total = tl.full((BLOCK,), -float("inf"), tl.float32), tl.zeros((BLOCK,), tl.float32)
    mixed = tl.zeros((BLOCK, WIDTH), tl.float32)
    for start in range(0, keys, BLOCK):
        j = start + tl.arange(0, BLOCK)
        at, known = _tile(j, keys, WIDTH)
        scores = _scores(asked, tl.load(k + at, known, 0), i, j, keys, causal, scale, SCALE_Q)
        higher = tl.maximum(top, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - higher[:, None]), tl.exp2(top - higher)
        total, top = total * fade + tl.sum(weights, 1), higher
        mixed = mixed * fade[:, None] + _dot(weights, tl.load(v + at, known, 0))
    tl.store(out + own, mixed / total[:, None], live)
    tl.store(lse + tl.program_id(1) * queries + i, top + tl.log2(total), i < queries)


@triton.jit(do_not_specialize=SIZES)
def _backward(
    q, k, v, dout, lse, overlap, dq, dk, dv, queries, keys, causal, scale,
    SCALE_Q: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    j = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    own, live = _tile(j, keys, WIDTH)
    key, value = tl.load(k + own, live, 0), tl.load(v + own, live, 0)
    dkey, dvalue = tl.zeros((BLOCK, WIDTH), tl.float32), tl.zeros((BLOCK, WIDTH), tl.float32)
    for start in range(0, queries, BLOCK):
        i = start + tl.arange(0, BLOCK)
        at, known = _tile(i, queries, WIDTH)
        row = tl.program_id(1) * queries + i
        asked, given = tl.load(q + at, known, 0), tl.load(dout + at, known, 0)
        scores = _scores(asked, key, i, j, keys, causal, scale, SCALE_Q)
        weights = tl.exp2(scores - tl.load(lse + row, i < queries, 0)[:, None])
        pull = _dot(given, tl.trans(value)) - tl.load(overlap + row, i < queries, 0)[:, None]
        dscores = weights * pull
        dvalue += _dot(tl.trans(weights), given)
        dkey += _dot(tl.trans(dscores), asked)
        tl.atomic_add(dq + at, _dot(dscores, key) * scale, known)
    tl.store(dk + own, dkey * scale, live)
    tl.store(dv + own, dvalue, live)


def _attention(scale_q: bool):
    def launch(kernel, length, causal, q, k, *arrays):
        batch, heads, queries, width = q.shape
        sizes = queries, k.shape[2], int(causal), width**-0.5, scale_q, width, BLOCK
        kernel[triton.cdiv(length, BLOCK), batch * heads](q, k, *arrays, *sizes, num_stages=1)

    def forward(q, k, v, causal):
        out, lse = torch.empty_like(q), q.new_empty(q.shape[:3], dtype=torch.float32)
        launch(_forward, q.shape[2], causal, q, k, v, out, lse)
        return out, q, k, v, causal, out, lse

    def backward(dout, q, k, v, causal, out, lse):
        overlap = (dout.float() * out.float()).sum(-1)
        dq, dk, dv = torch.zeros_like(q, dtype=torch.float32), *map(torch.empty_like, (k, v))
        launch(_backward, k.shape[2], causal, q, k, v, dout, lse, overlap, dq, dk, dv)
        return dq.to(q.dtype), dk, dv, None

    return differentiable(forward, backward)


flash, flash_scaling_q = _attention(False), _attention(True)
