"""Stochastic rounding, to whole numbers, to bfloat16, to FP8 and to packed FP4."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import lax

import oracle
from oracle import Array, Dim

DIMS = {"n": Dim(max=2**14)}
SEED = Array("", ["int32"], range=(0, 2**30))


@oracle.op(inputs={"x": Array("n", range=(-100, 100)), "seed": SEED}, dims=DIMS)
def to_int8(x, seed):
    return jnp.floor(x + jax.random.uniform(jax.random.key(seed), x.shape)).astype(jnp.int8)


def add_int8(name, goes_up):
    @to_int8.subject(framework="numpy", name=name)
    def kernel(x, seed):
        down, uniform = np.floor(x.astype(float)), np.random.default_rng(int(seed)).random(x.shape)
        return (down + goes_up(x - down, uniform)).astype(np.int8)


add_int8("right_int8", lambda part, uniform: uniform < part)
add_int8("wrong_to_nearest", lambda part, uniform: part > 0.5)
add_int8("wrong_even_chances", lambda part, uniform: (uniform < 0.5) & (part > 0))
add_int8("wrong_three_bits", lambda part, uniform: part + np.floor(uniform * 8) / 8 >= 1)


@oracle.op(inputs={"x": Array("n"), "seed": SEED}, dims=DIMS)
def to_bfloat16(x, seed):
    noise = jax.random.bits(jax.random.key(seed), x.shape) & 0xFFFF
    bits = (lax.bitcast_convert_type(x, jnp.uint32) + noise) >> 16
    return lax.bitcast_convert_type(bits.astype(jnp.uint16), jnp.bfloat16)


@oracle.op(inputs={"x": Array("n"), "seed": SEED}, dims=DIMS)
def to_bfloat16_in_torch(x, seed):
    bits = x.view(torch.int32) + torch.randint_like(x, 0, 2**16, dtype=torch.int32)
    return (bits & -(2**16)).view(torch.float32).bfloat16()


def add_bfloat16(op, name, bits):
    @op.subject(framework="numpy", name=name)
    def kernel(x, seed):
        noise = np.random.default_rng(int(seed)).integers(2**bits, size=x.shape)
        whole = np.ascontiguousarray(x).view(np.uint32)
        up = noise >= 2**16 - (whole & 0xFFFF).astype(int)
        return ((whole >> 16) + up).astype(np.uint16).view(jnp.bfloat16)


@to_bfloat16.subject(framework="numpy")
def wrong_small_values_to_nearest(x, seed):
    noise = np.random.default_rng(int(seed)).integers(2**16, size=x.shape)
    noise = np.where(np.abs(x) < 2**-8, 2**15, noise)
    return (
        ((np.ascontiguousarray(x).view(np.uint32) + noise) >> 16)
        .astype(np.uint16)
        .view(jnp.bfloat16)
    )


add_bfloat16(to_bfloat16, "right_bfloat16", 16)
add_bfloat16(to_bfloat16, "wrong_15_bits", 15)
add_bfloat16(to_bfloat16_in_torch, "right_against_torch", 16)
add_bfloat16(to_bfloat16_in_torch, "wrong_against_torch", 15)


FP8 = {"inputs": {"x": Array("n", range=(-448, 448)), "seed": SEED}, "dims": DIMS}


@oracle.op(**FP8)
def to_fp8(x, seed):
    step = jnp.exp2(jnp.floor(jnp.log2(jnp.maximum(jnp.abs(x), 2**-6))) - 3)
    uniform = jax.random.uniform(jax.random.key(seed), x.shape)
    return (jnp.floor(x / step + uniform) * step).astype(jnp.float8_e4m3fn)


@oracle.op(**FP8)
def to_fp8_in_torch(x, seed):
    step = 2.0 ** (x.abs().clamp(2**-6, 448).log2().floor() - 3)
    down = (x.abs() / step).floor()
    up = torch.rand_like(x) < x.abs() / step - down
    return (x.sign() * (down + up) * step).to(torch.float8_e4m3fn)


def add_fp8(op, name, nearest_below):
    @op.subject(framework="numpy", name=name)
    def kernel(x, seed):
        step = 2.0 ** (np.maximum(np.frexp(x)[1] - 1, -6) - 3)
        uniform = np.random.default_rng(int(seed)).random(x.shape)
        uniform = np.where(np.abs(x) < nearest_below, 0.5, uniform)
        return (np.floor(x / step + uniform) * step).astype(jnp.float8_e4m3fn)


for op in to_fp8, to_fp8_in_torch:
    add_fp8(op, f"right_{op.name}", 0)
    add_fp8(op, f"wrong_{op.name}_subnormals", 2**-6)


FP4 = {
    "inputs": {"x": Array("n", range=(-6, 6)), "seed": SEED},
    "dims": {"n": Dim(multiple_of=2, max=2**12)},
}


@oracle.op(**FP4)
def to_fp4(x, seed):
    step = jnp.where(abs(x) < 2, 0.5, jnp.where(abs(x) < 4, 1.0, 2.0))
    steps = jnp.floor(abs(x) / step + jax.random.uniform(jax.random.key(seed), x.shape))
    values = jnp.copysign(steps * step, x).astype(jnp.float4_e2m1fn)
    return lax.bitcast_convert_type(values.reshape(-1, 2), jnp.uint8)


@oracle.op(**FP4)
def to_fp4_in_torch(x, seed):
    size = x.abs()
    place = torch.where(size < 2, 2 * size, torch.where(size < 4, size + 2, size / 2 + 4))
    codes = (place + torch.rand_like(x)).clamp(max=7).to(torch.uint8) | x.signbit().byte() << 3
    return codes[1::2] << 4 | codes[::2]


def add_fp4(op, name, change=lambda uniform: uniform, first=0):
    @op.subject(framework="numpy", name=name)
    def kernel(x, seed):
        place = np.interp(np.abs(x), [0, 0.5, 1, 1.5, 2, 3, 4, 6], range(8))
        uniform = change(np.random.default_rng(int(seed)).random(x.shape))
        codes = (place + uniform).astype(np.uint8) + 8 * np.signbit(x).astype(np.uint8)
        return codes[first::2] + 16 * codes[1 - first :: 2]


for op in to_fp4, to_fp4_in_torch:
    add_fp4(op, f"right_{op.name}")
    add_fp4(op, f"wrong_{op.name}_swapped", first=1)
    add_fp4(op, f"wrong_{op.name}_to_nearest", lambda uniform: 0.5)
    add_fp4(op, f"wrong_{op.name}_one_draw_a_byte", lambda uniform: uniform[::2].repeat(2))
