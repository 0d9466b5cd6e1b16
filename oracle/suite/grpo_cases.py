"""The inputs of a GRPO step that must fit its logits: masks, tokens and log-probabilities."""

from typing import Any

import numpy as np
from scipy.special import log_softmax

IGNORED = -100  # the token in a slot that does not count


def token_mask(rng: np.random.Generator, dims: Any, logits: np.ndarray) -> np.ndarray:
    """Which tokens count: all, scattered ones, or a prefix, even empty. No row of only -inf."""
    shape = dims.answers, dims.positions
    lengths = rng.integers(0, dims.positions, (dims.answers, 1), endpoint=True)
    masks = np.ones(shape, bool), rng.random(shape) < 0.8, np.arange(dims.positions) < lengths
    return masks[rng.integers(len(masks))] & _possible(dims, logits).any(-1)


def used_rows(mask: np.ndarray, unscored: int) -> np.ndarray:
    return np.pad(mask, [(0, 0), (0, unscored)])[..., None]


def sampled_tokens(
    rng: np.random.Generator, dims: Any, logits: np.ndarray, mask: np.ndarray
) -> np.ndarray:
    """For each row, its likeliest token, or the first, the last or any one that is possible."""
    possible, column = _possible(dims, logits), np.arange(dims.vocab)
    merits = logits[:, : dims.positions].astype(np.float32), -column, column
    picks = [
        np.where(possible, merit, -np.inf).argmax(-1)
        for merit in (*merits, rng.random(possible.shape, np.float32))
    ]
    return np.where(mask, np.choose(rng.integers(len(picks), size=mask.shape), picks), IGNORED)


def other_logprob(
    rng: np.random.Generator,
    dims: Any,
    logits: np.ndarray,
    tokens: np.ndarray,
    mask: np.ndarray,
    temperature: float,
    drift: float,
) -> np.ndarray:
    """Another model's log-probabilities: near the true ones, around the clips, or `drift` off."""
    rows = np.where(mask[..., None], logits[:, : dims.positions].astype(float), 0)
    chosen = np.where(mask, tokens, 0)[..., None]
    true = np.take_along_axis(log_softmax(rows / temperature, -1), chosen, -1)[..., 0]
    reach = rng.choice([0.05, 0.4, 0.4, 2, drift], mask.shape)
    moved = true + reach * rng.choice([-1, 1], mask.shape) * rng.uniform(0.3, 1, mask.shape)
    return np.where(mask, moved, np.nan).astype(np.float32)


def signed_advantages(rng: np.random.Generator, dims: Any) -> np.ndarray:
    """Advantages of both signs, with an occasional 0."""
    return rng.standard_normal(dims.answers, np.float32) * (rng.random(dims.answers) < 0.9)


def _possible(dims: Any, logits: np.ndarray) -> np.ndarray:
    return logits[:, : dims.positions].astype(np.float32) > -np.inf
