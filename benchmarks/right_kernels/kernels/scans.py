"""Parallel scans, whose order of operations is not the reference's."""

import torch
import triton
import triton.language as tl

from .autograd import differentiable


@triton.jit(do_not_specialize=["cols"])
def _cumsum(x, y, cols, BLOCK: tl.constexpr):
    row, carry = tl.program_id(0) * cols, tl.zeros((), tl.float32)
    for start in range(0, cols, BLOCK):
        i = start + tl.arange(0, BLOCK)
        h = tl.load(x + row + i, i < cols, 0).to(tl.float32)
        tl.store(y + row + i, carry + tl.cumsum(h), i < cols)
        carry += tl.sum(h)


def _running(x):
    y = torch.empty_like(x)
    _cumsum[(len(x),)](x, y, x.shape[1], 512)
    return y


cumsum = differentiable(lambda x: (_running(x),), lambda dy: _running(dy.flip(1)).flip(1))


@triton.jit(do_not_specialize=["cols"])
def _recur(x, decay, y, cols, STEPS: tl.constexpr):
    """Hillis and Steele's scan: each step doubles how far back a state has looked."""
    i, row = tl.arange(0, 1 << STEPS), tl.program_id(0) * cols
    state = tl.load(x + row + i, i < cols, 0).to(tl.float32)
    factor = tl.load(decay + row + i, i < cols, 0).to(tl.float32)
    for step in tl.static_range(STEPS):
        back, reaches = tl.maximum(i - (1 << step), 0), i >= (1 << step)
        state += tl.where(reaches, factor * tl.gather(state, back, 0), 0)
        factor *= tl.where(reaches, tl.gather(factor, back, 0), 1)
    tl.store(y + row + i, state, i < cols)


def _states(x, decay):
    y = torch.empty_like(x, dtype=torch.float32)
    _recur[(len(x),)](x, decay, y, x.shape[1], 7)
    return y


def _forward(x, decay):
    states = _states(x, decay)
    return states.to(x.dtype), decay, states


def _backward(dy, decay, states):
    dx = _states(dy.flip(1), decay.flip(1).roll(1, 1)).flip(1)
    return dx.to(dy.dtype), (dx * torch.nn.functional.pad(states, (1, -1))).to(dy.dtype)


recurrence = differentiable(_forward, _backward)
