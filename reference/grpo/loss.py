"""The clipped policy loss, with an importance weight, a KL penalty and an entropy bonus."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from .logprob import token_logprob


def grpo_loss(
    logits: Array,
    tokens: Array,
    advantages: Array,
    mask: Array,
    old_logprob: Array | None = None,
    ref_logprob: Array | None = None,
    sampler_logprob: Array | None = None,
    *,
    temperature: float = 1.0,
    clip_low: float = 0.2,
    clip_high: float | None = None,
    dual_clip: float | None = None,
    importance_range: tuple[float, float] = (0.0, 2.0),
    importance: str = "clamp",
    kl_coef: float = 0.0,
    kl: str = "k1",
    kl_weighted: bool = False,
    entropy_coef: float = 0.0,
    average: str = "answer",
    denominator: float | None = None,
) -> dict[str, Array]:
    """The loss, beside what `token_logprob` gives.

    With no `old_logprob`, it is the present one, held constant. `denominator` is the whole batch's
    number of answers, or of counted tokens, where these are only some of them.
    """

    def counted(x: Array) -> Array:
        return jnp.where(mask, x, 0)

    scores = token_logprob(logits, tokens, mask, temperature)
    logprob = scores["logprob"]
    old = jax.lax.stop_gradient(logprob) if old_logprob is None else counted(old_logprob)

    high = clip_low if clip_high is None else clip_high
    loss = _policy(logprob - old, advantages[:, None], 1 - clip_low, 1 + high, dual_clip)
    if sampler_logprob is not None:
        loss *= _weight(jnp.exp(old - counted(sampler_logprob)), importance, *importance_range)
    if kl_coef:
        assert ref_logprob is not None, "a KL penalty needs the frozen model's log-probabilities"
        estimate = ESTIMATORS[kl](counted(ref_logprob) - logprob)
        loss += kl_coef * (estimate * jnp.exp(logprob - old) if kl_weighted else estimate)
    if entropy_coef:
        loss -= entropy_coef * scores["entropy"]

    sums, counts = counted(loss).sum(1), mask.sum(1)
    if average == "answer":
        total = (sums / jnp.maximum(counts, 1)).sum() / (denominator or max(len(mask), 1))
    else:
        total = sums.sum() / jnp.maximum(counts.sum() if denominator is None else denominator, 1)
    return {"loss": total, **scores}


def grpo_loss_and_grad(logits: Array, *, grad_scale: Any = 1.0, **others: Any) -> dict[str, Array]:
    """`grpo_loss`, and the gradient of grad_scale * loss."""

    def scaled(x: Array) -> tuple[Array, dict[str, Array]]:
        results = grpo_loss(x, **others)
        return grad_scale * results["loss"], results

    grad, results = jax.grad(scaled, has_aux=True)(logits)
    return {**results, "grad": grad}


def _policy(moved: Array, advantage: Array, low: float, high: float, cap: float | None) -> Array:
    """max(-ratio * A, -clip(ratio) * A), by the sign of A. That max is a tie wherever unclipped."""
    ratio = jnp.exp(jnp.clip(moved, -20, 20))
    discouraged = jnp.maximum(ratio, low) if cap is None else jnp.clip(ratio, low, cap)
    return -advantage * jnp.where(advantage < 0, discouraged, jnp.minimum(ratio, high))


def _weight(ratio: Array, outside: str, low: float, high: float) -> Array:
    if outside == "clamp":
        return jnp.clip(ratio, low, high)
    return jnp.where((ratio < low) | (ratio > high), 0, ratio)


def _k3(d: Array) -> Array:
    return jnp.exp(d) - 1 - d


ESTIMATORS = {
    "k1": lambda d: -d,
    "k2": lambda d: d * d / 2,
    "k3": _k3,
    "k3_guarded": lambda d: jnp.clip(_k3(jnp.clip(d, -20, 20)), -10, 10),
}
