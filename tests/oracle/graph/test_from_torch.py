"""A torch reference leads to the graph of what torch itself computes."""

import functools
import math

import einops
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from benchmarks import torch_ops
from oracle import DeclarationError, Mismatch, assert_matches
from oracle.errors import Undecided


@pytest.fixture
def x():
    return torch.randn(4, 6, generator=torch.Generator().manual_seed(0))


def views_see_each_others_writes(x):
    y = x.clone()
    row, column = y[1], y.t()[2]
    row.mul_(2)
    column += 1
    y.diagonal().zero_()
    y[:, ::2] -= x[:, 1::2]
    y.view(-1)[-1] = 7
    return y * row


def a_copy_is_no_view(x):
    y = x.clone()
    y.t().contiguous().add_(1)
    y.t().reshape(-1).add_(1)
    y.reshape(-1).add_(3)
    return y


def changes_shape_in_place(x):
    return x.clone().unsqueeze_(0).transpose_(1, 2).squeeze_(0)[1:] * 2


def writes_by_index(x):
    y = torch.zeros(5, 6)
    y[[4, 0]] = x[:2]
    y.index_add_(0, torch.tensor([1, 1, 3, 0]), x)
    y[y < -1] = 0.5
    torch.mul(y[3], 2, out=y[2])
    return y


def looks_at_values(x):
    counts = (x > 0).sum(-1)
    rows = [x[row, : counts[row].item()].sum() for row in range(len(x))]
    return torch.stack(rows) * (2 if x.max() > 0 else 3) + x[x > 0].sum()


def takes_python_floats(x):
    scale = x.pow(2).mean().item()
    return x / max(scale, 1e-6) * float(x.abs().max()) * math.ceil(x.max().item())


def floats_are_values(x):
    y = x.clone()
    a = b = y[0, 0].item()
    b *= 2
    c = d = b + 1
    d /= 3
    y.data = y * a
    return y + b * c - d


@functools.cache
def table(length):
    return torch.arange(length).float().cos()


WRITTEN = [
    views_see_each_others_writes,
    a_copy_is_no_view,
    changes_shape_in_place,
    writes_by_index,
    looks_at_values,
    takes_python_floats,
    floats_are_values,
    lambda x: torch.mul(x, (x * 99).int() >> 2 << 1),
    lambda x: einops.reduce(torch.exp(x), "(a b) c -> c a", "mean", b=2),
    lambda x: torch.einsum("ij,kj->ik", x, x),
    lambda x: torch.tensor([x[0, 0], x[1, 1]]),
    torch.no_grad()(lambda x: F.softplus(x)),
    torch.inference_mode()(lambda x: torch.relu(x).add_(1)),
    torch.compile(lambda x: torch.sin(x), backend="eager"),
    torch.nn.Sequential(torch.nn.Linear(6, 3), torch.nn.BatchNorm1d(3), torch.nn.Dropout()).eval(),
]


@pytest.mark.parametrize("reference", WRITTEN)
def test_torchs_own_result_passes_and_a_scaled_one_does_not(reference, x):
    result, before = reference(x).detach(), x.clone()
    assert_matches(result, reference, x)
    with pytest.raises(Mismatch, match="outside the envelope"):
        assert_matches(result * 1.001, reference, x)
    assert torch.equal(x, before)


def test_a_table_that_the_reference_caches_outlives_its_trace(x):
    for _ in range(2):
        assert_matches(x * torch.arange(6).cos(), lambda x: torch.mul(x, table(6)), x)
    assert (table(6) + 0).tolist() == torch.arange(6).cos().tolist()


def test_a_reference_may_ask_for_a_gpu(x):
    def reference(x):
        return (x.cuda() + torch.ones(6, device="cuda") + torch.ones(6).to("cuda:0")).cpu()

    assert_matches(x + 2, reference, x)


def test_a_double_inside_asks_no_more_of_a_kernel_and_a_double_result_does(x):
    assert_matches(x.softmax(-1), lambda x: torch.softmax(x.double(), -1).float(), x)
    assert_matches(x.double().softmax(-1), lambda x: torch.softmax(x.double(), -1), x)
    with pytest.raises(Mismatch):
        assert_matches(x.softmax(-1).double(), lambda x: torch.softmax(x.double(), -1), x)


def test_a_kernel_may_skip_a_cast_that_torch_implies_but_none_that_is_written(x):
    x = x.bfloat16()
    skipped, kept = x.float().softmax(-1) * 3, x.softmax(-1).float() * 3
    for result in skipped, kept:
        assert_matches(result, lambda x: F.softmax(x, -1).float() * 3, x)
    assert_matches(kept, lambda x: F.softmax(x.float(), -1).to(x.dtype).float() * 3, x)
    with pytest.raises(Mismatch):
        assert_matches(skipped, lambda x: F.softmax(x.float(), -1).to(x.dtype).float() * 3, x)


def test_a_number_that_bfloat16_would_make_whole_keeps_its_fraction(x):
    x = x.bfloat16()
    assert_matches((x.float() - 1.003).bfloat16(), lambda x: torch.sub(x, 1.003), x)


def test_autocast_is_cudas(x):
    def reference(x):
        with torch.autocast("cuda", torch.bfloat16):
            return torch.softmax(x @ x.T, -1)

    assert_matches((x.bfloat16() @ x.bfloat16().T).float().softmax(-1), reference, x)


def test_only_a_stable_sort_has_a_rule_for_ties():
    x, swapped = torch.tensor([1.0, 1.0, 0.0]), torch.tensor([1, 0, 2])
    assert_matches(swapped, lambda x: torch.topk(x, 3).indices, x)
    with pytest.raises(Mismatch):
        assert_matches(swapped, lambda x: torch.argsort(x, descending=True, stable=True), x)


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (lambda x: torch.mode(x)[0], r"test_from_torch.py:\d+: .* no rule for torch's `aten.mode`"),
        (lambda x: x + torch.randn_like(x), "no rule for torch's `aten.randn_like`"),
        (lambda x: torch.from_numpy(x.numpy()), "whose steps the oracle cannot see"),
        (lambda x: torch.autograd.grad(x.sum(), x), "list inputs in grad="),
        (lambda x: x / math.sqrt(torch.sum(x * x)), "Keep it a tensor"),
        (lambda x: torch.mm(x, x), r"cannot trace .* test_from_torch.py:\d+"),
    ],
)
def test_what_cannot_be_followed_is_an_error_that_names_it(reference, message, x):
    with pytest.raises(DeclarationError, match=message.replace(" test_", " .*test_")):
        assert_matches(x, reference, x)


def test_a_branch_that_rounding_decides_is_not_guessed():
    x = torch.tensor([0.1, 0.2, -0.3])
    with pytest.raises(Undecided, match="rounding decides"):
        assert_matches(x, lambda x: x if torch.sum(x) > 0 else -x, x)


def test_a_function_in_either_language_must_mean_one_thing(x):
    assert_matches(x.sum(-1) * 2, lambda x: x.sum(-1) * 2, x)
    assert_matches(x.amax(-1), lambda x: x.amax(-1), x)
    assert_matches(x.numpy().clip(0), lambda x: x.clip(0).astype(np.float32), x)
    assert_matches(x.numpy().var(-1), lambda x: x.var(-1), x.numpy())
    for own in x, torch.randn(8, 999), torch.randn(9999, 8):
        with pytest.raises(DeclarationError, match="runs as JAX and as torch"):
            assert_matches(own.var(-1), lambda x: x.var(-1), own)


OPS = "addmm gather index_put sort cumsum where unfold nn.functional.conv_transpose2d"
OPS += " nn.functional.max_pool2d nn.functional.cosine_similarity nn.functional.layer_norm"


@pytest.mark.parametrize("name", OPS.split())
def test_a_quick_part_of_torchs_own_samples(name):
    assert torch_ops.judge(name, torch.float32, "cpu", 6) == ("judged", "")
