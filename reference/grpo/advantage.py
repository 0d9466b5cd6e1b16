"""How much better an answer is than the others to its prompt."""

import jax.numpy as jnp
from jax import Array


def group_advantage(rewards: Array, normalize: bool = True) -> Array:
    """`rewards` is [prompts, group]."""
    group = rewards.shape[1]
    # A mean of equal rewards is rounded, and the division would magnify what it leaves.
    shifted = rewards - rewards[:, :1]
    centred = shifted - shifted.mean(1, keepdims=True)
    if not normalize or group == 1:
        return centred
    spread = jnp.sqrt((centred * centred).sum(1, keepdims=True) / (group - 1))
    return centred / (spread + 1e-6)  # a spread of 0 leaves zeros, divided or not
