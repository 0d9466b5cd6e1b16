"""Liger's two GRPO kernels as subjects of the built-in ops.

oracle check benchmarks/liger_grpo.py --subject liger
"""

from importlib import import_module
from typing import Any

from oracle import Dim
from oracle.suite.grpo import grpo_loss, split, token_logprob

LIGER: dict[str, Any] = {
    "framework": "torch",
    "name": "liger",
    "requires": ["liger_kernel"],
    "dims": {"answers": Dim(min=1), "positions": Dim(min=1)},
    "layouts": ["contiguous"],
    "claims": ["batch_invariant"],
}


@token_logprob.subject(
    **LIGER, grad=False, supports=lambda unscored, with_entropy: unscored and not with_entropy
)
def _logprob(logits: Any, tokens: Any, mask: Any, temperature: float, **_: Any) -> Any:
    kernel = import_module("liger_kernel.ops.grpo_loss").fused_selective_log_softmax
    return {"logprob": kernel(logits, tokens, temperature, mask)}


def _has_the_options(
    unscored: int,
    with_scores: bool,
    drift: float,
    kl: str | None,
    entropy_coef: float,
    denominator: int | None,
) -> bool:
    """It does not limit the ratio to e^20, so it is given none past that."""
    extras = with_scores or entropy_coef or denominator
    return bool(unscored) and drift < 20 and kl in (None, "k3") and not extras


@grpo_loss.subject(**LIGER, supports=_has_the_options)
def _loss(logits: Any, tokens: Any, mask: Any, advantages: Any, **case: Any) -> Any:
    arguments, options = split(**case)
    old, weight = arguments.get("old_logprob"), None
    if "sampler_logprob" in arguments:
        now = _logprob(logits, tokens, mask, options["temperature"])["logprob"]
        ratio = ((now if old is None else old) - arguments["sampler_logprob"]).exp()
        weight = ratio.clamp(*options["importance_range"])
        weight = weight.where((weight == ratio) | (options["importance"] == "clamp"), 0)
    loss, _ = import_module("liger_kernel.transformers.grpo_loss").triton_grpo_loss(
        logits,
        old,
        arguments.get("ref_logprob"),
        tokens,
        advantages,
        mask,
        temperature=options["temperature"],
        beta=options.get("kl_coef", 0.0),
        eps_low=0.2,
        eps_high=options["clip_high"] or 0.2,
        delta=options["dual_clip"],
        inplace=False,
        loss_type={"answer": "grpo", "token": "bnpo"}[options["average"]],
        reduce=True,
        vllm_is_ratio=weight,
        use_bias_correction_kl=options["kl_weighted"],
    )
    return {"loss": loss}
