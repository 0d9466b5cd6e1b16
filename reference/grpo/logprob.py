"""What a row of logits says of one token."""

import jax
import jax.numpy as jnp
from jax import Array


def token_logprob(
    logits: Array, tokens: Array, mask: Array, temperature: float = 1.0
) -> dict[str, Array]:
    """The log-probability of each token, and the entropy of its row. Both are 0 where masked.

    `logits` is [answers, positions, vocab], and may have one position more, which scores nothing.
    """
    x = logits[:, : tokens.shape[1]].astype(jnp.float32)
    x, tokens = jnp.where(mask[..., None], x, 0), jnp.where(mask, tokens, 0)
    z = (x - jax.lax.stop_gradient(x.max(-1, keepdims=True))) / temperature
    log_p = z - jnp.log(jnp.exp(z).sum(-1, keepdims=True))
    logprob = jnp.take_along_axis(log_p, tokens[..., None], -1)[..., 0]
    entropy = -(jnp.exp(log_p) * jnp.where(z == -jnp.inf, 0, log_p)).sum(-1)
    return {"logprob": jnp.where(mask, logprob, 0), "entropy": jnp.where(mask, entropy, 0)}
