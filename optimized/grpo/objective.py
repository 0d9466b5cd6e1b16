"""The options of the GRPO loss."""

import math
from dataclasses import dataclass
from typing import Literal

from ._arguments import require_temperature

ESTIMATORS = ("k1", "k2", "k3", "k3_guarded")


@dataclass(frozen=True, kw_only=True)
class Objective:
    """A token's loss is weight * policy term + kl_coef * KL estimate - entropy_coef * entropy.

    temperature: the one that the tokens were sampled at.
    clip_low, clip_high: the ratio is clipped to [1 - clip_low, 1 + clip_high]. `clip_high` is
        `clip_low` unless given.
    dual_clip: caps the policy term at dual_clip * |advantage| where the advantage is negative.
    importance_range: bounds on the weight exp(old_logprob - sampler_logprob).
    importance: a weight outside them is moved to the bound ("clamp"), or set to "zero".
    kl: the estimator of the divergence from `ref_logprob`.
    kl_weighted: the estimate is multiplied by exp(logprob - old_logprob), with its gradient.
    average: over each "answer" and then over answers, or over every "token" alike.
    """

    temperature: float = 1.0
    clip_low: float = 0.2
    clip_high: float | None = None
    dual_clip: float | None = None
    importance_range: tuple[float, float] = (0.0, 2.0)
    importance: Literal["clamp", "zero"] = "clamp"
    kl_coef: float = 0.0
    kl: Literal["k1", "k2", "k3", "k3_guarded"] = "k1"
    kl_weighted: bool = False
    entropy_coef: float = 0.0
    average: Literal["answer", "token"] = "answer"

    def __post_init__(self) -> None:
        require_temperature(self.temperature)
        low, high = self.importance_range
        rules = {
            "clip_low": (self.clip_low >= 0, "at least 0"),
            "clip_high": (self.clip_high is None or self.clip_high >= 0, "at least 0"),
            "dual_clip": (self.dual_clip is None or self.dual_clip > 1, "above 1"),
            "importance_range": (0 <= low <= high, "(low, high), from 0 up"),
            "importance": (self.importance in ("clamp", "zero"), "'clamp' or 'zero'"),
            "kl_coef": (math.isfinite(self.kl_coef), "finite"),
            "kl": (self.kl in ESTIMATORS, f"one of {ESTIMATORS}"),
            "entropy_coef": (math.isfinite(self.entropy_coef), "finite"),
            "average": (self.average in ("answer", "token"), "'answer' or 'token'"),
        }
        for name, (holds, wanted) in rules.items():
            if not holds:
                raise ValueError(f"{name} must be {wanted}, not {getattr(self, name)!r}")


def checked(objective: Objective) -> Objective:
    if not isinstance(objective, Objective):
        raise TypeError(f"objective must be an Objective, not {type(objective).__name__}")
    return objective
