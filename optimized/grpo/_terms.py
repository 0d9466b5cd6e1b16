"""A token's share of the loss, and its slopes, from its log-probability and entropy."""

import math
from numbers import Real
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._arguments import constant
from .objective import ESTIMATORS, Objective, checked

LOG_RATIO_LIMIT = tl.constexpr(20.0)
KL_LIMIT = tl.constexpr(10.0)
K1, K2, _, K3_GUARDED = map(tl.constexpr, range(len(ESTIMATORS)))
NAN = tl.constexpr(tl.PropagateNan.ALL)


class Batch(NamedTuple):
    """All contiguous. A tensor that was not given is stood in for, and never read."""

    mask: Tensor
    old_logprob: Tensor
    ref_logprob: Tensor
    sampler_logprob: Tensor
    advantages: Tensor
    counts: Tensor  # the tokens that an average is over: each answer's, or one number for all


class Settings(NamedTuple):
    """Flags are floats too, so that no option compiles another kernel."""

    has_old: float
    has_sampler: float
    least_ratio: float
    most_ratio: float
    dual_clip: float
    least_weight: float
    most_weight: float
    zeroes_weight: float
    kl_coef: float
    estimator: float
    kl_weighted: float
    entropy_coef: float
    by_answer: float
    answers: float  # that the averages are averaged over


def prepared(
    logits: Tensor,
    mask: Tensor,
    advantages: Tensor,
    logprobs: dict[str, Tensor | None],
    objective: Objective,
    denominator: float | Tensor | None,
) -> tuple[Batch, Settings]:
    if checked(objective).kl_coef and logprobs["ref_logprob"] is None:
        raise ValueError(f"kl_coef is {objective.kl_coef}, so ref_logprob is needed")
    advantages = constant("advantages", advantages, mask.shape[:1], logits)
    given = {
        name: advantages if x is None else constant(name, x, mask.shape, logits)
        for name, x in logprobs.items()
    }
    counts, answers = _divisors(mask, objective.average, denominator)
    high = objective.clip_low if objective.clip_high is None else objective.clip_high
    numbers = (
        logprobs["old_logprob"] is not None,
        logprobs["sampler_logprob"] is not None,
        1 - objective.clip_low,
        1 + high,
        objective.dual_clip or math.inf,
        *objective.importance_range,
        objective.importance == "zero",
        objective.kl_coef,
        ESTIMATORS.index(objective.kl),
        objective.kl_weighted,
        objective.entropy_coef,
        objective.average == "answer",
        answers,
    )
    return Batch(mask, advantages=advantages, counts=counts, **given), Settings(
        *map(float, numbers)
    )


def _divisors(mask: Tensor, average: str, given: float | Tensor | None) -> tuple[Tensor, float]:
    """A token's loss is divided by its answer's count, or 1 if that is more, and by the number."""
    if isinstance(given, Tensor) and average == "token":
        if given.numel() != 1:
            raise ValueError(f"denominator must be one number, not {list(given.shape)}")
        return given.detach().to(mask.device, torch.float32), 1
    least = 1 if average == "answer" else 0
    if given is not None and not (isinstance(given, Real) and least <= given < math.inf):
        raise ValueError(f"denominator must be the batch's number of {average}s, not {given!r}")
    if average == "answer":
        return mask.sum(1, dtype=torch.float32), given or len(mask)
    if given is None:
        return mask.sum(dtype=torch.float32), 1
    return torch.full([], float(given), dtype=torch.float32, device=mask.device), 1


@triton.jit
def token_inputs(
    batch: tl.tuple, settings: tl.tuple, answer: tl.tensor, at: tl.tensor, counted: tl.tensor
) -> tl.tuple:
    """What `token_loss` needs of the tokens `at`, which all belong to one answer."""
    old = tl.load(batch.old_logprob + at, counted & (settings.has_old != 0), other=0.0)
    ref = tl.load(batch.ref_logprob + at, counted & (settings.kl_coef != 0), other=0.0)
    sampler = tl.load(batch.sampler_logprob + at, counted & (settings.has_sampler != 0), other=0.0)
    count = tl.load(batch.counts + tl.where(settings.by_answer != 0, answer, 0))
    return old, ref, sampler, tl.load(batch.advantages + answer), count


@triton.jit
def token_loss(
    logprob: tl.tensor, entropy: tl.tensor, inputs: tl.tuple, settings: tl.tuple
) -> tl.tuple:
    """Its share of the average, and that share's slopes by log-probability and by entropy."""
    old, ref, sampler, advantage, count = inputs
    old = tl.where(settings.has_old != 0, old, logprob)
    moved = logprob - old
    loss, slope = _policy(moved, advantage, settings)
    if settings.has_sampler != 0:
        weight = _importance(old - sampler, settings)
        loss, slope = weight * loss, weight * slope
    if settings.kl_coef != 0:
        penalty, penalty_slope = _divergence(ref - logprob, moved, settings)
        loss, slope = loss + settings.kl_coef * penalty, slope + settings.kl_coef * penalty_slope
    share = 1 / (tl.maximum(count, 1.0) * settings.answers)
    loss -= settings.entropy_coef * entropy
    return share * loss, share * slope, -share * settings.entropy_coef


@triton.jit
def _policy(moved: tl.tensor, advantage: tl.tensor, settings: tl.tuple) -> tl.tuple:
    ratio = tl.exp(tl.clamp(moved, -LOG_RATIO_LIMIT, LOG_RATIO_LIMIT, NAN))
    least = tl.where(advantage < 0, settings.least_ratio, 0.0)
    most = tl.where(advantage < 0, settings.dual_clip, settings.most_ratio)
    held = (ratio < least) | (ratio > most) | (tl.abs(moved) > LOG_RATIO_LIMIT)
    loss = -advantage * tl.minimum(tl.maximum(ratio, least, NAN), most, NAN)
    return loss, tl.where(held, 0.0, loss)


@triton.jit
def _importance(gap: tl.tensor, settings: tl.tuple) -> tl.tensor:
    weight = tl.exp(gap)
    outside = (weight < settings.least_weight) | (weight > settings.most_weight)
    clamped = tl.minimum(tl.maximum(weight, settings.least_weight, NAN), settings.most_weight, NAN)
    return tl.where(outside & (settings.zeroes_weight != 0), 0.0, clamped)


@triton.jit
def _divergence(gap: tl.tensor, moved: tl.tensor, settings: tl.tuple) -> tl.tuple:
    if settings.estimator == K1:
        estimate, slope = -gap, tl.zeros_like(gap) + 1
    elif settings.estimator == K2:
        estimate, slope = gap * gap / 2, -gap
    else:
        grown = tl.exp(gap) - 1
        estimate, slope = grown - gap, -grown
        if settings.estimator == K3_GUARDED:
            held = (estimate > KL_LIMIT) | (tl.abs(gap) > LOG_RATIO_LIMIT)
            estimate, slope = tl.where(held, KL_LIMIT, estimate), tl.where(held, 0.0, slope)
    if settings.kl_weighted != 0:
        ratio = tl.exp(moved)
        estimate, slope = ratio * estimate, ratio * (estimate + slope)
    return estimate, slope
