"""One step of group relative policy optimisation: scores, advantages, the loss, and AdamW."""

from .adamw import adamw
from .advantage import group_advantage
from .logprob import token_logprob
from .loss import grpo_loss, grpo_loss_and_grad

__all__ = ["adamw", "group_advantage", "grpo_loss", "grpo_loss_and_grad", "token_logprob"]
