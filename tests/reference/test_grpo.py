"""The GRPO references, against torch, SciPy, Liger's plain-torch loss and the closed form."""

import itertools

import jax
import numpy as np
import pytest
import torch
from scipy import special, stats

from reference import grpo as reference

SHAPE, VOCAB = (4, 6), 11


@pytest.fixture
def batch():
    """The last answer is all masked, and the other models are far enough away to be clipped."""
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((*SHAPE, VOCAB), np.float32) * 2
    tokens = rng.integers(VOCAB, size=SHAPE)
    mask = np.arange(SHAPE[1]) < np.array([[6], [3], [5], [0]])
    true = np.take_along_axis(special.log_softmax(logits / 0.7, -1), tokens[..., None], -1)[..., 0]
    names = "old_logprob", "ref_logprob", "sampler_logprob"
    others = {name: np.float32(true + 0.8 * rng.standard_normal(SHAPE)) for name in names}
    advantages = np.float32([1.5, -0.5, -2, 1])
    return {"logits": logits, "tokens": tokens, "mask": mask, "advantages": advantages, **others}


def close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=2e-5, atol=2e-6)


def test_scores_are_those_of_torchs_categorical(batch):
    logits, tokens, mask = batch["logits"], batch["tokens"], batch["mask"]
    logits[(np.arange(VOCAB) % 3 == 0) & (np.arange(VOCAB) != tokens[..., None])] = -np.inf
    x = torch.tensor(logits, dtype=torch.float64, requires_grad=True)
    distribution, counted = torch.distributions.Categorical(logits=x / 0.7), torch.tensor(mask)
    wanted = distribution.log_prob(torch.tensor(tokens)) * counted, distribution.entropy() * counted
    (2 * wanted[0] - wanted[1]).sum().backward()

    def mixed(logits):
        scores = reference.token_logprob(logits, tokens, mask, 0.7)
        return (2 * scores["logprob"] - scores["entropy"]).sum(), scores

    grad, scores = jax.grad(mixed, has_aux=True)(logits)
    close(scores["logprob"], wanted[0].detach())
    close(scores["entropy"], wanted[1].detach())
    close(grad, x.grad)
    assert not np.asarray(grad)[np.isinf(logits)].any()


def test_advantages_are_scipys_z_scores():
    rewards = np.random.default_rng(0).random((5, 7), np.float32)
    close(reference.group_advantage(rewards), stats.zscore(rewards.astype(float), 1, ddof=1))
    close(reference.group_advantage(rewards, False), rewards - rewards.mean(1, keepdims=True))


@pytest.mark.parametrize("group", [1, 7, 8])
def test_equal_rewards_give_no_advantage(group):
    assert not reference.group_advantage(np.full((1, group), 0.7, np.float32)).any()


@pytest.mark.parametrize(
    ("average", "loss_type", "weighted"), [("answer", "grpo", False), ("token", "bnpo", True)]
)
def test_the_loss_is_that_of_ligers_plain_torch_form(batch, average, loss_type, weighted):
    ligers = pytest.importorskip("liger_kernel.chunked_loss").LigerFusedLinearGRPOLoss(
        beta=0.1, epsilon_high=0.3, delta=1.5, temperature=0.7, loss_type=loss_type,
        use_bias_correction_kl=weighted, compiled=False,
    )  # fmt: skip
    t = {name: torch.tensor(x) for name, x in batch.items()}
    loss, _ = ligers(
        t["logits"].requires_grad_(), torch.eye(VOCAB), t["tokens"], t["mask"].float(),
        t["advantages"], ref_per_token_logps=t["ref_logprob"], old_per_token_logps=t["old_logprob"],
        vllm_is_ratio=(t["old_logprob"] - t["sampler_logprob"]).exp().clamp(max=2),
    )  # fmt: skip
    loss.backward()
    found = reference.grpo_loss_and_grad(
        **batch, temperature=0.7, clip_high=0.3, dual_clip=1.5, kl="k3", kl_coef=0.1,
        kl_weighted=weighted, average=average,
    )  # fmt: skip
    close(found["loss"], loss.detach())
    close(found["grad"], t["logits"].grad)


@pytest.mark.parametrize(
    ("kl", "importance"), list(itertools.product(["k1", "k2", "k3"], ["clamp", "zero"]))
)
def test_the_gradient_is_the_closed_form(batch, kl, importance):
    logits, tokens, mask, advantages, old, ref, sampler = batch.values()
    log_p, chosen = special.log_softmax(logits.astype(float) / 0.7, -1), np.eye(VOCAB)[tokens]
    p, logprob, advantage = np.exp(log_p), (log_p * chosen).sum(-1), advantages[:, None]
    ratio, weight, gap = np.exp(logprob - old), np.exp(old - sampler), ref - logprob
    clipped = np.where(advantage > 0, ratio > 1.2, ratio < 0.8)
    assert clipped[mask].any() and (weight[mask] > 2).any()
    weight = np.where(weight > 2, {"clamp": 2, "zero": 0}[importance], weight)
    slope = -weight * advantage * ratio * ~clipped
    slope += 0.1 * {"k1": 1, "k2": -gap, "k3": 1 - np.exp(gap)}[kl]
    bonus = 0.05 * p * (log_p + stats.entropy(p, axis=-1)[..., None])
    share = mask / mask.sum(1, keepdims=True).clip(1) / len(mask)
    wanted = 3 * share[..., None] / 0.7 * (slope[..., None] * (chosen - p) + bonus)
    options = {"kl": kl, "kl_coef": 0.1, "entropy_coef": 0.05, "importance": importance}
    found = reference.grpo_loss_and_grad(**batch, temperature=0.7, grad_scale=3, **options)
    close(found["grad"], wanted)


def test_the_ratio_and_the_guarded_estimate_stop_at_their_limits():
    one, far = np.ones((1, 1), bool), np.float32([[-40]])
    token = {"logits": np.zeros((1, 1, 2), np.float32), "tokens": one * 0, "mask": one}
    loss = reference.grpo_loss_and_grad
    ratio = loss(**token, advantages=np.float32([-1]), old_logprob=far)
    guarded = loss(**token, advantages=np.float32([0]), ref_logprob=far, kl="k3_guarded", kl_coef=1)
    close([ratio["loss"], guarded["loss"]], [np.exp(20), 10])
    assert not ratio["grad"].any() and not guarded["grad"].any()


def test_adamw_follows_torchs_plain_optimiser():
    rng = np.random.default_rng(0)
    weight = rng.standard_normal(9, np.float32)
    parameter = torch.tensor(weight, dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.AdamW([parameter], 0.1, (0.9, 0.95), weight_decay=0.2, foreach=False)
    state = {"weight": weight, "mean": 0 * weight, "square": 0 * weight}
    for step, size in enumerate([3, 0.1, 1, 1e-8], 1):
        grad = size * rng.standard_normal(9, np.float32)
        state = reference.adamw(**state, grad=grad, step=step, lr=0.1, weight_decay=0.2)
        parameter.grad = torch.tensor(grad, dtype=torch.float64)
        torch.nn.utils.clip_grad_norm_([parameter], 1)
        optimiser.step()
        close(state["weight"], parameter.detach())
