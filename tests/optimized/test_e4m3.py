"""What the kernels promise as a library, beyond the values that the gate judges."""

import numpy as np
import pytest
import torch

import oracle
from optimized import e4m3 as kernels
from reference import e4m3 as reference

FLOATS = [torch.bfloat16, torch.float16, torch.float32]


@pytest.fixture
def x(device):
    torch.manual_seed(0)
    return torch.randn(40, 128, device=device).bfloat16()


@pytest.fixture
def ends(device):
    return torch.tensor([0, 7, 7, 40], dtype=torch.int32, device=device)


@pytest.fixture
def calls(x, ends):
    """Each function with its arguments. They read `x` and `ends` where those lie."""
    y, starts, _ = kernels.pad_token_groups(x, ends)
    return {
        "swiglu_qdq": (*x.chunk(2, dim=1), torch.rand(40, device=x.device)),
        "quantize_e4m3": (x, 32, "even", True),
        "dequantize_e4m3": kernels.quantize_e4m3(x),
        "pad_token_groups": (x, ends),
        "unpad_token_groups": (y, ends, starts, 40),
        "pad_quantize_e4m3": (x, ends, 32, 128, "float32"),
    }


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def bits(tensor):
    return tensor.view({1: torch.int8, 2: torch.int16, 4: torch.int32}[tensor.itemsize])


def assert_same_bits(found, wanted):
    for a, b in zip(as_tuple(found), as_tuple(wanted), strict=True):
        assert a.dtype == b.dtype and torch.equal(bits(a), bits(b))


def stepped_like(tensor):
    """A buffer of other values, with every axis strided."""
    whole = torch.full([2 * n + 1 for n in tensor.shape], 5, device=tensor.device).to(tensor.dtype)
    return whole[(slice(1, None, 2),) * tensor.ndim]


@pytest.mark.parametrize("name", kernels.__all__)
def test_allocating_and_out_forms_match_the_reference(calls, name):
    function, arguments = getattr(kernels, name), calls[name]
    result = function(*arguments)
    tolerance = None if name == "swiglu_qdq" else "exact"
    oracle.assert_matches(result, getattr(reference, name), *arguments, tolerance=tolerance)
    out = tuple(map(stepped_like, as_tuple(result)))
    returned = function(*arguments, out=out if len(out) > 1 else out[0])
    assert all(a is b for a, b in zip(as_tuple(returned), out, strict=True))
    assert_same_bits(out, result)


@pytest.mark.gpu
@pytest.mark.parametrize("name", kernels.__all__)
def test_out_forms_allocate_nothing_and_replay_in_a_graph(calls, name, ends):
    function, arguments = getattr(kernels, name), calls[name]
    out = function(*arguments)
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    torch.cuda.set_sync_debug_mode("error")
    try:
        function(*arguments, out=out)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == before

    graph, captured = torch.cuda.CUDAGraph(), [bits(part).clone() for part in as_tuple(out)]
    with torch.cuda.graph(graph):
        function(*arguments, out=out)
    bits(arguments[0]).copy_(bits(arguments[0]).roll(3, dims=0))
    ends[1] = 5
    graph.replay()
    assert_same_bits(out, function(*arguments))
    assert not torch.equal(bits(as_tuple(out)[0]), captured[0])


def test_swiglu_writes_beside_its_inputs_in_one_buffer(x):
    gate, up, out = torch.cat([x, x.flip(0), x], dim=1).chunk(3, dim=1)
    kernels.swiglu_qdq(gate, up, limit=1.5, out=out)
    oracle.assert_matches(out, reference.swiglu_qdq, x, x.flip(0), limit=1.5)


def test_dequantize_takes_torchs_e8m0_type(x):
    codes, scales = kernels.quantize_e4m3(x)
    typed = scales.view(torch.float8_e8m0fnu)
    assert_same_bits(kernels.dequantize_e4m3(codes, typed), kernels.dequantize_e4m3(codes, scales))


@pytest.mark.parametrize("rule", ["rceil", "float32"])
def test_every_bf16_value(device, rule):
    x = torch.arange(-(2**15), 2**15, device=device).short().view(torch.bfloat16).view(-1, 512)
    result = kernels.quantize_e4m3(x, rule=rule)
    oracle.assert_matches(result, reference.quantize_e4m3, x, rule=rule, tolerance="exact")


def test_float32_scales_round_as_true_division_does_beside_every_tie(device):
    """Multiplying by the scale's inverse would get some of these wrong."""
    rng = np.random.default_rng(0)
    largest = rng.uniform(1, 2, (100_000 if device == "cuda" else 1000, 1)).astype(np.float32)
    scale = largest / np.float32(448)
    ties = (2 * rng.integers(8, 16, (len(largest), 31)) + 1) * 2.0 ** rng.integers(
        -10, 4, scale.shape
    )
    near = (ties * scale).astype(np.float32).view(np.int32) + rng.integers(
        -1, 2, ties.shape, np.int32
    )
    x = torch.from_numpy(np.concatenate([largest, near.view(np.float32)], axis=1)).to(device)
    result = kernels.quantize_e4m3(x, rule="float32")
    oracle.assert_matches(result, reference.quantize_e4m3, x, rule="float32", tolerance="exact")
    by_inverse = (x.cpu() * torch.from_numpy(1 / scale)).to(torch.float8_e4m3fn)
    assert not torch.equal(bits(by_inverse), bits(result[0]).cpu())


@pytest.mark.parametrize("dtype", FLOATS)
def test_unpad_undoes_pad_to_the_bit_nan_payloads_too(ends, dtype):
    x = torch.randint(-128, 128, (40, 12 * dtype.itemsize), dtype=torch.int8, device=ends.device)
    x[::2, 1::2] = 0x7F
    x = x.view(dtype)
    y, starts, _ = kernels.pad_token_groups(x, ends)
    assert x.isnan().any()
    assert_same_bits(kernels.unpad_token_groups(y, ends, starts, 40), x)


@pytest.mark.parametrize(("groups", "alignment"), [(1024, 3), (1000, 1), (33, 128), (2, 1000)])
def test_many_groups_and_any_alignment(device, groups, alignment):
    x = torch.randn(700, 32, device=device)
    ends = torch.randint(0, 700, [groups], dtype=torch.int32, device=device).sort().values
    ends[-1] = 700
    padded = kernels.pad_token_groups(x, ends, alignment)
    oracle.assert_matches(padded, reference.pad_token_groups, x, ends, alignment, tolerance="exact")
    assert_same_bits(kernels.unpad_token_groups(padded[0], ends, padded[1], 700, alignment), x)
    fused = kernels.pad_quantize_e4m3(x, ends, alignment)
    assert_same_bits(fused, (*kernels.quantize_e4m3(padded[0]), *padded[1:]))


def test_pad_and_unpad_are_each_others_backward_pass_to_second_order(x, ends):
    x.requires_grad_()
    y, starts, _ = kernels.pad_token_groups(x, ends)
    dy = torch.randn_like(y).requires_grad_()
    (dx,) = torch.autograd.grad(y, x, dy, create_graph=True)
    assert_same_bits(dx, kernels.unpad_token_groups(dy.detach(), ends, starts, 40))
    (second,) = torch.autograd.grad(dx, dy, x.detach())
    assert_same_bits(second, y)


def test_writing_to_a_tensor_that_autograd_saved_is_noticed(x):
    out = kernels.swiglu_qdq(x, x)
    loss = (out * x.clone().requires_grad_()).sum()
    kernels.swiglu_qdq(x, -x, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("alignment", [32, 6])
def test_unpads_gradient_follows_the_starts_and_rows_that_it_was_given(x, ends, alignment):
    y, starts, padded_ends = kernels.pad_token_groups(x, ends, alignment)
    trimmed = y[: padded_ends[-1]].requires_grad_()
    kernels.unpad_token_groups(trimmed, ends, starts, 40).backward(x)
    assert_same_bits(trimmed.grad, trimmed.detach())


@pytest.mark.parametrize(
    "bad",
    [
        [40, 7, 3, 0],
        [-5, -1, 0, 40],
        [0, 7, 7, 9],
        [1, 500, 10**6, 10**9],
        [2**31 - 1, -(2**31), 2**31 - 1, -(2**31)],
        [-(10**9), 10**9, -(10**9), 1],
    ],
)
def test_bad_offsets_write_nothing_out_of_bounds(x, ends, bad):
    bad = torch.tensor(bad, dtype=torch.int32, device=x.device)
    y, starts, _ = kernels.pad_token_groups(x, ends)
    for function, *arguments in [
        (kernels.pad_token_groups, x, bad),
        (kernels.pad_quantize_e4m3, x, bad, 32, 32, "rceil", True),
        (kernels.pad_quantize_e4m3, x, bad, 32, 32, "float32", False),
        (kernels.unpad_token_groups, y, bad, starts, 40),
        (kernels.unpad_token_groups, y, ends, bad, 40),
    ]:
        shapes = as_tuple(function(*arguments))
        guarded = [bits(part).new_full((201, *part.shape), 77) for part in shapes]
        out = [whole[100].view(part.dtype) for whole, part in zip(guarded, shapes, strict=True)]
        function(*arguments, out=out if len(out) > 1 else out[0])
        assert all((whole[:100] == 77).all() and (whole[101:] == 77).all() for whole in guarded)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x, e: kernels.swiglu_qdq(x.double(), x.double()), TypeError, "gate must be"),
        (lambda x, e: kernels.swiglu_qdq(x, x.half()), TypeError, "up must be torch.bfloat16"),
        (lambda x, e: kernels.swiglu_qdq(x, x[1:]), ValueError, r"up must have shape \[40, 128\]"),
        (lambda x, e: kernels.swiglu_qdq(x[:, :48], x[:, :48]), ValueError, "multiple of 32"),
        (lambda x, e: kernels.swiglu_qdq(x, x, x[:, 0]), TypeError, "weight must be torch.float32"),
        (lambda x, e: kernels.swiglu_qdq(x, x, limit=float("nan")), ValueError, "limit"),
        (lambda x, e: kernels.swiglu_qdq(x, x.to("meta")), ValueError, "up is on meta"),
        (lambda x, e: kernels.swiglu_qdq(x, x, out=x.to("meta")), ValueError, "out is on meta"),
        (lambda x, e: kernels.swiglu_qdq(x, x, out=x), ValueError, "out overlaps gate"),
        (
            lambda x, e: kernels.swiglu_qdq(x[:, :64], x[:, :64], out=x[:, 63:127]),
            ValueError,
            "overlaps gate",
        ),
        (
            lambda x, e: kernels.swiglu_qdq(x, x, out=x[:1].clone().expand(40, -1)),
            ValueError,
            "itself",
        ),
        (lambda x, e: kernels.swiglu_qdq(x, x, out=x.float()), TypeError, "out must be"),
        (lambda x, e: kernels.quantize_e4m3(x.to("meta")), ValueError, "needs a CUDA device"),
        (lambda x, e: kernels.quantize_e4m3(x[None]), ValueError, r"shape \[any, any\]"),
        (lambda x, e: kernels.quantize_e4m3([1.0]), TypeError, "torch.Tensor"),
        (lambda x, e: kernels.quantize_e4m3(x, 64), ValueError, "32 or 128"),
        (lambda x, e: kernels.quantize_e4m3(x, rule="round"), ValueError, "rule must be"),
        (lambda x, e: kernels.quantize_e4m3(x, out=x), ValueError, r"\(codes, scales\)"),
        (
            lambda x, e: kernels.dequantize_e4m3(*kernels.quantize_e4m3(x), 128),
            ValueError,
            "scales",
        ),
        (lambda x, e: kernels.pad_token_groups(x, e.long()), TypeError, "ends must be torch.int32"),
        (lambda x, e: kernels.pad_token_groups(x, e[:0]), ValueError, "1 to 1024 groups"),
        (lambda x, e: kernels.pad_token_groups(x, e.repeat(257)), ValueError, "1 to 1024 groups"),
        (lambda x, e: kernels.pad_token_groups(x, e, 0), ValueError, "alignment"),
        (lambda x, e: kernels.pad_token_groups(x, e, 2**30), ValueError, "int32"),
        (
            lambda x, e: kernels.pad_token_groups(x, e, out=(x.new_empty(192, 128), e + 0, e)),
            ValueError,
            "overlaps ends",
        ),
        (
            lambda x, e: kernels.unpad_token_groups(x.requires_grad_(), e, e, 9, out=x),
            ValueError,
            "gradient",
        ),
        (lambda x, e: kernels.unpad_token_groups(x, e, e[1:], 9), ValueError, "starts"),
        (lambda x, e: kernels.unpad_token_groups(x, e, e, 41), ValueError, "too few"),
    ],
)
def test_wrong_arguments_get_a_clear_error(x, ends, call, error, words):
    with pytest.raises(error, match=words):
        call(x, ends)


def test_cpu_tensors_are_refused_without_the_interpreter_and_jax_is_not_imported(python):
    script = (
        "import sys, torch; from optimized.e4m3 import quantize_e4m3\n"
        "assert 'jax' not in sys.modules; quantize_e4m3(torch.ones(1, 32))"
    )
    assert "x is on cpu, but this kernel needs a CUDA device" in python("-c", script).stderr
