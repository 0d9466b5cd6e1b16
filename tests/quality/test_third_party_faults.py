"""Alarms on other people's kernels that are no false alarms: float64 agrees with the oracle."""

import jax
import jax.numpy as jnp
import pytest
import torch
import torch.nn.functional as F

import oracle
from benchmarks.detection.releases import CHECKS


def gradient(function, x, cotangent):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(function(x), x, cotangent.to(x.dtype))[0]


def test_ligers_group_norm_loses_its_variance_at_a_large_mean(device):
    group_norm = pytest.importorskip("liger_kernel.ops.group_norm").LigerGroupNormFunction
    x = (1000.3 + torch.linspace(-1, 1, 8)).reshape(1, 1, 8).to(device)
    w, b = torch.ones(1, device=device), torch.zeros(1, device=device)
    ligers, torchs = group_norm.apply(x, w, b, 1, 1, 1e-5), F.group_norm(x, 1)
    true = F.group_norm(x.double(), 1)
    assert (ligers - true).abs().max() > 1e-2 > 1e-3 > (torchs - true).abs().max()

    def reference(x):
        return jax.nn.standardize(x, algorithm="stable")

    oracle.assert_matches(torchs, reference, x)
    with pytest.raises(oracle.Mismatch):
        oracle.assert_matches(ligers, reference, x)


@pytest.mark.slow
def test_a_lost_variance_is_not_excused_as_a_lower_precision(gate, lasting_workers):
    pytest.importorskip("liger_kernel")
    failure = gate(CHECKS, ["group_norm"])["liger"].failure
    assert failure.kind == "value" and "lower_precision" not in failure.causes


def test_ligers_cross_entropy_gives_transposed_logits_back_as_their_gradient(device):
    loss = pytest.importorskip("liger_kernel.ops.cross_entropy").LigerCrossEntropyFunction
    x = torch.tensor([[1.0, 2], [3, 5]], device=device).T
    labels, one = torch.tensor([0, 1], device=device), torch.ones((), device=device)
    found = gradient(lambda x: loss.apply(x * 1, labels, None)[0], x, one)
    true = gradient(lambda x: F.cross_entropy(x, labels), x.double(), one)
    assert torch.equal(found, x) and true.abs().max() < 1


def test_torchs_bfloat16_logsumexp_gradient_ignores_rivals():
    x = torch.full([2], 1000, dtype=torch.bfloat16)
    found, true = (gradient(lambda x: x.logsumexp(0), y, torch.ones(())) for y in (x, x.double()))
    assert found.tolist() == [1, 1] and true.tolist() == pytest.approx([0.5, 0.5])
    with pytest.raises(oracle.Mismatch):
        oracle.assert_matches(found, jax.grad(lambda x: jax.nn.logsumexp(x.astype(jnp.float32))), x)


def test_torchs_layer_norm_sums_its_bias_gradient_in_bfloat16_on_the_cpu():
    def bias_gradient(dtype):
        x, b = torch.zeros(4096, 1, dtype=dtype), torch.zeros(1, dtype=dtype)
        return gradient(lambda b: F.layer_norm(x, [1], b.detach() + 1, b), b, torch.ones(4096, 1))

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # each thread has a sum of its own
    try:
        assert (bias_gradient(torch.bfloat16), bias_gradient(torch.float64)) == (256, 4096)
    finally:
        torch.set_num_threads(threads)


@pytest.fixture
def without_mkldnn():
    """Few CPUs use it for float16. torch's own test modules forbid setting the flag directly."""
    with torch.backends.mkldnn.flags(enabled=False):
        yield


def test_torchs_convolution_sums_its_input_gradient_in_float16_on_the_cpu(without_mkldnn):
    def centre(dtype):
        x, w = torch.zeros(1, 1, 5, 5, dtype=dtype), torch.ones(1, 1, 5, 5, dtype=dtype)
        w[0, 0, 0, 0] = 2048
        return gradient(lambda x: F.conv2d(x, w, padding=2), x, torch.ones(x.shape))[0, 0, 2, 2]

    assert (centre(torch.float16), centre(torch.float64)) == (2048, 2072)


def test_torchs_convolution_sums_its_weight_gradient_in_float16_on_the_cpu(without_mkldnn):
    def total(dtype):
        x, w = torch.ones(4096, 1, 1, 1, dtype=dtype), torch.ones(1, 1, 1, 1, dtype=dtype)
        return gradient(lambda w: F.conv2d(x, w), w, torch.ones(x.shape)).item()

    assert (total(torch.float16), total(torch.float64)) == (2048, 4096)


def test_torchs_flash_attention_sums_its_value_gradient_in_bfloat16_on_the_cpu():
    def total(dtype):
        q, v = torch.zeros(1, 1, 4096, 64, dtype=dtype), torch.zeros(1, 1, 1, 64, dtype=dtype)
        cotangent = torch.ones(q.shape)
        cotangent[:, :, 0] = 2**17
        found = gradient(lambda v: F.scaled_dot_product_attention(q, v.detach(), v), v, cotangent)
        return found[0, 0, 0, 0].item()

    assert (total(torch.bfloat16), total(torch.float64)) == (131072, 135167)


AMX = """
import torch

@op(inputs={"a": Array("44 47", ["bfloat16"], specials=["inf"]), "b": Array("47 2", ["bfloat16"])})
def matmul(a, b):
    return a @ b

matmul.subject(framework="torch", device="cpu", name="torch")(lambda a, b: a @ b)

if __name__ == "__main__":
    a, b = torch.ones(44, 47, dtype=torch.bfloat16), torch.ones(47, 2, dtype=torch.bfloat16)
    a[5, 0] = torch.inf
    print(float((a @ b)[4, 0]), float((a.double() @ b.double())[4, 0]))
"""


def test_torchs_matmul_reads_past_the_end_of_a_row_with_amx(gate, write, python, monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "DEFAULT")
    found, true = python(write(AMX), ONEDNN_MAX_CPU_ISA="DEFAULT").stdout.split()
    if found == true:
        pytest.skip("this CPU has no AMX, or this torch is mended")
    assert (found, true) == ("nan", "47.0")
    assert gate(AMX).wrong["torch"] in ("value", "stray_read")
