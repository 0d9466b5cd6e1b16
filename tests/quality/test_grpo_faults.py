"""Faults that RL frameworks shipped with, planted in our kernels. The built-in gate judges each."""

from importlib import import_module
from pathlib import Path

import pytest
import torch

import oracle
from reference import grpo as reference

LIGER = Path(__file__).parents[2] / "benchmarks/liger_grpo.py"
SHIFTED = "tl.load(rewards + member, member < group) - tl.load(rewards)"

# name: (op, the failure's kind, file, the right text, the wrong text)
FAULTS = {
    "tail padded with 0": (
        "token_logprob", "value", "_tiles.py", 'other=float("-inf")', "other=0.0",
    ),
    "0 times -inf": (
        "token_logprob", "value", "_softmax.py", "constexpr(-200.0)", 'constexpr(float("-inf"))',
    ),
    "a running maximum that starts at -inf": (
        "token_logprob", "value", "_softmax.py", "-3.4028234663852886e38", 'float("-inf")',
    ),
    "rounding residue magnified": (
        "group_advantage", "value", "advantage.py", SHIFTED, SHIFTED.split(" - ")[0],
    ),
    "the population's deviation": (
        "group_advantage", "value", "advantage.py", "tl.maximum(group - 1, 1)", "group",
    ),
    "input overwritten": (
        "grpo_loss", "input_modified", "_arguments.py", "    if not overwrite:", "    if False:",
    ),
    "masked by multiplying": (
        "grpo_loss", "value", "loss.py",
        "tl.where(counted, loss, 0.0)", "counted * (loss + 0 * tl.load(batch.old_logprob + at, inside & (settings.has_old != 0)))",
    ),
    "a gradient where the ratio is clipped": (
        "grpo_loss_and_grad", "value", "_terms.py", "tl.where(held, 0.0, loss)", "loss",
    ),
    "no gradient where the advantage is negative": (
        "grpo_loss_and_grad", "value", "_terms.py",
        "tl.where(held, 0.0, loss)", "tl.where(held | (advantage < 0), 0.0, loss)",
    ),
}  # fmt: skip
SLOW_FAULTS = {
    "offset overflows int32": (
        "token_logprob", {"cpu": "out_of_bounds", "cuda": "crash"}, "_tiles.py",
        "offset = answer.to(tl.int64) *", "offset = answer *",
    ),
    "the ratio is not limited": (
        "grpo_loss_and_grad", "value", "_terms.py", "tl.constexpr(20.0)", "tl.constexpr(80.0)",
    ),
    "the scale is left out of the entropy's gradient": (
        "grpo_loss_and_grad", "value", "fused.py", "d_entropy * scale", "d_entropy",
    ),
    "a tiling chosen by the batch's size": (
        "token_logprob", "batch_dependent", "_tiles.py", "if vocab > WIDE", "if len(logits) < 2",
    ),
}  # fmt: skip


@pytest.mark.parametrize(
    "fault", [*FAULTS, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_FAULTS)]
)
def test_the_gate_catches(fault, plant, gate, device, unshrunk):
    op, kind, file, *edit = (FAULTS | SLOW_FAULTS)[fault]
    plant(f"grpo/{file}", *edit)
    result = gate(f"from oracle.suite import {op}", subjects=["triton"])["triton"]
    assert result.verdict == "fail"
    assert result.failure.kind == (kind[device] if isinstance(kind, dict) else kind), result.failure


@pytest.mark.slow
def test_the_gate_finds_that_ligers_kernels_fail_on_a_first_tile_of_minus_infinity(cli):
    pytest.importorskip("liger_kernel")
    run = cli("check", LIGER, "--subject=liger", "--no-examples")
    assert run.returncode == 1 and run.stdout.count("(logits: mostly_-inf)") == 2


def test_that_alarm_is_right(device):
    pytest.importorskip("liger_kernel")
    ligers = import_module("liger_kernel.ops.grpo_loss").fused_selective_log_softmax
    logits, tokens = torch.zeros(1, 2, 2050, device=device), torch.tensor([[2049]], device=device)
    logits[..., :2048] = -torch.inf
    assert ligers(logits, tokens, 1.0).isnan()
    true = logits.double().log_softmax(-1)[:, :1, -1].float()
    scores = {"logprob": true, "entropy": -true}
    oracle.assert_matches(scores, reference.token_logprob, logits, tokens, tokens > 0)
