"""libdevice and inline assembly."""

import inspect
import math
import re

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from torch import inf, nan, special
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.language.extra.cuda.libdevice import rsqrt
from triton.language.extra.libdevice import tanh


@triton.jit
def maths(x, y):
    return (
        tanh(x),
        rsqrt(y),
        cuda_libdevice.expm1(x),
        libdevice.log1p(x),
        libdevice.exp10(x),
        libdevice.asinh(x),
        libdevice.acos(x),
        libdevice.atan2(x, y),
        libdevice.sinpi(y),
        libdevice.cospi(y),
        libdevice.erf(x),
        libdevice.erfcx(x),
        libdevice.erfinv(x),
        libdevice.normcdf(x),
        libdevice.lgamma(y),
        libdevice.tgamma(y),
        libdevice.cyl_bessel_i0(x),
        libdevice.pow(y, x),
        libdevice.pow(x, 3),
        libdevice.rhypot(x, y),
        libdevice.fast_expf(x),
        libdevice.fast_dividef(x, y),
        libdevice.fast_powf(x, y),
        libdevice.tanh(x.to(tl.float64)),
        tl.inline_asm_elementwise("ex2.approx.ftz.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1),
        tl.inline_asm_elementwise(
            "div.full.f32 $0, $1, $2;", "=r,r,r", [x, y], tl.float32, True, 1
        ),
    )


def test_maths(conforms):
    x, y = torch.linspace(-0.9, 0.9, 16).double(), torch.linspace(0.3, 4.1, 16).double()
    answers = {
        "tanh": x.tanh(),
        "rsqrt": y.rsqrt(),
        "expm1": x.expm1(),
        "log1p": x.log1p(),
        "exp10": 10**x,
        "asinh": x.asinh(),
        "acos": x.acos(),
        "atan2": x.atan2(y),
        "sinpi": (math.pi * y).sin(),
        "cospi": (math.pi * y).cos(),
        "erf": x.erf(),
        "erfcx": special.erfcx(x),
        "erfinv": x.erfinv(),
        "normcdf": special.ndtr(x),
        "lgamma": y.lgamma(),
        "tgamma": y.lgamma().exp(),
        "cyl_bessel_i0": x.i0(),
        "pow": y**x,
        "pow of an integer": x**3,
        "rhypot": 1 / x.hypot(y),
        "fast_expf": x.exp(),
        "fast_dividef": x / y,
        "fast_powf": x**y,
        "tanh of float64": x.tanh(),
        "ex2.approx": 2**x,
        "div.full": x / y,
    }
    conforms(maths, x.float(), y.float(), answers, rtol=1e-5, atol=1e-6)


@triton.jit
def exact(x, y):
    return (
        libdevice.rint(x),
        libdevice.round(x),
        libdevice.llrint(x),
        libdevice.float2int_rd(x),
        libdevice.fmod(x, 2.0),
        libdevice.remainder(x, 2.0),
        libdevice.ilogb(x),
        libdevice.ldexp(x, 3),
        libdevice.copysign(2.0, x),
        libdevice.signbit(x) != 0,
        libdevice.isnan(y),
        libdevice.isinf(y),
        libdevice.finitef(y),
        libdevice.saturatef(y),
    )


def test_exact_functions(conforms):
    x, y = torch.tensor([[2.5, -0.5, 3.5, -2.75], [nan, inf, -inf, 0.25]])
    answers = {
        "rint": [2, 0, 4, -3],
        "round": [3, -1, 4, -3],
        "llrint": [2, 0, 4, -3],
        "float2int_rd": [2, -1, 3, -3],
        "fmod": [0.5, -0.5, 1.5, -0.75],
        "remainder": [0.5, -0.5, -0.5, -0.75],
        "ilogb": [1, -1, 1, 1],
        "ldexp": 8 * x,
        "copysign": [2, -2, 2, -2],
        "signbit": x < 0,
        "isnan": y.isnan(),
        "isinf": y.isinf(),
        "finitef": y.isfinite(),
        "saturatef": [0, 1, 0, 0.25],
    }
    conforms(exact, x, y, answers)


@triton.jit
def rounded(x, y):
    return (
        libdevice.add_rd(x, y),
        libdevice.add_ru(x, y),
        libdevice.fma_rz(x, x, y),
        libdevice.div_rz(x, 3.0),
        libdevice.div_rn(x, 3.0),
        libdevice.sqrt_ru(x * x * 2),
        libdevice.sqrt_ru(x * x * 4),
        libdevice.int2float_rd(x.to(tl.int32) * 16777217),
    )


def test_directed_rounding(conforms):
    x, y = torch.tensor([[1.0, -1.0], [-(2.0**-80), -(2.0**-80)]])
    answers = {
        "add_rd": [1 - 2.0**-24, -1 - 2.0**-23],
        "add_ru": x,
        "fma_rz": 1 - 2.0**-24,
        "div_rz": x.double() * (2**25 // 3) / 2**25,
        "div_rn": x / 3,
        "sqrt_ru": (math.isqrt(2**47) + 1) / 2**23,
        "sqrt_ru of a square": 2,
        "int2float_rd": [16777216, -16777218],
    }
    conforms(rounded, x, y, answers)


@triton.jit
def bits(x, y):
    return (
        libdevice.popc(x),
        libdevice.clz(x),
        libdevice.clz(x.to(tl.int64)),
        libdevice.ffs(x),
        libdevice.brev(x),
        libdevice.mulhi(x, y),
        libdevice.mulhi(x.to(tl.uint32), y.to(tl.uint32)),
        libdevice.hadd(x, y),
        libdevice.byte_perm(x, y, 0x1174),
        libdevice.float_as_int(x.to(tl.float32)),
    )


def test_bits(conforms):
    x, y = torch.tensor([[0, 12, -1, -8], [1, 2**30, 5, 1]], dtype=torch.int32)
    answers = {
        "popc": [0, 2, 32, 29],
        "clz": [32, 28, 0, 0],
        "clz of 64 bits": [64, 60, 0, 0],
        "ffs": [0, 3, 1, 4],
        "brev": [0, 3 * 2**28, -1, 2**29 - 1],
        "mulhi": [0, 3, -1, -1],
        "unsigned mulhi": [0, 3, 4, 0],
        "hadd": [0, 2**29 + 6, 2, -4],
        "byte_perm": [1, 0x4000, 5 - 2**16, 1 - 2**16],
        "float_as_int": x.float().view(torch.int32),
    }
    conforms(bits, x, y, answers, torch.int64)


@triton.jit
def narrow(x, y):
    return (tanh(x),)


def test_an_operand_type_that_libdevice_lacks_is_an_error(conforms):
    x = torch.zeros(2, dtype=torch.bfloat16)
    with pytest.raises((KeyError, ValueError, triton.CompilationError)):
        conforms(narrow, x, x, {"tanh": 0})


def test_every_symbol_has_a_model_that_takes_its_types():
    from oracle.emulators.triton.ops.libdevice import model

    source = re.sub(r'\s|core\.dtype|[()"]', "", inspect.getsource(cuda_libdevice))
    entries = re.findall(
        r"((?:(?:u?int|fp)\d+,?)+):(__nv_\w+),(\w+)", source.replace("int1,", "bool,")
    )
    assert len(entries) > 250
    for operands, symbol, result in entries:
        if symbol != "__nv_rcp64h":  # a rough guess, which only the hardware defines
            *types, wanted = f"{operands.strip(',')},{result}".replace("fp", "float").split(",")
            with np.errstate(all="ignore"):
                found = model(symbol)(np.dtype(wanted), *(np.arange(4, dtype=t) for t in types))
            assert (found.dtype, found.shape) == (wanted, (4,)), symbol
