"""The GRPO loss and its gradient in one call, which reads the logits from device memory once.

A program sums a row from left to right, and then writes its gradient from right to left. It keeps
several tiles in registers, and fetches each one's successor as soon as it is done with it. So the
row's end is never fetched again, the rest is still in the cache, and the next row's start arrives
while this one's is written.
"""

# Triton takes no annotation on a tuple that grows.
# mypy: disable-error-code="assignment"

import math
from functools import cache
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._arguments import constant, require_writable, room_for_gradient, scored_tokens
from ._softmax import (
    chosen_logit,
    empty_lanes,
    gradient,
    gradient_line,
    merged,
    scores,
    with_tile,
)
from ._terms import prepared, token_inputs, token_loss
from ._tiles import Tile, fetch, row_start, store, widened
from .logprob import GRADIENT_SIZES
from .loss import DEFAULT, average
from .objective import Objective

MOST_HELD = {"packed": 7, "aligned": 3, "other": 1}  # tiles, before registers spill
LANES_PER_MULTIPROCESSOR = 512  # more would push one another's rows out of the cache


class LossAndGrad(NamedTuple):
    loss: Tensor
    logprob: Tensor
    entropy: Tensor
    grad: Tensor


def grpo_loss_and_grad(
    logits: Tensor,
    tokens: Tensor,
    advantages: Tensor,
    mask: Tensor | None = None,
    *,
    old_logprob: Tensor | None = None,
    ref_logprob: Tensor | None = None,
    sampler_logprob: Tensor | None = None,
    objective: Objective = DEFAULT,
    denominator: float | Tensor | None = None,
    grad_scale: float | Tensor = 1.0,
    overwrite: bool = False,
) -> LossAndGrad:
    """What `grpo_loss` gives, and the gradient of grad_scale * loss: `logits.backward(grad)`.

    grad_scale: applied before the gradient is rounded to the logits' dtype. The loss is not scaled.
    overwrite: the gradient takes the logits' place in memory.
    """
    tokens, mask = scored_tokens(logits, tokens, mask)
    logprobs = {
        "old_logprob": old_logprob,
        "ref_logprob": ref_logprob,
        "sampler_logprob": sampler_logprob,
    }
    batch, settings = prepared(logits, mask, advantages, logprobs, objective, denominator)
    if isinstance(grad_scale, Tensor):
        scale = constant("grad_scale", grad_scale, (), logits)
    else:
        scale = float(grad_scale)
    if overwrite:
        require_writable(logits)

    (answers, length, vocab), tile = logits.shape, Tile.of(logits)
    logprob, entropy = (torch.empty_like(tokens, dtype=torch.float32) for _ in range(2))
    grad, rows = room_for_gradient(logits, overwrite), answers * length
    with torch.cuda.device(logits.get_device()):
        _loss_and_grad[(min(rows, _programs(logits.device, tile)),)](
            logits, *logits.stride(), grad, *grad.stride(), tokens, batch, settings, scale,
            logprob, entropy, rows, length, tokens.shape[1], vocab,
            1 / float(objective.temperature), tile, _held(vocab, tile),
            bool(objective.entropy_coef), **tile.options,
        )  # fmt: skip
    return LossAndGrad(average(logprob, entropy, batch, settings), logprob, entropy, grad)


@cache
def _programs(device: torch.device, tile: Tile) -> int:
    if device.type == "cpu":  # the emulator
        return 2
    multiprocessors = torch.cuda.get_device_properties(device).multi_processor_count
    return multiprocessors * LANES_PER_MULTIPROCESSOR // tile.lanes


def _held(vocab: int, tile: Tile) -> int:
    """The fewest tiles that cover a row in as few rounds as the most would."""
    most = MOST_HELD["packed" if tile.packed else "aligned" if tile.alignment > 1 else "other"]
    tiles = math.ceil(vocab / tile.size)
    return math.ceil(tiles / math.ceil(tiles / most))


@triton.jit(do_not_specialize=[*GRADIENT_SIZES, "rows"])
def _loss_and_grad(
    logits: tl.tensor,
    answer_stride: tl.tensor,
    position_stride: tl.tensor,
    step: tl.tensor,
    grad: tl.tensor,
    grad_answer_stride: tl.tensor,
    grad_position_stride: tl.tensor,
    grad_step: tl.tensor,
    tokens: tl.tensor,
    batch: tl.tuple,
    settings: tl.tuple,
    grad_scale: tl.tensor,
    logprobs: tl.tensor,
    entropies: tl.tensor,
    rows: tl.tensor,
    length: tl.tensor,
    positions: tl.tensor,
    vocab: tl.tensor,
    coldness: tl.tensor,
    TILE: tl.constexpr,
    HELD: tl.constexpr,
    TILTED: tl.constexpr,
) -> None:
    tiles = tl.cdiv(vocab, TILE.size)
    rounds = tl.cdiv(tiles, HELD)
    first = tiles - rounds * HELD  # 0 or less, so that the last round is a full one
    programs, scale = tl.num_programs(0), grad_scale
    if grad_scale.dtype.is_ptr():
        scale = tl.load(grad_scale)
    strides, sizes = (answer_stride, position_stride), (rows, length, positions, vocab)

    row, token, readable = _row(tl.program_id(0), logits, strides, tokens, batch.mask, sizes, TILE)
    held = ()
    for slot in tl.static_range(HELD):
        held += (fetch(row, step, first + slot, readable, TILE),)

    for number in range(tl.program_id(0), rows, programs):
        answer, position, counted = number // length, number % length, readable > 0
        at = answer * positions + position
        chosen = chosen_logit(row, step, token, readable)
        inputs = token_inputs(batch, settings, answer, at, counted)
        ahead = _row(number + programs, logits, strides, tokens, batch.mask, sizes, TILE)

        lanes = empty_lanes(TILE)
        for index in range(first + HELD, tl.where(counted, tiles, 0), HELD):
            fetched = ()
            for slot in tl.static_range(HELD):
                lanes = with_tile(lanes, widened(held[slot], row, TILE), coldness, TILE)
                fetched += (fetch(row, step, index + slot, vocab, TILE),)
            held = fetched
        for slot in tl.static_range(HELD):
            lanes = with_tile(lanes, widened(held[slot], row, TILE), coldness, TILE)

        summary = merged(lanes, coldness)
        logprob, entropy = scores(chosen, summary, coldness)
        tl.store(logprobs + at, tl.where(counted, logprob, 0.0), position < positions)
        tl.store(entropies + at, tl.where(counted, entropy, 0.0), position < positions)
        _, d_logprob, d_entropy = token_loss(logprob, entropy, inputs, settings)
        d_logprob = tl.where(chosen == chosen, d_logprob * scale, float("nan"))
        level, tilt = gradient_line(d_logprob, d_entropy * scale, summary, coldness)
        level, tilt, top = tl.where(counted, level, 0.0), tl.where(counted, tilt, 0.0), summary[0]
        of_chosen = gradient(chosen, top, level, tilt, coldness, TILTED) + d_logprob * coldness

        out = row_start(grad, answer, position, grad_answer_stride, grad_position_stride, TILE)
        for done in range(1, rounds + 1):
            index, is_last = tiles - done * HELD, done == rounds
            source = tl.where(is_last, ahead[0], row)
            limit, start = tl.where(is_last, ahead[2], readable), tl.maximum(index - HELD, first)
            fetched = ()
            for slot in tl.static_range(HELD):
                x = widened(held[slot], row, TILE)
                values = gradient(x, top, level, tilt, coldness, TILTED)
                store(out, grad_step, index + slot, vocab, values, TILE)
                fetched += (fetch(source, step, start + slot, limit, TILE, "evict_first"),)
            held = fetched
        tl.debug_barrier()  # another thread has written this element
        tl.store(out + token * grad_step, of_chosen, (token >= 0) & (token < readable))
        row, token, readable = ahead


@triton.jit
def _row(
    number: tl.tensor,
    logits: tl.tensor,
    strides: tl.tuple,
    tokens: tl.tensor,
    mask: tl.tensor,
    sizes: tl.tuple,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Its start, its token, and how many logits to read: none if it does not count."""
    rows, length, positions, vocab = sizes
    answer, position = number // length, number % length
    at, scored = answer * positions + position, (number < rows) & (position < positions)
    counted = tl.load(mask + at, scored, other=False)
    start = row_start(logits, answer, position, strides[0], strides[1], TILE)
    return start, tl.load(tokens + at, scored, other=0), tl.where(counted, vocab, 0)
