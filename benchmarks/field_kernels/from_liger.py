"""Ops from liger-kernel that `right_kernels` does not have."""

import jax
import jax.numpy as jnp

import oracle
from oracle import Array, Dim

from .common import FLOATS, member, rounded_once, subject

X, WEIGHT = Array("rows cols", FLOATS), Array("cols", dtype_of="x")
ROWS = {"rows": Dim(max=257), "cols": Dim(max=8193)}
SHARES = Array("rows cols", range=(1e-6, 1))


def liger(path, *inputs):
    return member(f"liger_kernel.ops.{path}").apply(*inputs)


@oracle.op(inputs={"x": X}, dims=ROWS, grad=["x"])
def squared_relu(x):
    return rounded_once(lambda x: jax.nn.relu(x) ** 2, x)


@subject(squared_relu, "liger_kernel")
def _(x):
    return liger("relu_squared.LigerReLUSquaredFunction", x)


@oracle.op(
    inputs={"x": X, "slope": Array("1", dtype_of="x"), "w": WEIGHT, "b": WEIGHT},
    dims=ROWS,
    grad=["x", "slope", "w", "b"],
)
def dynamic_tanh(x, slope, w, b):
    return rounded_once(lambda x, slope, w, b: jnp.tanh(slope * x) * w + b, x, slope, w, b)


@subject(dynamic_tanh, "liger_kernel")
def _(x, slope, w, b):
    return liger("dyt.LigerDyTFunction", x, slope, w, b)


@oracle.op(inputs={"log_q": Array("rows cols"), "p": SHARES}, dims=ROWS, grad=["log_q"])
def kl_divergence(log_q, p):
    return (p * (jnp.log(p) - log_q)).sum() / len(p)


@subject(kl_divergence, "liger_kernel")
def _(log_q, p):
    return liger("kl_div.LigerKLDivLossFunction", log_q, p, "batchmean")


@oracle.op(inputs={"p": SHARES, "q": SHARES}, dims=ROWS)
def total_variation(p, q):
    return jnp.abs(p - q).sum() / 2


@subject(total_variation, "liger_kernel")
def _(p, q):
    return liger("tvd.LigerTVDLossFunction", p, q, None, "sum")


@oracle.op(
    inputs={"x": Array("rows cols"), "w": Array("3"), "b": Array("1")}, dims=ROWS, grad=["x", "w"]
)
def polynomial_norm(x, w, b):
    def unit(h):
        return h * jax.lax.rsqrt((h * h).mean(-1, keepdims=True) + 1e-6)

    return w[0] * unit(x * x * x) + w[1] * unit(x * x) + w[2] * unit(x) + b


@subject(polynomial_norm, "liger_kernel")
def _(x, w, b):
    return liger("poly_norm.LigerPolyNormFunction", x, w, b, 1e-6, False)


@oracle.op(
    inputs={"x": Array("rows cols"), "residual": Array("rows cols"), "w": Array("cols")},
    dims=ROWS,
    grad=["x", "residual", "w"],
)
def added_rms_norm(x, residual, w):
    h = x + residual
    return h * jax.lax.rsqrt((h * h).mean(-1, keepdims=True) + 1e-6) * w, h


@subject(added_rms_norm, "liger_kernel")
def _(x, residual, w):
    return liger("fused_add_rms_norm.LigerFusedAddRMSNormFunction", x, residual, w, 1e-6)


@oracle.op(
    inputs={"table": Array("words cols"), "tokens": Array("rows", ["int64"], index_of="words")},
    dims={"rows": Dim(max=257), "words": Dim(max=257), "cols": Dim(max=1025)},
    grad=["table"],
)
def lookup(table, tokens):
    return table[tokens]


@subject(lookup, "liger_kernel", deterministic=False)
def _(table, tokens):
    return liger("experimental.embedding.LigerEmbeddingFunction", table, tokens)
