"""Rewards to advantages, within each prompt's group of answers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from optimized._arguments import common_device, require

BLOCK = tl.constexpr(128)
EPSILON = tl.constexpr(1e-6)


def group_advantage(rewards: Tensor, *, normalize: bool = True) -> Tensor:
    """(reward - mean) / (sample standard deviation + 1e-6), in float32, for [prompts, group].

    normalize: False leaves out the division.

    Equal rewards give exactly 0. The result has no gradient.
    """
    require("rewards", rewards, [None, None])
    rewards = rewards.detach().float()
    device = common_device({"rewards": rewards})
    advantages = torch.empty(rewards.shape, dtype=torch.float32, device=device)
    if advantages.numel():
        with torch.cuda.device(rewards.get_device()):
            _advantage[(len(rewards),)](
                rewards.contiguous(), advantages, rewards.shape[1], bool(normalize), num_warps=1
            )
    return advantages


@triton.jit(do_not_specialize=["rewards", "group"])  # so that the order of a sum never changes
def _advantage(
    rewards: tl.tensor, advantages: tl.tensor, group: tl.tensor, NORMALIZE: tl.constexpr
) -> None:
    offset = tl.program_id(0).to(tl.int64) * group
    rewards, advantages, lane = rewards + offset, advantages + offset, tl.arange(0, BLOCK)

    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, group, BLOCK):
        total += _less(rewards, start + lane, group, 0.0)
    mean = tl.div_rn(tl.sum(total), group.to(tl.float32))

    divisor = 1.0
    if NORMALIZE:
        squares = tl.zeros([BLOCK], tl.float32)
        for start in range(0, group, BLOCK):
            centred = _less(rewards, start + lane, group, mean)
            squares += centred * centred
        spread = tl.sqrt_rn(tl.sum(squares) / tl.maximum(group - 1, 1))
        divisor = tl.where(spread == 0, 1.0, spread + EPSILON)

    for start in range(0, group, BLOCK):
        member = start + lane
        tl.store(advantages + member, _less(rewards, member, group, mean) / divisor, member < group)


@triton.jit
def _less(rewards: tl.tensor, member: tl.tensor, group: tl.tensor, mean: tl.tensor) -> tl.tensor:
    """Rewards less the first, and then less `mean`. A mean of equal rewards would be rounded."""
    shifted = tl.load(rewards + member, member < group) - tl.load(rewards)
    return tl.where(member < group, shifted - mean, 0.0)
