"""Each token's log-probability and entropy in one read of the logits, and their gradient."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from ._arguments import require_temperature, require_writable, room_for_gradient, scored_tokens
from ._softmax import (
    chosen_logit,
    empty_lanes,
    gradient,
    gradient_line,
    merged,
    scores,
    with_tile,
)
from ._tiles import Tile, columns, fetch, row_start, store, widened

SIZES = ["answer_stride", "position_stride", "positions", "vocab"]
GRADIENT_SIZES = [*SIZES, "grad_answer_stride", "grad_position_stride", "length"]
GRADIENT_TILE: dict[str, Any] = {"lanes": 64, "per_lane": 32}  # it sums nothing, so any will do


class Scores(NamedTuple):
    logprob: Tensor
    entropy: Tensor


def token_logprob(
    logits: Tensor,
    tokens: Tensor,
    mask: Tensor | None = None,
    *,
    temperature: float = 1.0,
    overwrite: bool = False,
) -> Scores:
    """Both results are float32, of the shape of `tokens`, and differentiable.

    logits: [answers, positions, vocab], or [rows, vocab]. Position t scores `tokens[:, t]`. With
        one position more than `tokens`, as a model returns them, the last scores nothing.
    mask: where it is 0 the logits are not read, and results and gradient are 0.
    overwrite: the backward pass leaves the gradient in the logits' memory.

    A token outside the vocabulary gets NaN.
    """
    if isinstance(logits, Tensor) and isinstance(tokens, Tensor) and logits.ndim == 2:
        if tokens.shape != logits.shape[:1]:
            raise ValueError(f"tokens must have shape [{len(logits)}], not {list(tokens.shape)}")
        batch = logits[None], tokens[None], None if mask is None else mask[None]
        both = token_logprob(*batch, temperature=temperature, overwrite=overwrite)
        return Scores(*(x.squeeze(0) for x in both))
    tokens, mask = scored_tokens(logits, tokens, mask)
    require_temperature(temperature)
    return scored(logits, tokens, mask, temperature, overwrite)


def scored(
    logits: Tensor, tokens: Tensor, mask: Tensor, temperature: float, overwrite: bool
) -> Scores:
    """Of what `scored_tokens` gives."""
    if overwrite:
        require_writable(logits)
    return Scores(*_Scores.apply(logits, tokens, mask, 1 / float(temperature), overwrite))


class _Scores(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, tokens: Tensor, mask: Tensor, coldness: float, overwrite: bool
    ) -> tuple[Tensor, Tensor]:
        logprob, entropy = (torch.empty_like(tokens, dtype=torch.float32) for _ in range(2))
        summaries, tile = logprob.new_empty(*tokens.shape, 3), Tile.of(logits)
        with torch.cuda.device(logits.get_device()):
            _scores[(tokens.numel(),)](
                logits, *logits.stride(), tokens, mask, logprob, entropy, summaries,
                tokens.shape[1], logits.shape[2], coldness, tile, **tile.options,
            )  # fmt: skip
        ctx.save_for_backward(logits, tokens, mask, summaries)
        ctx.coldness, ctx.overwrite = coldness, overwrite
        return logprob, entropy

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_logprob: Tensor, d_entropy: Tensor) -> tuple[Tensor | None, ...]:
        logits, tokens, mask, summaries = ctx.saved_tensors
        (answers, length, vocab), tile = logits.shape, replace(Tile.of(logits), **GRADIENT_TILE)
        grad = room_for_gradient(logits, ctx.overwrite)
        with torch.cuda.device(logits.get_device()):
            _scores_grad[(answers * length * -(-vocab // tile.size),)](
                logits, *logits.stride(), grad, *grad.stride(), tokens, mask, summaries,
                d_logprob.contiguous(), d_entropy.contiguous(),
                length, tokens.shape[1], vocab, ctx.coldness, tile, **tile.options,
            )  # fmt: skip
        return grad, None, None, None, None


@triton.jit(do_not_specialize=SIZES)
def _scores(
    logits: tl.tensor,
    answer_stride: tl.tensor,
    position_stride: tl.tensor,
    step: tl.tensor,
    tokens: tl.tensor,
    mask: tl.tensor,
    logprobs: tl.tensor,
    entropies: tl.tensor,
    summaries: tl.tensor,
    positions: tl.tensor,
    vocab: tl.tensor,
    coldness: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """A program for each token."""
    at = tl.program_id(0)
    row = row_start(logits, at // positions, at % positions, answer_stride, position_stride, TILE)
    token, counted = tl.load(tokens + at), tl.load(mask + at)
    readable = tl.where(counted, vocab, 0)
    chosen = chosen_logit(row, step, token, readable)
    lanes = empty_lanes(TILE)
    for index in range(tl.cdiv(readable, TILE.size)):
        x = widened(fetch(row, step, index, vocab, TILE), row, TILE)
        lanes = with_tile(lanes, x, coldness, TILE)
    summary = merged(lanes, coldness)
    logprob, entropy = scores(chosen, summary, coldness)
    tl.store(logprobs + at, tl.where(counted, logprob, 0.0))
    tl.store(entropies + at, tl.where(counted, entropy, 0.0))
    for part in tl.static_range(3):
        tl.store(summaries + 3 * at.to(tl.int64) + part, summary[part])


@triton.jit(do_not_specialize=GRADIENT_SIZES)
def _scores_grad(
    logits: tl.tensor,
    answer_stride: tl.tensor,
    position_stride: tl.tensor,
    step: tl.tensor,
    grad: tl.tensor,
    grad_answer_stride: tl.tensor,
    grad_position_stride: tl.tensor,
    grad_step: tl.tensor,
    tokens: tl.tensor,
    mask: tl.tensor,
    summaries: tl.tensor,
    d_logprobs: tl.tensor,
    d_entropies: tl.tensor,
    length: tl.tensor,
    positions: tl.tensor,
    vocab: tl.tensor,
    coldness: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """A program for each tile."""
    tiles = tl.cdiv(vocab, TILE.size)
    number, index = tl.program_id(0) // tiles, tl.program_id(0) % tiles
    answer, position = number // length, number % length
    at, scored = (answer * positions + position).to(tl.int64), position < positions
    counted = tl.load(mask + at, scored, other=False)
    row = row_start(logits, answer, position, answer_stride, position_stride, TILE)
    x = widened(fetch(row, step, index, tl.where(counted, vocab, 0), TILE), row, TILE)

    token, d_logprob = tl.load(tokens + at, scored), tl.load(d_logprobs + at, scored)
    saved = summaries + 3 * at
    summary = tl.load(saved, scored), tl.load(saved + 1, scored), tl.load(saved + 2, scored)
    d_logprob = tl.where((token >= 0) & (token < vocab), d_logprob, float("nan"))
    level, tilt = gradient_line(d_logprob, tl.load(d_entropies + at, scored), summary, coldness)
    values = gradient(x, summary[0], level, tilt, coldness, True)
    is_chosen = columns(TILE.height, TILE.width) == token.to(tl.int32) - index * TILE.size
    values = tl.where(is_chosen, values + d_logprob * coldness, values)

    out = row_start(grad, answer, position, grad_answer_stride, grad_position_stride, TILE)
    store(out, grad_step, index, vocab, tl.where(counted, values, 0.0), TILE)
