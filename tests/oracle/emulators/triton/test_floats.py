"""Casts, narrow floats, NaN and integers."""

import pytest
import torch
import triton
import triton.language as tl
from torch import inf, nan


def every(dtype):
    half = 2 ** (8 * dtype.itemsize - 1)
    return torch.arange(-half, half).to({1: torch.int8, 2: torch.int16}[dtype.itemsize]).view(dtype)


@triton.jit
def unchanged(x, y):
    return (x,)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_fp8_rounds_to_nearest_even_and_saturates(conforms, dtype):
    x, largest = every(torch.bfloat16).float(), torch.finfo(dtype).max
    conforms(unchanged, x, x, {"narrowed": x.clamp(-largest, largest).to(dtype)}, dtype)
    conforms(unchanged, every(dtype), every(dtype), {"widened": every(dtype)}, torch.float32)


@triton.jit
def to_bfloat16(x, y):
    return x.to(tl.bfloat16), x.to(tl.bfloat16, fp_downcast_rounding="rtz"), y.to(tl.bfloat16)


def test_bfloat16_rounds_to_nearest_even_or_toward_zero(conforms):
    x, y = every(torch.float16).float(), torch.arange(65536, dtype=torch.int32)  # with every tie
    truncated = torch.where(x.isnan(), x, (x.view(torch.int32) & -65536).view(torch.float32))
    answers = {"nearest": x.bfloat16(), "toward zero": truncated, "integers": y.bfloat16()}
    conforms(to_bfloat16, x, y, answers)


@triton.jit
def arithmetic(x, y):
    chosen = tl.where(x < y, x + y, x * y) - tl.full((1,), 2.5, x.dtype)
    return chosen, x * x, x * y, -tl.abs(x), tl.maximum(x, y), (x < y).to(x.dtype), x * 3


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_narrow_arithmetic(conforms, dtype):
    x, y = torch.randn(2, 2048, generator=torch.Generator().manual_seed(0)).to(dtype)
    answers = {
        "where": torch.where(x < y, x + y, x * y) - 2.5,
        "square": x * x,
        "product, which is no replay of the square": x * y,
        "signs": -x.abs(),
        "maximum": x.maximum(y),
        "comparison": x < y,
        "constant": x * 3,
    }
    conforms(arithmetic, x, y, answers)


@triton.jit
def with_nan(x, y):
    kept = tl.maximum(x, y, propagate_nan=tl.PropagateNan.ALL)
    return (
        tl.minimum(x, y),
        kept,
        tl.clamp(x, -1.5, 2.0),
        x != y,
        tl.max(x),
        tl.min(y),
        tl.max(x * y),
    )


def test_minimum_maximum_and_their_reductions_drop_nan(conforms):
    x, y = torch.tensor([[nan, 3.0], [1.0, nan]])
    answers = {"minimum": [1, 3], "kept": nan, "clamp": [-1.5, 2], "!=": 1}
    conforms(with_nan, x, y, answers | {"max": 3, "min": 1, "max of only NaN": nan})


@triton.jit
def fused(x, y):
    wide = x.to(tl.float64) * (1 + 2.0**-20)
    return tl.fma(x, x, y), tl.fma(wide, wide, -(wide * wide)) != 0


def test_fma_rounds_once(conforms):
    x, y = torch.tensor([[1 + 2.0**-12] * 2, [-1.0, 2.0**-80]])
    conforms(fused, x, y, {"float32": [2.0**-11 + 2.0**-24, 1 + 2.0**-11 + 2.0**-23], "float64": 1})


@triton.jit
def fused_as_it_is(x, y):
    return (tl.fma(x, x, y),)


def test_so_it_does_in_bfloat16(conforms):
    x, y = torch.tensor([[1.0625] * 2, [2.0**-30, -(2.0**-30)]]).bfloat16()
    conforms(fused_as_it_is, x, y, {"bfloat16": [1.1328125, 1.125]})


@triton.jit
def power_of_two(x, y):
    return (tl.exp2(x),)


def test_exp2_gives_no_subnormal(conforms):
    x = torch.tensor([3, -126, -126.5, -140, -inf, inf, nan, 0])
    conforms(power_of_two, x, x, {"exp2": [8, 2.0**-126, 0, 0, 0, inf, nan, 1]})


@triton.jit
def to_integers(x, y):
    byte = tl.clamp(x, -128, 127).to(tl.int8)  # past that, the compiler's answer is undefined
    return x.to(tl.int32), x.to(tl.uint32), x.to(tl.int16), byte, x.to(tl.int64)


def test_casts_to_integers_truncate_and_saturate(conforms):
    x, top = torch.tensor([-2.75, 2.75, 300, 2.0**32, -(2.0**32), inf, -inf, nan]), 2**31
    answers = {
        "int32": [-2, 2, 300, top - 1, -top, top - 1, -top, 0],
        "uint32": [0, 2, 300, 2 * top - 1, 0, 2 * top - 1, 0, 0],
        "int16": [-2, 2, 300, 32767, -32768, 32767, -32768, 0],
        "int8": [-2, 2, 127, 127, -128, 127, -128, -128],
        "int64": [-2, 2, 300, 2**32, -(2**32), 2**63 - 1, -(2**63), -(2**63)],
    }
    conforms(to_integers, x, x, answers, torch.int64)


@triton.jit
def integers(x, y):
    bits, wide = x.to(tl.uint32), x.to(tl.int64)
    return (
        x * y,
        x // y,
        x % y,
        x >> 1,
        bits >> 1,
        x << 30,
        tl.umulhi(x, y),
        tl.umulhi(wide, wide),
        (x > 0) + (y > 0),
        tl.sum(tl.abs(x)),
    )


def test_integers_wrap_and_divide_as_in_c(conforms):
    x, y = torch.tensor([[-7, 7, -7, 2**31 - 1], [2, -2, -2, 2]], dtype=torch.int32)
    answers = {
        "*": [-14, -14, 14, -2],
        "//": [-3, -3, 3, 2**30 - 1],
        "%": [-1, 1, -1, 1],
        "signed >>": [-4, 3, -4, 2**30 - 1],
        "unsigned >>": [2**31 - 4, 3, 2**31 - 4, 2**30 - 1],
        "<<": [2**30, -(2**30), 2**30, -(2**30)],
        "umulhi": [1, 6, -9, 0],
        "umulhi of 64 bits": [-14, 0, -14, 0],
        "a sum of booleans": [1, 1, 0, 0],
        "sum": 20 - 2**31,
    }
    conforms(integers, x, y, answers, torch.int64)
