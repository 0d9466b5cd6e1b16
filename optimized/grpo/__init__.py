"""One GRPO step's kernels, in Triton: log-probabilities, advantages, and the loss's gradient.

Logits may have any strides. No function waits for the device, and a token's bits depend neither
on the rest of the batch nor on how its logits lie in memory.
"""

from .advantage import group_advantage
from .fused import LossAndGrad, grpo_loss_and_grad
from .logprob import Scores, token_logprob
from .loss import Loss, grpo_loss
from .objective import Objective

__all__ = [
    "Loss",
    "LossAndGrad",
    "Objective",
    "Scores",
    "group_advantage",
    "grpo_loss",
    "grpo_loss_and_grad",
    "token_logprob",
]
