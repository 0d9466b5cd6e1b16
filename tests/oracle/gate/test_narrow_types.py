"""FP4, FP6, E8M0 and 4-bit integers, from a declaration to a verdict."""

import numpy as np
import pytest
import safetensors.torch
import torch
from torchao.prototype.mx_formats import kernels
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx

import oracle
from oracle.envelope.admission import admits
from oracle.errors import Mismatch, OracleError
from oracle.graph.arrays import as_numpy, as_tensor
from oracle.matches import expected_of
from oracle.model.dtypes import DTYPES, FP4, every_value
from oracle.storage.tensor_files import read_tensors

PAIRS = torch.float4_e2m1fn_x2
EVERY_PAIR = torch.arange(256, dtype=torch.uint8).view(8, 32)


def test_pairs_are_read_as_torchao_reads_them():
    wanted = kernels.f4_unpacked_to_f32(kernels.unpack_uint4(EVERY_PAIR)).numpy()
    values = as_numpy(EVERY_PAIR.view(PAIRS))
    assert values.astype(np.float32).tobytes() == wanted.tobytes()
    assert torch.equal(as_tensor(values).view(torch.uint8), EVERY_PAIR)


@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
def test_captured_pairs_are_unpacked(save, tmp_path):
    save({"w": EVERY_PAIR.view(PAIRS)}, tmp_path / "captured")
    read = read_tensors(tmp_path / "captured")[0]["w"]
    assert (read.dtype, read.shape) == (FP4, (8, 64))
    assert read.tobytes() == as_numpy(EVERY_PAIR.view(PAIRS)).tobytes()


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("float4_e2m1fn", kernels.f32_to_f4_unpacked),
        ("float6_e2m3fn", kernels.f32_to_f6_e2m3_unpacked),
        ("float6_e3m2fn", kernels.f32_to_f6_e3m2_unpacked),
    ],
)
def test_torchaos_encoders_may_give_two_codes_at_a_tie_and_one_elsewhere(name, encode):
    values = every_value(DTYPES[name]).astype(np.float32)
    half = len(values) // 2
    x = torch.tensor([*values[:half], *(values[1:half] + values[: half - 1]) / 2])
    bounds = expected_of(lambda x: encode(x * 1.1 / 1.1), [x], None, {}).allowed["out"]
    passes = np.stack([admits(bounds, np.full(len(x), n, np.uint8)) for n in range(256)], 1)
    wanted = [[0, half], *([n] for n in range(1, half)), *([n, n + 1] for n in range(half - 1))]
    assert [np.flatnonzero(row).tolist() for row in passes] == wanted


@pytest.mark.parametrize("mode", ScaleCalculationMode)
def test_torchaos_quantiser_matches_itself_and_no_other_scale_rule(mode):
    x = torch.randn(8, 128, generator=torch.Generator().manual_seed(0)).bfloat16()
    x[0] = 0

    def quantize(x, mode=mode):
        return to_mx(x, PAIRS, 32, mode, is_swizzled_scales=True)

    oracle.assert_matches(quantize(x), quantize, x)
    for other in set(ScaleCalculationMode) - {mode}:
        with pytest.raises(Mismatch, match="out0"):
            oracle.assert_matches(quantize(x, other), quantize, x)


def test_a_miss_lists_the_bytes_that_would_pass():
    def pack(x):
        return kernels.pack_uint4(kernels.f32_to_f4_unpacked(x / 3))

    with pytest.raises(Mismatch, match="got 70   allowed 66 or 82 "):
        oracle.assert_matches(torch.tensor([70], dtype=torch.uint8), pack, torch.tensor([3, 7.5]))


def test_the_noise_model_keeps_a_bytes_choices():
    def pack(x, w):
        return kernels.pack_uint4(kernels.f32_to_f4_unpacked(torch.tanh(x @ w) @ w / 4))

    x, w = torch.randn(2, 64, 64, generator=torch.Generator().manual_seed(0)).half()
    expected = expected_of(lambda x, w: pack(x.float(), w.float()), [x, w], None, {})
    bounds = expected.allowed["out"]
    counts = sum(admits(bounds, np.full((64, 32), n, np.uint8)).astype(int) for n in range(256))
    assert "noise" in expected.judges("out") and 1 < counts.max() <= 4
    assert admits(bounds, pack(x.float(), w.float()).numpy()).all()


def test_torch_casts_to_e8m0_in_its_own_way():
    x = torch.tensor([0, -3, 0.75, 1e-40, 5])
    exact = expected_of(lambda x: x.to(torch.float8_e8m0fnu), [x], None, {}).allowed["out"]
    assert exact.tobytes() == as_numpy(x.to(torch.float8_e8m0fnu)).tobytes()


def test_the_ties_of_a_cast_to_fp4_are_tried(gate, unshrunk):
    source = """
        VALUES = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6])
        TIES = (VALUES[1:] + VALUES[:-1]) / 2

        @op(inputs={"x": Array("n")}, dims={"n": Dim(max=64)})
        def rounded(x):
            return x.astype(jnp.float4_e2m1fn)

        @rounded.subject(framework="numpy")
        def right(x):
            return x.astype(jnp.float4_e2m1fn)

        @rounded.subject(framework="numpy")
        def away(x):
            return right(np.copysign(VALUES[np.searchsorted(TIES, abs(x), "right")], x))
    """
    assert gate(source).wrong == {"away": "value"}


def test_the_guards_need_no_nan(gate, unshrunk):
    source = """
        import torch
        DIMS = {"rows": Dim(max=8), "cols": Dim(max=16, multiple_of=2)}
        in_torch = dict(framework="torch", layouts=["contiguous"])

        @op(inputs={"w": Array("rows cols", ["float4_e2m1fn"])}, dims=DIMS)
        def negate(w):
            return -w

        @negate.subject(framework="torch", out=["y"])
        def right(w, y):
            assert w.dtype == y.dtype == torch.float4_e2m1fn_x2
            y.view(torch.uint8)[:] = w.view(torch.uint8) ^ 0x88

        @negate.subject(**in_torch)
        def swapped(w):
            pairs = w.view(torch.uint8) ^ 0x88
            return pairs << 4 | pairs >> 4

        @negate.subject(**in_torch)
        def leaves_a_half(w):
            y, pairs = torch.empty_like(w).view(torch.uint8), w.view(torch.uint8) ^ 0x88
            return y & 0xF0 | pairs & 15

        @negate.subject(**in_torch)
        def not_packed(w):
            return w.view(torch.uint8).repeat_interleave(2, 1)

        @op(inputs={"w": Array("rows cols", ["int4"])}, dims=DIMS)
        def largest(w):
            return w.astype(jnp.int32).max(1)

        @largest.subject(framework="numpy", layouts=["contiguous"])
        def reads_on(w):
            more = np.lib.stride_tricks.as_strided(w.view("u1"), (w.size + 1,)).view(w.dtype)
            result = w.astype(np.int32).max(1)
            result[-1] = max(result[-1], int(more[-1]))
            return result

        @op(inputs={"x": Array("rows cols")}, dims=DIMS)
        def to_fp6(x):
            return x.astype(jnp.float6_e2m3fn)

        @to_fp6.subject(**in_torch)
        def in_bytes(x):
            codes = x.cpu().numpy().astype(jnp.float6_e2m3fn).view(np.uint8)
            return torch.from_numpy(codes).to(x.device)

        @to_fp6.subject(**in_torch)
        def sign_on_top(x):
            return in_bytes(x) & 31 | in_bytes(x) >> 5 << 7

        @to_fp6.subject(framework="jax")
        def in_jax(x):
            return x.clip(-7.5, 7.5).astype(jnp.float6_e2m3fn)
    """
    wrong = gate(source, cases=12).wrong
    assert wrong.pop("in_jax", "pass") in ("pass", "not_run")  # JAX 0.10 cannot run it
    assert wrong == {
        "swapped": "value",
        "leaves_a_half": "unwritten",
        "not_packed": "shape",
        "reads_on": "stray_read",
        "sign_on_top": "dtype",
    }


def traced_on(reference, array):
    return expected_of(reference, [torch.zeros(1), array], None, {})


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: oracle.Array("n", [PAIRS]), "whose shape counts the values"),
        (lambda: oracle.Array("n", ["fp4"], specials=["nan"]), "has no NaN"),
        (lambda: oracle.Array("n", ["uint4"], index_of=4), "8 bits or more"),
        (lambda: oracle.verify(torch.clone, torch.clone, EVERY_PAIR.view(PAIRS)), "FP4 in pairs"),
        (lambda: traced_on(lambda _, w: torch.clone(w), np.zeros(3, FP4)), "multiple_of=2"),
        (lambda: traced_on(lambda _, w: w.to(torch.float32), np.zeros(4, FP4)), "view.torch.uint8"),
        (lambda: traced_on(lambda x, _: x.to(torch.int4), np.zeros(4, FP4)), "pack it"),
        (lambda: traced_on(lambda _, w: torch.clone(w), np.zeros(4, "float6_e2m3fn")), "range="),
    ],
)
def test_what_is_not_supported_says_what_to_do(call, words):
    with pytest.raises(OracleError, match=words):
        call()
