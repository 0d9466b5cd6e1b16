"""The GRPO loss, for autograd."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from ._arguments import scored_tokens
from ._terms import Batch, Settings, prepared, token_inputs, token_loss
from .logprob import scored
from .objective import Objective, checked

BLOCK = tl.constexpr(1024)  # positions
DEFAULT = Objective()


class Loss(NamedTuple):
    loss: Tensor
    logprob: Tensor
    entropy: Tensor


def grpo_loss(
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
    overwrite: bool = False,
) -> Loss:
    """The loss, with what `token_logprob` gives. All three are differentiable in `logits`.

    logits, tokens, mask, overwrite: as for `token_logprob`, with three axes.
    advantages: one for each answer.
    old_logprob: the trainer's before the update. None is the present one, so the ratio is 1.
    ref_logprob: the frozen model's, for the KL term.
    sampler_logprob: the sampler's, for the importance weight. None is a weight of 1.
    denominator: for a micro-batch, the whole batch's number of answers or of counted tokens,
        whichever `objective.average` names. A number of tokens may be a tensor.
    """
    tokens, mask = scored_tokens(logits, tokens, mask)
    # The device reads the logits while the host prepares the rest.
    scores = scored(logits, tokens, mask, checked(objective).temperature, overwrite)
    logprobs = {
        "old_logprob": old_logprob,
        "ref_logprob": ref_logprob,
        "sampler_logprob": sampler_logprob,
    }
    batch, settings = prepared(logits, mask, advantages, logprobs, objective, denominator)
    return Loss(_Average.apply(*scores, batch, settings), *scores)


def average(
    logprob: Tensor, entropy: Tensor, batch: Batch, settings: Settings, slopes: Tensor | None = None
) -> Tensor:
    """`slopes` is float32 [2, answers, positions], and gets those by both inputs."""
    answers, positions = logprob.shape
    sums = logprob.new_empty(answers)
    with torch.cuda.device(logprob.get_device()):
        _answer_loss[(answers,)](logprob, entropy, batch, settings, sums, slopes, positions)
    return sums.sum()


class _Average(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logprob: Tensor, entropy: Tensor, batch: Batch, settings: Settings
    ) -> Tensor:
        slopes = logprob.new_empty(2, *logprob.shape)
        ctx.save_for_backward(slopes)
        return average(logprob, entropy, batch, settings, slopes)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor | None, ...]:
        return *(d_loss * ctx.saved_tensors[0]).unbind(), None, None


@triton.jit(do_not_specialize=["positions"])
def _answer_loss(
    logprobs: tl.tensor,
    entropies: tl.tensor,
    batch: tl.tuple,
    settings: tl.tuple,
    sums: tl.tensor,
    slopes: tl.tensor,
    positions: tl.tensor,
) -> None:
    answer = tl.program_id(0).to(tl.int64)
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, positions, BLOCK):
        position = start + tl.arange(0, BLOCK)
        at, inside = answer * positions + position, position < positions
        counted = tl.load(batch.mask + at, inside, other=False)
        logprob = tl.load(logprobs + at, inside, other=0.0)
        entropy = tl.load(entropies + at, inside, other=0.0)
        inputs = token_inputs(batch, settings, answer, at, counted)
        loss, by_logprob, by_entropy = token_loss(logprob, entropy, inputs, settings)
        total += tl.where(counted, loss, 0.0)
        if slopes is not None:
            tl.store(slopes + at, tl.where(counted, by_logprob, 0.0), inside)
            at += tl.num_programs(0).to(tl.int64) * positions
            tl.store(slopes + at, tl.where(counted, by_entropy, 0.0), inside)
    tl.store(sums + answer, tl.sum(total))
