"""The faults of `deep`, planted in three ops that the noise model was not tuned on.

python -m benchmarks.detection.deep_held_out
"""

import jax
import jax.numpy as jnp
import torch

import oracle
from oracle import Array

from .deep import half, read, table

WIDTH = 64
VECTORS = Array(f"batch tokens 2 {WIDTH}", ["bfloat16"])


def over_heads(head, *sequences):
    wide = (x.astype("float32") for x in sequences)
    return jax.vmap(jax.vmap(head, 1, 1))(*wide).astype("bfloat16")


@oracle.op(inputs=dict.fromkeys(["q1", "k1", "q2", "k2", "v"], VECTORS))
def differential_attention(q1, k1, q2, k2, v):
    """The difference of two softmaxes weighs the values, and each row is then normalized."""

    def head(q1, k1, q2, k2, v):
        seen = jnp.tri(len(v), dtype=bool)
        first, second = (
            jax.nn.softmax(jnp.where(seen, q @ k.T / 8, -jnp.inf)) for q, k in [(q1, k1), (q2, k2)]
        )
        heard = (first - second / 2) @ v
        return heard * jax.lax.rsqrt((heard * heard).mean(-1, keepdims=True) + 1e-6)

    return over_heads(head, q1, k1, q2, k2, v)


def differential_attention_in_torch(kernel, *inputs):
    q1, k1, q2, k2, v = (x.transpose(1, 2) for x in inputs)
    heard = kernel.attend(q1, k1, v) - kernel.attend(q2, k2, v) / 2
    return (heard * (heard.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).transpose(1, 2)


@oracle.op(inputs=dict.fromkeys("qkv", VECTORS) | dict.fromkeys("fi", Array("batch tokens 2")))
def matrix_lstm(q, k, v, f, i):
    """A gated matrix memory, with one more column that normalizes what is read from it."""

    def step(state, token):
        q, k, v, f, i = token
        new = jnp.outer(jax.nn.sigmoid(i) * k / 8, jnp.append(v, 1))
        state = jax.nn.sigmoid(f + 4) * state + new
        heard = q @ state
        return state, heard[:-1] / jnp.maximum(jnp.abs(heard[-1]), 1)

    start = jnp.zeros((WIDTH, WIDTH + 1))
    return over_heads(lambda *tokens: jax.lax.scan(step, start, tokens)[1], q, k, v, f, i)


def matrix_lstm_in_torch(kernel, q, k, v, f, i):
    def step(state, k, q, v, f, i):
        v = torch.cat([v, torch.ones_like(v[..., :1])], -1)
        new = half(i.sigmoid()[..., None] * k / 8)[..., None] * v[..., None, :]
        state = (f + 4).sigmoid()[..., None, None] * state + new
        heard = read(q, state)
        return state, heard[..., :-1] / heard[..., -1:].abs().clamp(min=1)

    return kernel.scan(step, q.new_zeros(len(q), 2, WIDTH, WIDTH + 1), k, q, v, f, i)


@oracle.op(inputs=dict.fromkeys(["r", "k", "v", "w", "erased", "rate"], VECTORS))
def diagonal_plus_rank_one(r, k, v, w, erased, rate):
    """A state that decays by channel, and is partly erased along a direction, as in RWKV-7."""

    def step(state, token):
        r, k, v, w, erased, rate = token
        erased = erased / jnp.linalg.norm(erased)
        taken = jnp.outer(erased * jax.nn.sigmoid(rate), erased @ state)
        state = jnp.exp(-jax.nn.sigmoid(w - 3))[:, None] * state - taken + jnp.outer(k, v)
        return state, r @ state

    start = jnp.zeros((WIDTH, WIDTH))
    inputs = r, k, v, w, erased, rate
    return over_heads(lambda *tokens: jax.lax.scan(step, start, tokens)[1], *inputs)


def diagonal_plus_rank_one_in_torch(kernel, r, k, v, w, erased, rate):
    def step(state, v, r, k, w, erased, rate):
        erased = erased / erased.norm(dim=-1, keepdim=True)
        taken = half(erased * rate.sigmoid())[..., None] * half(read(erased, state))[..., None, :]
        state = (
            (-(w - 3).sigmoid()).exp()[..., None] * state - taken + k[..., None] * v[..., None, :]
        )
        return state, read(r, state)

    return kernel.scan(step, r.new_zeros(len(r), 2, WIDTH, WIDTH), v, r, k, w, erased, rate)


SIZES = {"batch": 2, "tokens": 4096}
FORMS = {
    differential_attention: (SIZES, differential_attention_in_torch, False),
    matrix_lstm: (SIZES, matrix_lstm_in_torch, True),
    diagonal_plus_rank_one: (SIZES, diagonal_plus_rank_one_in_torch, True),
}

if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    table({op.name: op for op in FORMS}, {op.name: form for op, form in FORMS.items()})
