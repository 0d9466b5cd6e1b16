"""Reductions, scans, rearrangements and matrix products."""

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def sum_and_largest(total, largest, x, y):
    return total + x, tl.maximum(largest, y).to(y.dtype)


@triton.jit
def larger(a, b):
    return a if a > b else b  # which takes the lanes down different paths


@triton.jit
def smaller(a, b):
    is_float: tl.constexpr = (a + tl.zeros([1], a.dtype)).dtype.is_floating()  # as Inductor asks
    return tl.where(a < b if is_float else False, a, b)


@triton.jit
def affine(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift


@triton.jit
def reductions(x, y):
    total, largest = tl.reduce((x, y), 0, sum_and_largest)
    rows = tl.reshape(x, (4, 8))
    return (
        total,
        largest,
        x.reduce(0, larger),
        tl.reduce(x, 0, smaller),
        tl.sum(rows),
        tl.reshape(tl.broadcast_to(tl.sum(rows, -1, keep_dims=True), (4, 8)), (32,)),
        tl.argmax(x, 0),
        tl.argmin(x, 0),
        tl.cumsum(x, 0, reverse=True),
        tl.reshape(tl.cumsum(rows, 0), (32,)),
        tl.associative_scan((tl.where(x < 0, -1, 1).to(y.dtype), y), 0, affine)[1],
        tl.map_elementwise(larger, x, y),
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_reductions_and_scans(conforms, whole_numbers, dtype):
    x, y = whole_numbers(2, 32)
    states = [y[0]]
    for scale, shift in zip(x[1:], y[1:], strict=True):
        states.append((-states[-1] if scale < 0 else states[-1]) + shift)
    answers = {
        "first of a tuple": x.sum(),
        "second of a tuple": y.max(),
        "a branch": x.max(),
        "a block in the function": x.min(),
        "all axes": x.sum(),
        "last axis": x.view(4, 8).sum(1).repeat_interleave(8),
        "argmax takes the first of a tie": x.argmax(),
        "argmin": x.argmin(),
        "reverse": x.flip(0).cumsum(0).flip(0),
        "first axis": x.view(4, 8).cumsum(0),
        "a scan that does not commute": torch.stack(states),
        "map_elementwise": x.maximum(y),
    }
    conforms(reductions, x.to(dtype), y.to(dtype), answers)


@triton.jit
def sums(x, y):
    return tl.sum(x), tl.argmax(y, 0) < 4


def test_a_bfloat16_sum_rounds_at_each_step_and_argmax_of_nan_is_some_index(conforms):
    x = torch.tensor([256, 0.4375, 0.4375, 0.4375], dtype=torch.bfloat16)  # rounded once, 258
    conforms(sums, x, torch.full([4], torch.nan), {"sum": 256, "argmax": 1})


@triton.jit
def rearranged(x, y):
    even, odd = tl.split(tl.reshape(x, (16, 2)))
    return (
        tl.sort(x, descending=True),
        tl.sum(tl.topk(x, 4).to(tl.float32)),
        tl.flip(x, 0),
        tl.gather(x, y, 0),
        tl.histogram(y, 32, mask=y != 3),
        tl.reshape(tl.join(odd, even), (32,)),
        tl.sort(tl.cat(odd, even, can_reorder=True)),
        tl.reshape(tl.reshape(x, (4, 8)).T, (32,)),
    )


def test_rearrangements(conforms):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(32, generator=generator).bfloat16()
    y = torch.randint(8, [32], generator=generator, dtype=torch.int32)
    answers = {
        "sort": x.sort(descending=True).values,
        "topk": x.topk(4).values.float().sum(),
        "flip": x.flip(0),
        "gather": x[y],
        "histogram": y[y != 3].bincount(minlength=32),
        "split and join": x.view(16, 2).flip(1),
        "cat": x.sort().values,
        "transpose": x.view(4, 8).T,
    }
    conforms(rearranged, x, y, answers)


@triton.jit
def products(x, y):
    a, b = tl.reshape(x, (32, 32)), tl.reshape(y, (32, 32))
    wide: tl.constexpr = tl.int32 if x.dtype == tl.int8 else tl.float32
    added = tl.dot(a, b, tl.full((32, 32), 1, wide), out_dtype=wide)
    return tl.ravel(tl.dot(a, b)), tl.ravel(added)


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.int8], ids=str
)
def test_dots_accumulate_in_a_wide_type(conforms, whole_numbers, dtype):
    x, y = whole_numbers(2, 32, 32) * (1 if dtype == torch.float8_e4m3fn else 63)
    answers = {"product": x @ y, "with an accumulator": x @ y + 1}
    conforms(products, x.flatten().to(dtype), y.flatten().to(dtype), answers)


@triton.jit
def precisions(x, y):
    a, b = tl.reshape(x, (2, 16, 16)), tl.reshape(y, (2, 16, 16))
    return (
        tl.ravel(tl.dot(a, b)),
        tl.ravel(tl.dot(a, b, input_precision="ieee")),
        tl.ravel(tl.dot(a, b, input_precision="tf32x3")),
        tl.ravel(tl.dot(a, b, input_precision="bf16x3")),
        tl.ravel(tl.dot(a.to(tl.float16), b.to(tl.float16), out_dtype=tl.float16)),
    )


def test_a_float32_dot_truncates_to_tf32_unless_told_otherwise(conforms, whole_numbers):
    signs, y = whole_numbers(2, 16, 16).sign(), whole_numbers(2, 16, 16).sign().triu().tril(1)
    x = signs * (1 + 3 * 2.0**-12)  # nearer to the next TF32 value than to 1
    answers = {"default": signs @ y, "ieee": x @ y, "tf32x3": x @ y, "bf16x3": x @ y}
    answers["float16"] = x.half().float() @ y
    conforms(precisions, x.flatten(), y.flatten(), answers)


@triton.jit
def scaled_product(a, b, scales, out):
    rows, inner = tl.arange(0, 128)[:, None], tl.arange(0, 64)[:, None]
    left = tl.load(a + rows * 32 + tl.arange(0, 32))
    right = tl.load(b + inner * 128 + tl.arange(0, 128))
    scale = tl.load(scales + rows * 2 + tl.arange(0, 2))
    product = tl.dot_scaled(left, scale, "e2m1", right, None, "bf16")
    tl.store(out + rows * 128 + tl.arange(0, 128), product)


def test_dot_scaled(device, same, whole_numbers):
    a = torch.randint(256, [128, 32], generator=torch.Generator().manual_seed(0))
    b, exponents = whole_numbers(64, 128), whole_numbers(128, 2)
    codes = torch.stack([a % 16, a // 16], -1).flatten(1)
    left = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes % 8] * (1 - 2 * (codes // 8))
    out = torch.zeros(1, 128, 128, device=device)
    inputs = a.byte(), b.bfloat16(), (exponents + 127).byte()
    scaled_product[(1,)](*(x.to(device) for x in inputs), out)
    same(out, {"product": left * 2 ** exponents.repeat_interleave(32, 1) @ b})
