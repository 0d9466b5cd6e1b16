"""One GRPO step: log-probabilities, advantages, the loss with its gradient, and AdamW."""

from importlib import import_module
from typing import Any

import oracle
from oracle import Array, Derived, Dim, OneOf
from reference import grpo as reference

from .grpo_cases import (
    IGNORED,
    other_logprob,
    sampled_tokens,
    signed_advantages,
    token_mask,
    used_rows,
)

FLOATS = ["bfloat16", "float16", "float32"]
TOKENS = "answers positions"
QWEN_VOCAB, GPT2_VOCAB = 151936, 50257

ROWS: dict[str, Any] = {
    "unscored": OneOf(1, 0),  # a model gives logits at its last position too
    "temperature": OneOf(1.0, 0.7),
    "logits": Array("answers positions+unscored vocab", FLOATS, specials=["-inf"], used=used_rows),
    "mask": Derived(TOKENS, token_mask),
}
BATCH: dict[str, Any] = ROWS | {
    "tokens": Derived(TOKENS, sampled_tokens),
    "advantages": Derived("answers", signed_advantages),
    "drift": OneOf(4, 4, 30),  # the most by which another model's log-probability differs
    "old_logprob": Derived(TOKENS, other_logprob),
    "ref_logprob": Derived(TOKENS, other_logprob),
    "sampler_logprob": Derived(TOKENS, other_logprob),
    "on_policy": OneOf(False, False, True),  # `old_logprob` is left out
    "clip_high": OneOf(None, 0.28),
    "dual_clip": OneOf(None, 3.0),
    "importance": OneOf(None, "clamp", "zero"),
    "kl": OneOf(None, "k1", "k2", "k3", "k3_guarded"),
    "kl_weighted": OneOf(False, True),
    "entropy_coef": OneOf(0.0, 0.1),
    "average": OneOf("answer", "token"),
    "denominator": OneOf(None, 100),
}
BATCHES: list[dict[str, Any]] = [
    {"answers": 3, "positions": 2, "vocab": QWEN_VOCAB},
    {"answers": 3, "positions": 2, "vocab": QWEN_VOCAB, "logits": "float32", "entropy_coef": 0.1},
    {"answers": 3, "positions": 4, "vocab": GPT2_VOCAB, "logits": "float16", "kl": "k3"},
    {"answers": 2, "positions": 300, "vocab": 4099},  # more rows than programs, of several tiles
    {"answers": 4, "positions": 1100, "vocab": 200, "kl": "k1", "importance": "clamp"},
]


def kernels() -> Any:
    """Import the kernels late, so that listing the suite needs neither torch nor Triton."""
    return import_module("optimized.grpo")


def triton_subject(op: oracle.Op, name: str = "triton", **options: Any) -> Any:
    return op.subject(framework="torch", name=name, requires=["triton"], **options)


def overwriting_subject(op: oracle.Op) -> Any:
    return triton_subject(op, "triton_overwriting", mutates=["logits"], cases=24)


@oracle.op(
    inputs=ROWS
    | {
        "tokens": Array(
            TOKENS, ["int64", "int32"], index_of="vocab", sentinel=IGNORED, used=lambda mask: mask
        ),
        "with_entropy": OneOf(True, True, False),
    },
    dims={"answers": Dim(min=0, independent=True), "positions": Dim(min=0)},
    grad=["logits"],
    examples=[
        {"answers": 8192, "positions": 1, "vocab": QWEN_VOCAB},  # past 2^31 elements
        {"answers": 2, "positions": 5, "vocab": GPT2_VOCAB, "logits": "float16"},
    ],
)
def token_logprob(
    logits: Any, tokens: Any, mask: Any, temperature: float, unscored: int, with_entropy: bool
) -> Any:
    scores = reference.token_logprob(logits, tokens, mask, temperature)
    return scores if with_entropy else {"logprob": scores["logprob"]}


@triton_subject(token_logprob, claims=["batch_invariant", "cuda_graph"])
def _logprob(logits: Any, tokens: Any, mask: Any, temperature: float, **flags: Any) -> Any:
    scores = kernels().token_logprob(logits, tokens, mask, temperature=temperature)
    return scores._asdict() if flags["with_entropy"] else {"logprob": scores.logprob}


group_advantage = oracle.op(
    inputs={"rewards": Array("prompts group"), "normalize": OneOf(True, False)},
    dims={"prompts": Dim(min=0, independent=True)},
    examples=[{"prompts": 4096, "group": 16}],
)(reference.group_advantage)


@triton_subject(group_advantage, claims=["batch_invariant", "cuda_graph"])
def _advantage(rewards: Any, normalize: bool) -> Any:
    return kernels().group_advantage(rewards, normalize=normalize)


def split(
    on_policy: bool, importance: str | None, kl: str | None, **inputs: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split a case's inputs into the loss's arguments and its objective's options."""
    names = "temperature", "clip_high", "dual_clip", "kl_weighted", "entropy_coef", "average"
    options = {name: inputs.pop(name) for name in names}
    options |= {"kl": kl, "kl_coef": 0.25} if kl else {}
    options |= {"importance": importance, "importance_range": (0.5, 2.0)} if importance else {}
    unused = {"old_logprob": on_policy, "ref_logprob": not kl, "sampler_logprob": not importance}
    unused |= {"unscored": True, "drift": True}
    return {name: x for name, x in inputs.items() if not unused.get(name)}, options


def _by_reference(function: Any, **inputs: Any) -> Any:
    arguments, options = split(**inputs)
    return function(**arguments, **options)


def _by_kernel(name: str, **inputs: Any) -> Any:
    arguments, options = split(**inputs)
    return getattr(kernels(), name)(**arguments, objective=kernels().Objective(**options))._asdict()


@oracle.op(inputs=BATCH | {"with_scores": OneOf(True, False)}, grad=["logits"], examples=BATCHES)
def grpo_loss(with_scores: bool, **inputs: Any) -> Any:
    results = _by_reference(reference.grpo_loss, **inputs)
    return results if with_scores else {"loss": results["loss"]}


@triton_subject(grpo_loss, claims=["batch_invariant", "cuda_graph"])
def _loss(with_scores: bool, **inputs: Any) -> Any:
    results = _by_kernel("grpo_loss", **inputs)
    return results if with_scores else {"loss": results["loss"]}


@overwriting_subject(grpo_loss)
def _loss_overwriting(**inputs: Any) -> Any:
    return _loss(overwrite=True, **inputs)


@oracle.op(inputs=BATCH | {"grad_scale": OneOf(1.0, 1024.0, -0.3)}, examples=BATCHES)
def grpo_loss_and_grad(**inputs: Any) -> Any:
    return _by_reference(reference.grpo_loss_and_grad, **inputs)


@triton_subject(grpo_loss_and_grad, claims=["batch_invariant", "cuda_graph"])
def _fused(**inputs: Any) -> Any:
    return _by_kernel("grpo_loss_and_grad", **inputs)


@overwriting_subject(grpo_loss_and_grad)
def _fused_overwriting(**inputs: Any) -> Any:
    return _fused(overwrite=True, **inputs)


adamw = oracle.op(
    inputs={
        "weight": Array("size"),
        "grad": Array("size"),
        "mean": Array("size"),
        "square": Array("size", range=(0, 1e12)),
        "step": OneOf(1, 2, 1000),
        "lr": OneOf(1e-2, 1e-6),
        "weight_decay": OneOf(0.0, 0.1),
        "max_norm": OneOf(1.0, None, 1e-3),
    },
    writes=["weight", "mean", "square"],
    examples=[{"size": 1024 * 3072}],
)(reference.adamw)


@adamw.subject(framework="torch", layouts=["contiguous"], mutates=["grad"])
def torch_fused(weight: Any, grad: Any, mean: Any, square: Any, **settings: Any) -> None:
    torch = import_module("torch")
    step, max_norm = settings.pop("step"), settings.pop("max_norm")
    parameter = torch.nn.Parameter(weight)
    parameter.grad = grad
    optimizer = torch.optim.AdamW([parameter], betas=(0.9, 0.95), fused=True, **settings)
    done = weight.new_tensor(step - 1)
    optimizer.state[parameter] = {"step": done, "exp_avg": mean, "exp_avg_sq": square}
    if max_norm is not None:
        torch.nn.utils.clip_grad_norm_([parameter], max_norm)
    optimizer.step()
