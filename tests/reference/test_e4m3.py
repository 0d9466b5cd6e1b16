"""The references against things that we did not write, and against themselves under jit."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch
from torchao.prototype.moe_training.kernels.mxfp8.quant import (
    torch_pad_token_groups,
    torch_unpad_token_groups,
)
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_dtype, to_mx
from torchao.prototype.mx_formats.utils import to_blocked

from reference import e4m3
from reference.e4m3.floats import round_to_e4m3

BF16, E4M3 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
RULES = ["floor", "ceil", "even", "rceil"]
EVERY_BF16 = np.arange(2**16, dtype=np.uint16).view(BF16)
EVERY_CODE = np.arange(256, dtype=np.uint8).view(E4M3)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_same_bits(found, wanted):
    found, wanted = np.asarray(found), np.asarray(wanted)
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    nan = np.isnan(wanted)
    np.testing.assert_array_equal(np.isnan(found), nan)
    bits = f"u{found.itemsize}"
    np.testing.assert_array_equal(found.view(bits)[~nan], wanted.view(bits)[~nan])


def group_of(*values):
    return np.array([[*values, *[0] * (32 - len(values))]], np.float32)


def spread(rows, cols, seed=0, reach=30):
    rng = np.random.default_rng(seed)
    scales = 2.0 ** rng.integers(-reach, reach, (rows, 1))
    return (rng.standard_normal((rows, cols)) * scales).astype(np.float32)


def torchao_quantize(x, rule):
    mode = ScaleCalculationMode[rule.upper()]
    scales, codes = to_mx(torch.from_numpy(x), torch.float8_e4m3fn, 32, mode)
    return codes.view(torch.uint8).numpy().view(E4M3), scales.view(torch.uint8).numpy()


def test_rounding_of_every_bf16_is_ml_dtypes_saturated():
    values = EVERY_BF16.astype(np.float32)
    wanted = np.where(np.abs(values) > 464, np.copysign(448, values), values).astype(E4M3)
    assert_same_bits(round_to_e4m3(jnp.asarray(values)), wanted)


def test_every_bf16_finds_the_nearest_code_with_ties_to_even():
    """A search of ml_dtypes' table of codes, with no cast to E4M3 in it."""
    values = EVERY_BF16[:0x7F80].astype(np.float64)
    table = EVERY_CODE[:127].astype(np.float64)
    distance = np.abs(np.minimum(values, 448)[:, None] - table)
    nearest = distance == distance.min(axis=1, keepdims=True)
    wanted = np.argmax(nearest * (2 - np.arange(127) % 2), axis=1)
    found = round_to_e4m3(jnp.asarray(values, jnp.float32))
    np.testing.assert_array_equal(np.asarray(found).view(np.uint8), wanted)


@pytest.mark.parametrize("rule", RULES)
def test_every_finite_bf16_is_quantised_as_float64_and_ml_dtypes_say(rule):
    values = EVERY_BF16[np.isfinite(EVERY_BF16)]
    shuffled = np.random.default_rng(0).permutation(values)
    x = np.concatenate([values, shuffled, np.repeat(values, 32)]).reshape(-1, 32)
    exact = x.astype(np.float64)
    half, k = np.frexp(np.abs(exact).max(axis=1, keepdims=True))
    m = 2 * half
    up = {"floor": m > 2, "ceil": m > 1, "even": m >= 1.9375, "rceil": m > 1.75}[rule]
    exponent = np.where(m == 0, -127, np.maximum(k - 1 - 8 + up, -127))
    codes, scales = e4m3.quantize_e4m3(jnp.asarray(x), 32, rule)
    assert_same_bits(scales, (exponent + 127).astype(np.uint8))
    assert_same_bits(codes, np.clip(np.ldexp(exact, -exponent), -448, 448).astype(E4M3))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BF16])
def test_every_code_under_every_scale_byte_is_ml_dtypes(dtype):
    codes = np.tile(EVERY_CODE, (256, 1))
    scales = np.repeat(np.arange(256, dtype=np.uint8), 8).reshape(256, 8)
    factors = scales[:, :1].view(ml_dtypes.float8_e8m0fnu).astype(np.float64)
    wanted = (codes.astype(np.float64) * factors).astype(np.float32).astype(dtype)
    assert_same_bits(
        e4m3.dequantize_e4m3(jnp.asarray(codes), jnp.asarray(scales), dtype=dtype), wanted
    )


@pytest.mark.parametrize("group", [32, 128])
def test_float32_scales_use_ieee_division(group):
    x = spread(300, 256, reach=50)
    groups = x.reshape(300, -1, group)
    scales = np.maximum(np.abs(groups).max(axis=2), np.float32(1e-10)) / np.float32(448)
    codes = np.clip(groups / scales[..., None], -448, 448).astype(E4M3).reshape(x.shape)
    found = e4m3.quantize_e4m3(jnp.asarray(x), group, "float32")
    assert_same_bits(found.scales, scales)
    assert_same_bits(found.codes, codes)
    restored = codes.astype(np.float32) * np.repeat(scales, group, axis=1)
    assert_same_bits(e4m3.dequantize_e4m3(*found, group, dtype="float32"), restored)


@pytest.mark.parametrize("rule", RULES)
def test_agrees_with_torchao(rule):
    telling = [group_of(a, 1, -3) for a in (256, 257, 448, 449, 495, 496)]
    x = np.concatenate([spread(2000, 32).astype(BF16).astype(np.float32), group_of(), *telling])
    codes, scales = e4m3.quantize_e4m3(jnp.asarray(x), 32, rule)
    their_codes, their_scales = torchao_quantize(x, rule)
    assert_same_bits(scales, their_scales)
    assert_same_bits(codes, their_codes)
    stored = torch.from_numpy(their_codes.view(np.uint8)).view(torch.float8_e4m3fn)
    theirs = to_dtype(
        stored, torch.from_numpy(their_scales), torch.float8_e4m3fn, 32, torch.float32
    )
    assert_same_bits(e4m3.dequantize_e4m3(codes, scales, dtype="float32"), theirs.numpy())


@pytest.mark.parametrize("rule", RULES)
def test_differs_from_torchao_as_documented(rule):
    def both(*values):
        x = group_of(*values)
        results = e4m3.quantize_e4m3(jnp.asarray(x), 32, rule), torchao_quantize(x, rule)
        return [(np.asarray(c, np.float32)[0, :2].tolist(), int(s[0, 0])) for c, s in results]

    (ours, our_byte), (theirs, their_byte) = both(np.nan, 1)
    assert our_byte == their_byte == 255 and np.isnan(ours).all()
    assert np.isnan(theirs[1]) == (rule == "rceil")

    (ours, our_byte), theirs = both(np.inf, 1)
    assert our_byte == 255 and np.isnan(ours).all()
    assert theirs == ([448, 0], 254 if rule == "rceil" else 247)

    assert both(2.0**-120) == [([128, 0], 0), ([0 if rule == "rceil" else 64, 0], 0)]

    if rule == "rceil":
        (_, our_byte), (_, their_byte) = both(
            np.nextafter(np.float32(448 * 2**20), np.float32("inf"))
        )
        assert (our_byte, their_byte) == (148, 147)


@pytest.mark.parametrize(("rows", "cols"), [(1, 32), (128, 128), (129, 160), (300, 1056)])
def test_blocked_scales_are_torchaos(rows, cols):
    x = jnp.asarray(spread(rows, cols))
    plain, blocked = e4m3.quantize_e4m3(x), e4m3.quantize_e4m3(x, blocked=True)
    wanted = to_blocked(torch.from_numpy(np.array(plain.scales))).numpy()
    assert_same_bits(blocked.scales.ravel(), wanted.ravel())
    assert_same_bits(e4m3.dequantize_e4m3(*blocked, blocked=True), e4m3.dequantize_e4m3(*plain))


@pytest.mark.parametrize("alignment", [1, 6, 32, 128])
@pytest.mark.parametrize("ends", [[0, 2, 2, 5], [0, 0], [64], [32, 33, 100, 100], [0, 0, 7]])
def test_padding_is_torchaos(ends, alignment):
    ends = np.array(ends, np.int32)
    x, tokens = spread(ends[-1], 12), int(ends[-1])
    theirs = torch_pad_token_groups(torch.from_numpy(x), torch.from_numpy(ends), alignment)
    ours = e4m3.pad_token_groups(jnp.asarray(x), jnp.asarray(ends), alignment)
    for found, wanted in zip(ours, theirs, strict=True):
        assert_same_bits(found, wanted.numpy())

    y = spread(*ours.y.shape, seed=1)  # the padding holds anything
    wanted = torch_unpad_token_groups(
        torch.from_numpy(y), torch.from_numpy(ends), theirs[1], tokens, alignment
    )
    found = e4m3.unpad_token_groups(jnp.asarray(y), jnp.asarray(ends), ours.starts, tokens)
    assert_same_bits(found, wanted.numpy())


def test_pad_quantize_is_torchaos_two_steps():
    x, ends = spread(70, 64).astype(BF16).astype(np.float32), np.array([0, 33, 70], np.int32)
    padded = torch_pad_token_groups(torch.from_numpy(x), torch.from_numpy(ends), 32)
    wanted = *torchao_quantize(padded[0].numpy(), "rceil"), padded[1].numpy(), padded[2].numpy()
    for pair in zip(e4m3.pad_quantize_e4m3(jnp.asarray(x), jnp.asarray(ends)), wanted, strict=True):
        assert_same_bits(*pair)


def test_swiglu_is_torchs_silu_then_torchaos_round_trip():
    gate, up = (torch.from_numpy(8 * spread(512, 64, seed, reach=1)).bfloat16() for seed in (0, 1))
    weight = torch.linspace(0.1, 2, 512)
    silu = torch.nn.functional.silu(gate.double().clamp(max=10))
    hidden = (weight[:, None] * (silu * up.double().clamp(-10, 10))).bfloat16()
    scales, codes = to_mx(hidden, torch.float8_e4m3fn, 32, ScaleCalculationMode.RCEIL)
    wanted = to_dtype(codes, scales, torch.float8_e4m3fn, 32, torch.float32).numpy()
    inputs = (jnp.asarray(x.float().numpy()) for x in (gate, up, weight))
    np.testing.assert_array_equal(np.asarray(e4m3.swiglu_qdq(*inputs), np.float32), wanted)


def test_swiglu_floors_the_largest_magnitude_not_the_scale():
    # Under the floor the scale is 2^-22, so the least step is 2^-31.
    up = jnp.asarray(group_of(1, 2.0**-6))
    y = e4m3.swiglu_qdq(jnp.full((1, 32), 10.0), up, jnp.full(1, 2.0**-30 / 10))
    assert np.asarray(y, np.float64)[0, :2].tolist() == [2.0**-30, 0]


@pytest.mark.parametrize(("which", "value"), [(0, np.nan), (1, np.nan), (0, -np.inf)])
def test_swiglu_nan_stays_in_its_own_group(which, value):
    inputs = [spread(2, 96, seed, reach=1) for seed in (0, 1)]
    wanted = np.array(e4m3.swiglu_qdq(*map(jnp.asarray, inputs)))
    inputs[which][1, 40], wanted[1, 32:64] = value, np.nan
    assert_same_bits(e4m3.swiglu_qdq(*map(jnp.asarray, inputs)), wanted)


def hard_values(dtype, seed):
    x = np.concatenate([spread(200, 256, seed, reach=140), 4 * spread(1848, 256, seed, reach=2)])
    x[::50, 5], x[1::50, 9], x[2::50] = np.nan, -np.inf, 0
    return jnp.asarray(x.astype(dtype))


def assert_jit_changes_nothing(function, *arrays, **scalars):
    def call(*arrays):
        return function(*arrays, **scalars)

    for pair in zip(*map(jax.tree.leaves, (jax.jit(call)(*arrays), call(*arrays))), strict=True):
        assert_same_bits(*pair)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BF16])
@pytest.mark.slow
def test_jit_changes_nothing(dtype):
    x, ends = hard_values(dtype, 0), jnp.array([0, 77, 2048])
    assert_jit_changes_nothing(e4m3.swiglu_qdq, x, hard_values(dtype, 1), jnp.linspace(-1, 2, 2048))
    for rule, group in zip([*RULES, "float32", "float32"], [32, 128] * 3, strict=True):
        format = {"group": group, "blocked": group == 32}
        assert_jit_changes_nothing(e4m3.pad_quantize_e4m3, x, ends, rule=rule, **format)
        stored = e4m3.quantize_e4m3(x, rule=rule, **format)
        assert_jit_changes_nothing(e4m3.dequantize_e4m3, *stored, dtype=dtype, **format)
    y, starts, _ = e4m3.pad_token_groups(x, ends)
    assert_jit_changes_nothing(e4m3.unpad_token_groups, y, ends, starts, tokens=2048)
