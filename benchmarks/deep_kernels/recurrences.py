"""Linear attention and state-space layers. Each reference takes a token at a time, and most kernels
a chunk."""

import jax
import jax.numpy as jnp

import oracle
from oracle import Array, Dim

from .common import IN_TORCH, wide

HEADS, WIDTH = 2, 64
VECTORS = {name: Array(f"batch tokens {HEADS} {WIDTH}", ["bfloat16"]) for name in "qkv"}
BETA = Array(f"batch tokens {HEADS}", ["bfloat16"], range=(0, 1))
DIMS = {"batch": Dim(max=4), "tokens": Dim(max=4096)}
FLA = {**IN_TORCH, "requires": ["triton", "fla"]}


def over_tokens(step, *sequences):
    """Scan step(state, *token) -> (state, output) along each sequence of each head, from zeros."""

    def head(*own):
        return jax.lax.scan(lambda s, token: step(s, *token), jnp.zeros((WIDTH, WIDTH)), own)[1]

    return jax.vmap(jax.vmap(head, 1, 1))(*wide(*sequences)).astype(sequences[0].dtype)


def unit(x):
    (x,) = wide(x)
    return x * jax.lax.rsqrt((x * x).sum(-1, keepdims=True) + 1e-6)


def delta_step(state, v, q, k, beta):
    state = state + jnp.outer(k, beta * (v - k @ state))
    return state, q @ state / WIDTH**0.5


@oracle.op(inputs={**VECTORS, "beta": BETA}, dims=DIMS, grad=["q", "k", "v", "beta"])
def delta_rule(q, k, v, beta):
    return over_tokens(delta_step, v, unit(q), unit(k), beta)


@delta_rule.subject(name="fla", **FLA)
def chunked_delta_rule(q, k, v, beta):
    from fla.ops.delta_rule import chunk_delta_rule

    return chunk_delta_rule(q, k, v, beta, use_qk_l2norm_in_kernel=True)[0]


# Forward only: fla-core refuses this backward pass on Hopper under Triton 3.6.
@oracle.op(
    inputs={**VECTORS, "gate": Array(f"batch tokens {HEADS}", range=(-0.1, 0)), "beta": BETA},
    dims=DIMS,
)
def gated_delta_rule(q, k, v, gate, beta):
    def step(state, v, q, k, beta, gate):
        return delta_step(state * jnp.exp(gate), v, q, k, beta)

    return over_tokens(step, v, unit(q), unit(k), beta, gate)


@gated_delta_rule.subject(name="fla", **FLA)
def chunked_gated_delta_rule(q, k, v, gate, beta):
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    return chunk_gated_delta_rule(q, k, v, gate, beta, use_qk_l2norm_in_kernel=True)[0]


@gated_delta_rule.subject(name="recurrent", **FLA)
def recurrent_gated_delta_rule(q, k, v, gate, beta):
    from fla.ops.gated_delta_rule import fused_recurrent_gated_delta_rule as kernel

    return kernel(q, k, v, g=gate, beta=beta, use_qk_l2norm_in_kernel=True)[0]


def linear_step(state, q, k, v, gate):
    state = state * jnp.exp(gate)[..., None] + jnp.outer(k, v)
    return state, q @ state / WIDTH**0.5


@oracle.op(
    inputs={**VECTORS, "gate": Array(f"batch tokens {HEADS} {WIDTH}", range=(-1, 0))},
    dims=DIMS,
    grad=["q", "k", "v", "gate"],
)
def gated_linear_attention(q, k, v, gate):
    return over_tokens(linear_step, q, k, v, gate)


@gated_linear_attention.subject(name="fla", **FLA)
def chunked_gla(q, k, v, gate):
    from fla.ops.gla import chunk_gla

    return chunk_gla(q, k, v, gate)[0]


@oracle.op(inputs=VECTORS, dims=DIMS, grad=["q", "k", "v"])
def retention(q, k, v):
    gate = jnp.log1p(-(2.0 ** (-5 - jnp.arange(HEADS))))
    return over_tokens(linear_step, q, k, v, jnp.broadcast_to(gate, q.shape[:3]))


@retention.subject(name="fla", **FLA)
def chunked_retention(q, k, v):
    from fla.ops.retention import chunk_retention

    return chunk_retention(q, k, v)[0]


@oracle.op(
    inputs={
        **dict.fromkeys(("x", "b", "c"), VECTORS["q"]),
        "dt": Array(f"batch tokens {HEADS}", range=(0.001, 0.1)),
        "a": Array(f"{HEADS}", range=(-4, -0.1)),
    },
    dims=DIMS,
    grad=["x", "b", "c", "dt", "a"],
)
def ssd(x, b, c, dt, a):
    def step(state, x, b, c, dt, gate):
        state = state * jnp.exp(gate) + jnp.outer(b, dt * x)
        return state, c @ state

    return over_tokens(step, x, b, c, dt, dt * a)


@ssd.subject(name="mamba", **IN_TORCH, requires=["triton", "mamba_ssm"])
def chunked_ssd(x, b, c, dt, a):
    from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined

    return mamba_chunk_scan_combined(x, dt, a, b, c, chunk_size=64)
