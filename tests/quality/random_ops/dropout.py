"""Dropout in several forms, with right kernels and wrong ones."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import oracle
from oracle import Array, Dim, OneOf

BLOCK = 1024


@oracle.op(
    inputs={"x": Array("n", ["float32", "bfloat16"]), "p": OneOf(0.1, 0.5), "seed": OneOf(7)},
    dims={"n": Dim(max=2**15)},
    grad=["x"],
)
def dropout(x, p, seed):
    return F.dropout(x, p)


@triton.jit(do_not_specialize=["seed"])
def dropout_kernel(x_ptr, y_ptr, n, p, seed, FAULT: tl.constexpr, BLOCK: tl.constexpr):
    program, lane = tl.program_id(0), tl.arange(0, BLOCK)
    at = program * BLOCK + lane
    if FAULT == "repeats":
        uniform = tl.rand(seed, lane)
    elif FAULT == "shifts":
        uniform = tl.rand(seed + program, lane)
    else:
        uniform = tl.rand(seed, at)
    keep = (1 - p) * 0.99 if FAULT == "rate" else 1 - p
    x = tl.load(x_ptr + at, at < n).to(tl.float32)
    y = x if FAULT == "unscaled" else x / (1 - p)
    tl.store(y_ptr + at, tl.where(uniform < keep, y, 0), at < n)


def drop(x, p, seed, fault):
    x, y = x.contiguous(), torch.empty(len(x), dtype=x.dtype, device=x.device)
    dropout_kernel[(triton.cdiv(len(x), BLOCK),)](x, y, len(x), p, seed, fault, BLOCK)
    return y


class Dropout(torch.autograd.Function):
    @staticmethod
    def forward(context, x, p, seed, fault):
        context.again = p, seed + (fault == "backward"), fault
        return drop(x, p, seed, fault)

    @staticmethod
    def backward(context, gradient):
        return drop(gradient, *context.again), None, None, None


def add(name, fault):
    dropout.subject(framework="torch", name=name)(
        lambda x, p, seed: Dropout.apply(x, p, seed, fault)
    )


add("right_triton", "")
add("wrong_mask_repeats_in_each_program", "repeats")
add("wrong_next_seed_shifts_the_mask", "shifts")
add("wrong_keep_rate", "rate")
add("wrong_mask_in_backward", "backward")
add("wrong_unscaled", "unscaled")


@dropout.subject(framework="torch")
def right_global_generator(x, p, seed):
    return F.dropout(x, p)


@dropout.subject(framework="torch")
def wrong_fixed_seed(x, p, seed):
    return Dropout.apply(x, p, 0, "")


@dropout.subject(framework="torch")
def wrong_unseeded(x, p, seed):
    return Dropout.apply(x, p, int(np.random.default_rng().integers(2**31)), "")


@dropout.subject(framework="torch")
def wrong_drops_all_at_some_sizes(x, p, seed):
    return F.dropout(x, p) * (len(x) <= 128 or len(x) % 128 != 1)


@dropout.subject(framework="torch")
def wrong_drops_the_last_at_some_sizes(x, p, seed):
    end = len(x) - (len(x) > 128 and len(x) % 128 == 1)
    return F.dropout(x, p) * (torch.arange(len(x), device=x.device) < end)


@oracle.op(
    inputs={"x": Array("n", range=(1, 2)), "p": OneOf(0.1, 0.5)},
    dims={"n": Dim(min=4000, max=4200)},
)
def long_dropout(x, p):
    return F.dropout(x, p)


def add_long(name, p_at_fault, place, value):
    @long_dropout.subject(framework="torch", name=name)
    def kernel(x, p):
        y = F.dropout(x, p)
        if p == p_at_fault and len(x) % 128 == 1 and len(x) > 4096:
            y[place] = value * x[place] / (1 - p)
        return y


add_long("right_long", None, 0, 0)
add_long("wrong_always_drops_one_of_many", 0.5, 1500, 0)
add_long("wrong_never_drops_the_last_of_many", 0.1, -1, 1)


@oracle.op(
    inputs={"x": Array("n"), "philox_seed": OneOf(7), "philox_offset": OneOf(0)},
    dims={"n": Dim(max=1024)},
)
def with_an_offset(x, philox_seed, philox_offset):
    return F.dropout(x, 0.5)


@oracle.op(
    inputs={"x": Array("n"), "rng_state": Array("2", ["int64"], range=(0, 2**30))},
    dims={"n": Dim(max=1024)},
)
def with_a_state(x, rng_state):
    return F.dropout(x, 0.5)


def from_a_stream(x, seed, offset):
    stream = np.random.PCG64(int(seed)).advance(int(offset))
    return np.where(np.random.Generator(stream).random(len(x)) < 0.5, 2 * x, 0)


def add_offset(name, weight):
    with_an_offset.subject(framework="numpy", name=f"{name}_offset")(
        lambda x, philox_seed, philox_offset: from_a_stream(x, philox_seed, weight * philox_offset)
    )
    with_a_state.subject(framework="numpy", name=f"{name}_state")(
        lambda x, rng_state: from_a_stream(x, rng_state[0], weight * rng_state[1])
    )


add_offset("right_with_its", 1)
add_offset("wrong_without_its", 0)


@oracle.op(inputs={"x": Array("n"), "step": OneOf(2**31 - 1), "seed_scale": OneOf(2)})
def by_step(x, step, seed_scale):
    return jnp.where(jax.random.bernoulli(jax.random.key(step), 0.5, x.shape), seed_scale * x, 0)


@by_step.subject(framework="numpy")
def right_seeded_by_a_step(x, step, seed_scale):
    kept = np.random.default_rng(np.int32(step)).random(x.shape) < 0.5
    return np.where(kept, seed_scale * x, 0)


SEED = Array("", ["int32"], range=(0, 2**30))


@oracle.op(
    inputs={"x": Array("rows cols"), "residual": Array("rows cols"), "key": SEED},
    dims={"rows": Dim(max=64), "cols": Dim(max=512)},
)
def fused(x, residual, key):
    first, second = jax.random.split(jax.random.PRNGKey(key))
    kept = jax.random.bernoulli(first, 0.9, x.shape)
    rows = jax.random.uniform(second, (len(x), 1)) > 0.25
    total = jnp.where(kept, x / 0.9, 0) + residual
    scale = jax.lax.rsqrt(jnp.mean(total**2, -1, keepdims=True) + 1e-6)
    return {"normed": total * scale * rows, "kept": kept, "rows": rows}


def add_fused(name, fault):
    @fused.subject(framework="numpy", name=name)
    def kernel(x, residual, key):
        rng = np.random.default_rng(int(key))
        kept = rng.random(x.shape[1:] if fault == "rows" else x.shape) < 0.9
        kept, rows = np.broadcast_to(kept, x.shape).copy(), rng.random((len(x), 1)) < 0.75
        used = np.roll(kept, 1, 1) if fault == "used" else kept
        total = np.where(used, x / 0.9, 0).astype(float) + residual
        normed = total / np.sqrt(np.mean(total**2, -1, keepdims=True) + 1e-6) * rows
        return {"normed": normed.astype(x.dtype), "kept": kept, "rows": rows}


add_fused("right_fused", "")
add_fused("wrong_one_mask_for_all_rows", "rows")
add_fused("wrong_returns_another_mask", "used")
