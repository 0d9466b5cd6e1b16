"""Is the step right? The oracle judges its kernels, and plain PyTorch its gradients."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

import oracle
from optimized import grpo as kernels
from reference import grpo as reference

from .training import Rollout, Training, average, loss_inputs

JUDGED_LOGITS = 2**23  # the envelope is float64, on the CPU
# Of the whole gradient's norm. In bfloat16, one rounding that differs changes those after it.
AGREEMENT = {torch.float32: 1e-3, torch.bfloat16: 2e-2}


def check_step(training: Training, batch: Rollout, logits: Tensor, result: Any) -> dict[str, Any]:
    """Raises an AssertionError where either finds fault."""
    judged = judge(batch, logits, result)
    difference = gradient_difference(training, batch)
    if not difference <= AGREEMENT[logits.dtype]:
        raise AssertionError(f"the gradients differ from plain PyTorch's by {difference:.1e}")
    return {"judged_answers": judged, "gradient_difference": difference}


def judge(batch: Rollout, logits: Tensor, result: Any) -> int:
    """As many answers as fit, those that weigh most first. Returns their number."""
    advantages = batch.advantages.view_as(batch.rewards)
    oracle.assert_matches(advantages, reference.group_advantage, batch.rewards)
    most = max(JUDGED_LOGITS // logits[0].numel(), 1)
    rows = batch.advantages.abs().argsort(descending=True)[:most]
    for row in rows[:, None]:
        own, inputs = logits[row], {name: x[row] for name, x in loss_inputs(batch).items()}
        scored = own, inputs["tokens"], inputs["mask"]
        scores = kernels.token_logprob(*scored)._asdict()
        oracle.assert_matches(scores, reference.token_logprob, *scored)

        # The loss is this answer's share. The rest is what the step itself computed.
        found = {name: getattr(result, name)[row] for name in ("logprob", "entropy", "grad")}
        found["loss"] = kernels.grpo_loss_and_grad(own, **inputs, denominator=len(logits)).loss
        loss = partial(reference.grpo_loss_and_grad, denominator=len(logits))
        oracle.assert_matches(found, loss, own, **inputs)
    return len(rows)


def gradient_difference(training: Training, batch: Rollout) -> float:
    """Between the weights' gradients and those of `plain_loss`, over the norm of the latter."""
    weights = [weight for weight in training.trainer.parameters() if weight.grad is not None]
    plain = torch.autograd.grad(plain_loss(training.logits(batch), batch), weights)
    apart = [weight.grad - other for weight, other in zip(weights, plain, strict=True)]
    return (torch.nn.utils.get_total_norm(apart) / torch.nn.utils.get_total_norm(plain)).item()


def plain_loss(logits: Tensor, batch: Rollout) -> Tensor:
    logprob = logits[:, :-1].float().log_softmax(-1).gather(-1, batch.tokens[..., None])[..., 0]
    ratio, advantage = (logprob - logprob.detach()).exp(), batch.advantages[:, None]
    policy = -torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
    weight = (logprob.detach() - batch.sampler_logprob).exp().clamp(max=2)
    return average(weight * policy, batch.mask)
