"""Activations, norms and scans from fla-core."""

import jax
import jax.numpy as jnp

import oracle
from oracle import Array, Dim

from .common import FLOATS, member, rounded_once, subject

X, LIKE_X = Array("rows cols", FLOATS), Array("rows cols", dtype_of="x")
WEIGHT = Array("cols", dtype_of="x")
ROWS = {"rows": Dim(max=257), "cols": Dim(max=2049)}
SEQUENCES = Array("batch tokens width", FLOATS)
TOKENS = {"batch": Dim(max=5), "tokens": Dim(max=513), "width": Dim(max=257)}


@oracle.op(inputs={"x": X}, dims=ROWS, grad=["x"])
def sigmoid(x):
    return rounded_once(jax.nn.sigmoid, x)


@subject(sigmoid, "fla")
def _(x):
    return member("fla.modules.activations.sigmoid")(x)


@oracle.op(inputs={"x": X}, dims=ROWS, grad=["x"])
def log_sigmoid(x):
    return rounded_once(jax.nn.log_sigmoid, x)


@subject(log_sigmoid, "fla")
def _(x):
    return member("fla.modules.activations.logsigmoid")(x)


@oracle.op(inputs={"x": X}, dims=ROWS, grad=["x"])
def swish(x):
    return rounded_once(jax.nn.silu, x)


@subject(swish, "fla")
def _(x):
    return member("fla.modules.activations.swish")(x)


@oracle.op(inputs={"x": X}, dims=ROWS, grad=["x"])
def l2_norm(x):
    return rounded_once(lambda x: x * jax.lax.rsqrt((x * x).sum(-1, keepdims=True) + 1e-6), x)


@subject(l2_norm, "fla")
def _(x):
    return member("fla.modules.norm.l2norm.l2norm")(x, 1e-6)


@oracle.op(inputs={"x": X, "gate": LIKE_X, "w": WEIGHT}, dims=ROWS, grad=["x", "gate", "w"])
def gated_rms_norm(x, gate, w):
    def formula(x, gate, w):
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w * jax.nn.silu(gate)

    return rounded_once(formula, x, gate, w)


@subject(gated_rms_norm, "fla")
def _(x, gate, w):
    return member("fla.modules.norm.fused_norm_gate.rms_norm_gated")(x, gate, w, None, eps=1e-6)


@subject(gated_rms_norm, "vllm", grad=False)
def _(x, gate, w):
    path = "vllm.model_executor.layers.mamba.ops.layernorm_gated.rms_norm_gated"
    return member(path)(x, w, None, gate, 1e-6)


@oracle.op(inputs={"x": Array("rows cols", FLOATS, specials=[])}, dims=ROWS)
def log_sum_exp(x):
    return jax.nn.logsumexp(x.astype(jnp.float32), -1)


@subject(log_sum_exp, "fla")
def _(x):
    return member("fla.ops.utils.logsumexp.logsumexp_fwd")(x)


@oracle.op(inputs={"x": SEQUENCES}, dims=TOKENS)
def running_sum(x):
    return jnp.cumsum(x.astype(jnp.float32), 1)


@subject(running_sum, "fla", "scalars")
def _(x):
    return member("fla.ops.utils.cumsum.chunk_global_cumsum")(x)


@subject(running_sum, "fla", "vectors")
def _(x):
    return member("fla.ops.utils.cumsum.chunk_global_cumsum")(x[:, :, None])[:, :, 0]


@oracle.op(inputs={"x": SEQUENCES}, dims=TOKENS, grad=["x"])
def token_shift(x):
    return rounded_once(lambda x: jnp.pad(x, [(0, 0), (1, 0), (0, 0)])[:, :-1] - x, x)


@subject(token_shift, "fla")
def _(x):
    return member("fla.modules.token_shift.token_shift")(x)


@oracle.op(
    inputs={"x": Array("batch tokens width"), "gate": Array("batch tokens width", range=(-2, 0))},
    dims=TOKENS,
    grad=["x", "gate"],
)
def gated_recurrence(x, gate):
    def step(state, token):
        state = jnp.exp(token[1]) * state + token[0]
        return state, state

    return jax.vmap(lambda *own: jax.lax.scan(step, jnp.zeros(x.shape[2]), own)[1])(x, gate)


@subject(gated_recurrence, "fla")
def _(x, gate):
    return member("fla.ops.hgrn.fused_recurrent_hgrn")(x, gate)[0]
