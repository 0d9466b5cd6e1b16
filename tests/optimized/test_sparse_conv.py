"""What the Triton kernels promise as a library, and sizes that the emulated gate leaves out."""

import json
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import oracle
from optimized.sparse_conv import (
    Plan,
    gather_multiply,
    rulebook,
    sparse_conv,
    sparse_conv_grad,
    submanifold_rulebook,
)
from reference import sparse_conv as reference


@pytest.fixture
def layer(device):
    """Features, a weight, the outputs' gradient, and a rulebook of random sites in a small grid."""

    def make(points=20, ci=3, co=5, window=(3, 2, 1), stride=2, dtype=torch.float32, side=8):
        torch.manual_seed(0)
        cells = torch.randperm(2 * side**3)[:points]
        sites = torch.stack(torch.unravel_index(cells, (2, side, side, side)), 1).to(device)
        book = (
            rulebook(sites, side, window, stride, [k // 2 for k in window])
            if stride
            else submanifold_rulebook(sites, side, window)
        )
        shapes = (points, ci), (*window, ci, co), (len(book.sites), co)
        return *(torch.randn(shape).to(device, dtype) for shape in shapes), book

    return make


def assert_right(x, w, g, book, **options):
    arrays, tolerance = (book.sorted_indices, book.offsets), options.pop("tolerance", None)
    y, gradients = (
        sparse_conv(x, w, book.plan, **options),
        sparse_conv_grad(x, w, g, book.plan, **options),
    )
    oracle.assert_matches(y, reference.sparse_conv, x, w, *arrays, tolerance=tolerance)
    oracle.assert_matches(
        gradients, reference.sparse_conv_grad, x, w, g, *arrays, tolerance=tolerance
    )


@pytest.mark.parametrize(
    "options",
    [
        {"points": 700, "window": (3, 1, 1), "stride": None, "dtype": torch.float16},
        {"points": 300, "window": (2, 2, 2), "stride": 1, "ci": 40, "co": 8},
        {"points": 3, "window": (7, 7, 7), "stride": 2, "dtype": torch.bfloat16},
        {"points": 5, "window": (1, 1, 2), "ci": 1030, "co": 1, "dtype": torch.float16},
        {
            "points": 5,
            "window": (1, 1, 1),
            "stride": 1,
            "ci": 136,
            "co": 264,
            "dtype": torch.bfloat16,
        },
        {"points": 8192, "window": (1, 1, 1), "stride": None, "side": 16, "dtype": torch.float16},
    ],
    ids=["tiles", "chunks", "343 taps", "1030 channels", "wide both ways", "slices"],
)
def test_sizes(layer, options):
    assert_right(*layer(**options))


def test_a_weight_that_is_not_finite_reaches_only_the_rows_that_use_it(layer):
    x, w, g, book = layer(points=60, dtype=torch.float16)
    w[0, 0, 0, 1, 2], w[2, 1, 0, 0, 0] = torch.inf, torch.nan
    assert_right(x, w, g, book)
    assert sparse_conv(x, w, book.plan).isfinite().all(1).float().mean() > 0.3


def test_tf32_is_used_only_when_asked_for(layer):
    x, w, g, book = layer(ci=16, co=16)
    assert_right(x, w, g, book, allow_tf32=True, tolerance={"matmul": {"operands": "tf32"}})
    with pytest.raises(oracle.Mismatch):
        assert_right(x, w, g, book, allow_tf32=True)


def test_autograd_gives_the_same_bits_and_second_derivatives(layer):
    x, w, g, book = layer()
    wanted = sparse_conv_grad(x, w, g, book.plan)
    x, w, g = (tensor.requires_grad_() for tensor in (x, w, g))
    dx, dw = torch.autograd.grad(sparse_conv(x, w, book.plan), (x, w), g, create_graph=True)
    assert torch.equal(dx, wanted[0]) and torch.equal(dw, wanted[1])

    u, v = torch.randn_like(x), torch.randn_like(w)
    by_x, by_w, by_g = torch.autograd.grad((dx * u).sum() + (dw * v).sum(), (x, w, g))
    assert torch.equal(by_x, sparse_conv_grad(x, v, g, book.plan)[0])
    assert torch.equal(by_w, sparse_conv_grad(u, w, g, book.plan)[1])
    assert torch.equal(by_g, sparse_conv(u, w, book.plan) + sparse_conv(x, v, book.plan))


def test_forward_mode_carries_its_tangents(layer):
    x, w, _, book = layer()
    u, v = torch.randn_like(x), torch.randn_like(w)
    with forward_ad.dual_level():
        one = sparse_conv(forward_ad.make_dual(x, u), w, book.plan)
        both = sparse_conv(forward_ad.make_dual(x, u), forward_ad.make_dual(w, v), book.plan)
        one, both = (forward_ad.unpack_dual(y).tangent for y in (one, both))
    assert torch.equal(one, sparse_conv(u, w, book.plan))
    assert torch.equal(both, one + sparse_conv(x, v, book.plan))


def test_a_frozen_weight_costs_no_gradient_and_autocast_trains_a_float32_one(layer, device):
    x, w, _, book = layer()
    with patch("optimized.sparse_conv.autograd.weight_grad", side_effect=AssertionError):
        y = sparse_conv(x.requires_grad_(), w, book.plan)
        assert y.grad_fn.saved_tensors[0] is None
        y.sum().backward()
    with torch.autocast(device, torch.bfloat16):
        y = sparse_conv(x, w.requires_grad_(), book.plan)
    y.sum().backward()
    wanted = sparse_conv_grad(x.bfloat16(), w.bfloat16(), torch.ones_like(y), book.plan)[1]
    assert y.dtype == torch.bfloat16 and torch.equal(w.grad, wanted.float())


def test_a_plan_is_worked_out_once_and_keeps_its_own_copy(layer):
    x, w, g, book = layer()
    with patch.object(gather_multiply, "schedule", wraps=gather_multiply.schedule) as schedule:
        first = sparse_conv_grad(x, w, g, book.plan)
        book.sorted_indices.zero_()
        again = sparse_conv_grad(x, w, g, book.plan)
        sparse_conv_grad(x[:, :2], w[..., :2, :], g, book.plan)
    assert schedule.call_count == 1 and all(map(torch.equal, first, again))


@pytest.mark.parametrize(("ci", "co"), [(0, 2), (2, 0)])
def test_no_channels(layer, ci, co):
    x, w, g, book = layer(ci=ci, co=co)
    for result, like in zip(
        (sparse_conv(x, w, book.plan), *sparse_conv_grad(x, w, g, book.plan)),
        (g, x, w),
        strict=True,
    ):
        assert result.shape == like.shape and not result.any()


@pytest.mark.parametrize(
    ("codes", "offsets", "message"),
    [
        ([0, 1, 2], [0, 2, 1, 3], "go from 2 to 1 at row 1"),
        ([0, 1, 2], [-1, 2], "from -1 to 2, outside the 3 entries"),
        ([0, 1, 2], [1, 4], "from 1 to 4, outside"),
        ([9, 1, 6], [1, 3], r"sorted_indices\[2\] is 6"),
        ([0, -1, 2], [0, 3], r"sorted_indices\[1\] is -1"),
        ([0], [], "offsets is empty"),
    ],
)
def test_a_malformed_rulebook_says_where(device, codes, offsets, message):
    arrays = (torch.tensor(x, dtype=torch.int32, device=device) for x in (codes, offsets))
    with pytest.raises(ValueError, match=message):
        Plan(*arrays, inputs=2, window=(3, 1, 1))


@pytest.mark.parametrize(
    ("build", "sites", "message"),
    [
        (lambda s: submanifold_rulebook(s, 4, 3), [[0] * 4, [1] * 4, [0] * 4], "0 and 2 are both"),
        (lambda s: submanifold_rulebook(s, 4, (3, 2, 3)), [[0, 0, 0, 0]], "odd extents"),
        (lambda s: rulebook(s, (4, 4, 3), 3), [[0, 0, 0, 0], [0, 1, 2, 3]], "site 1 is"),
        (lambda s: rulebook(s, 4, 3), [[-1, 0, 0, 0]], "site 0 is"),
        (lambda s: rulebook(s, 2, 3), [[0, 0, 0, 0]], "wider than the padded grid"),
        (lambda s: rulebook(s, 4, 3, 0), [[0, 0, 0, 0]], "stride must be at least 1"),
        (lambda s: rulebook(s, 2**22, 1), [[0, 0, 0, 0]], r"past 2\^63"),
        (lambda s: rulebook(s, 2**31, 1), [[0, 0, 0, 0]], r"under 2\^31"),
        (lambda s: rulebook(s.expand(2**23, 4), 9, 7), [[0, 0, 0, 0]], r"codes past 2\^31"),
        (lambda s: rulebook(s, 4, 3), [[0, 0, 0]], r"shape \[any, 4\]"),
    ],
)  # fmt: skip
def test_wrong_sites_say_which(device, build, sites, message):
    with pytest.raises(ValueError, match=message):
        build(torch.tensor(sites, device=device))


def test_wrong_arguments_say_which(layer):
    x, w, g, book = layer()
    with pytest.raises(ValueError, match=r"weight must have shape \[3, 2, 1, 3, any\]"):
        sparse_conv(x, w.transpose(0, 1), book.plan)
    with pytest.raises(ValueError, match="grad_out must have shape"):
        sparse_conv_grad(x, w, g[1:], book.plan)
    with pytest.raises(TypeError, match=r"weight must be torch\.float32"):
        sparse_conv(x, w.half(), book.plan)
    with pytest.raises(TypeError, match="features must be"), torch.autocast(x.device.type):
        sparse_conv(x.long(), w, book.plan)
    with pytest.raises(TypeError, match=r"a rulebook's \.plan"):
        sparse_conv(x, w, book)


def test_they_compile_for_hopper_and_use_its_matrix_unit(python):
    run = python(Path(__file__).with_name("compile_sparse_conv.py"), "float16:128:128")
    assert run.returncode == 0, run.stderr
    kernels = [json.loads(line) for line in run.stdout.splitlines()]
    products = [k for k in kernels if k["name"] in ("_gather_multiply", "_outer_products")]
    assert len(products) == 3 and all(k["wgmma"] and k["cp.async.cg"] for k in products)
    assert max(k["shared"] for k in kernels) <= 99 * 1024  # the least of any GPU since Ampere


@pytest.mark.gpu
def test_with_a_used_plan_a_cuda_graph_captures_both_passes(layer):
    x, w, g, book = layer(points=600, ci=32, co=64, dtype=torch.float16)

    def both():
        return sparse_conv(x, w, book.plan), *sparse_conv_grad(x, w, g, book.plan)

    both()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = both()
    for tensor in x, w, g:
        tensor.normal_()
    graph.replay()
    assert all(map(torch.equal, captured, both()))


@pytest.mark.gpu
def test_a_kernel_compiled_for_aligned_rows_is_not_reused_for_others(layer):
    *aligned, book = layer(points=600, ci=32, co=64, dtype=torch.float16)
    shifted = [t.new_empty(t.numel() + 1)[1:].view_as(t).copy_(t) for t in aligned]
    for tensors in aligned, shifted, aligned, shifted:
        assert_right(*tensors, book)


@pytest.mark.gpu
def test_rows_past_2_to_the_31_elements(layer):
    x, w, g, book = layer(
        points=200, ci=128, co=128, stride=None, window=(3, 3, 3), dtype=torch.float16
    )
    far = 2**24
    codes = book.sorted_indices + far * 27
    plan = Plan(codes, torch.cat([book.offsets[:1].expand(far), book.offsets]), far + len(x), 3)
    big_x, big_g = (torch.cat([t.new_full((far, 128), np.nan), t]) for t in (x, g))
    dx, dw = sparse_conv_grad(big_x, w, big_g, plan)
    arrays = book.sorted_indices, book.offsets
    oracle.assert_matches((dx[far:], dw), reference.sparse_conv_grad, x, w, g, *arrays)
    oracle.assert_matches(sparse_conv(big_x, w, plan)[far:], reference.sparse_conv, x, w, *arrays)
    assert not dx[:far].any()
