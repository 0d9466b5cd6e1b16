"""Triton's own tutorials."""

import jax
import jax.numpy as jnp

import oracle
from oracle import Array, Dim

from .common import FLOATS, rounded_once, subject
from .tutorial_files import from_tutorial

LENGTH = {"length": Dim(max=8193)}
ROWS = {"rows": Dim(max=513), "cols": Dim(max=4097)}
HEADS = {name: Array("batch 2 tokens 64", ["float16"]) for name in "qkv"}


def tutorial(op, name="tutorial", **options):
    return subject(op, "triton", name, **options)


@oracle.op(inputs={"x": Array("length", FLOATS), "y": Array("length", dtype_of="x")}, dims=LENGTH)
def add(x, y):
    return x + y


@tutorial(add)
def _(x, y):
    return from_tutorial(1, "add")(x, y)


@oracle.op(inputs={"x": Array("rows cols")}, dims=ROWS)
def row_softmax(x):
    return jax.nn.softmax(x)


@tutorial(row_softmax)
def _(x):
    return from_tutorial(2, "softmax")(x)


@oracle.op(inputs={"x": Array("length"), "kept": Array("length", ["bool"])}, dims=LENGTH)
def dropout(x, kept):
    return jnp.where(kept, x / 0.75, 0)


@tutorial(dropout)
def _(x, kept):
    return from_tutorial(4, "dropout")(x, kept, 0.25)


@oracle.op(
    inputs={"x": Array("rows cols"), "w": Array("cols"), "b": Array("cols")},
    dims=ROWS,
    grad=["x", "w", "b"],
)
def row_layer_norm(x, w, b):
    h = x - x.mean(-1, keepdims=True)
    return h / jnp.sqrt((h * h).mean(-1, keepdims=True) + 1e-5) * w + b


@tutorial(row_layer_norm, deterministic=False)
def _(x, w, b):
    return from_tutorial(5, "layer_norm")(x, w.shape, w, b, 1e-5)


@oracle.op(
    inputs=HEADS,
    dims={"batch": Dim(max=2), "tokens": Dim(min=128, max=512, multiple_of=128)},
    grad=["q", "k", "v"],
)
def flash_attention(q, k, v):
    def formula(q, k, v):
        scores = jnp.where(jnp.tri(q.shape[2], dtype=bool), q @ k.mT / 8, -jnp.inf)
        return jax.nn.softmax(scores) @ v

    return rounded_once(formula, q, k, v)


@tutorial(flash_attention)
def _(q, k, v):
    return from_tutorial(6, "attention")(q, k, v, True, 1 / 8, False)


@oracle.op(inputs={"x": Array("length", range=(-1, 1))}, dims=LENGTH)
def arcsine(x):
    return jnp.arcsin(x)


@tutorial(arcsine, out=["y"])
def _(x, y):
    from_tutorial(7, "asin_kernel")[(-(-len(x) // 1024),)](x, y, len(x), BLOCK_SIZE=1024)


@oracle.op(
    inputs={"a": Array("m k", ["float16"]), "b": Array("k n", ["float16"])},
    dims=dict.fromkeys("mkn", Dim(max=640)),
)
def half_matmul(a, b):
    return rounded_once(jnp.matmul, a, b)


WHOLE_TILES = {"dims": dict.fromkeys("mkn", Dim(min=128, multiple_of=128))}
WHOLE_16_BYTES = {"dims": dict.fromkeys("kn", Dim(min=8, multiple_of=8))}


@tutorial(half_matmul, "blocked")
def _(a, b):
    return from_tutorial(3, "matmul")(a, b)


@tutorial(half_matmul, "grouped", **WHOLE_TILES)
def _(a, b):
    return from_tutorial(8, "group_gemm_fn")([a], [b])[0]


@tutorial(half_matmul, "persistent")
def _(a, b):
    return from_tutorial(9, "matmul_persistent")(a, b)


@tutorial(half_matmul, "host_descriptors", **WHOLE_16_BYTES)
def _(a, b):
    return from_tutorial(9, "matmul_tma")(a, b.T.contiguous(), False)


@tutorial(half_matmul, "persistent_host_descriptors", **WHOLE_16_BYTES)
def _(a, b):
    return from_tutorial(9, "matmul_tma_persistent")(a, b.T.contiguous(), False)


@tutorial(half_matmul, "device_descriptors", **WHOLE_16_BYTES)
def _(a, b):
    return from_tutorial(9, "matmul_descriptor_persistent")(a, b.T.contiguous(), False)
