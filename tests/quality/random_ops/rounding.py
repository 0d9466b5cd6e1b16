"""Stochastic rounding, to whole numbers and to bfloat16."""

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
