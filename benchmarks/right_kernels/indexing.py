import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F

import oracle

from .common import FLOATS, ROWS, in_jax, in_torch, in_triton, wide

X = oracle.Array("rows cols", FLOATS)


@oracle.op(
    inputs={"table": X, "ids": oracle.Array("tokens", ["int64"], index_of="rows")},
    dims={"rows": oracle.Dim(max=513), "cols": oracle.Dim(max=513), "tokens": oracle.Dim(max=4097)},
    grad=["table"],
)
def embedding(table, ids):
    return table[ids]


def one_hot(table, ids):
    return (F.one_hot(ids, len(table)).float() @ table.float()).to(table.dtype)


in_torch(embedding, lambda table, ids: F.embedding(ids, table), deterministic=False)
in_torch(embedding, lambda table, ids: table[ids], "torch_index", deterministic=False)
in_torch(embedding, one_hot, "torch_one_hot")
in_jax(embedding, embedding.reference.function, deterministic=False)
in_triton(embedding, "embedding.lookup", deterministic=False)


@oracle.op(
    inputs={"x": X, "k": oracle.OneOf(1, 2, 8)},
    dims=ROWS,
    where=lambda cols, k: k <= cols,
    grad=["x"],
)
def top_k(x, k):
    return jax.lax.top_k(x, k)[0]


in_torch(top_k, lambda x, k: x.topk(k).values)
in_torch(top_k, lambda x, k: x.sort(descending=True).values[:, :k], "torch_sort")
in_jax(top_k, lambda x, k: jnp.sort(x)[:, ::-1][:, :k])


@oracle.op(inputs={"x": X}, dims=ROWS, grad=["x"])
def absmax(x):
    return jnp.abs(x).max(-1)


in_torch(absmax, lambda x: x.abs().amax(-1), "torch_amax")
in_torch(absmax, lambda x: x.abs().max(-1).values, "torch_max")
in_torch(absmax, lambda x: torch.linalg.vector_norm(x, torch.inf, -1), "torch_norm")


@oracle.op(
    inputs={
        "x": oracle.Array("channels height width", FLOATS),
        "kind": oracle.OneOf("max", "mean"),
        "stride": oracle.OneOf(1, 2),
    },
    dims={name: oracle.Dim(max=129) for name in ("channels", "height", "width")},
    grad=["x"],
)
def pool(x, kind, stride):
    window = (1, 3, 3), (1, stride, stride), ((0, 0), (1, 1), (1, 1))
    if kind == "max":
        return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, *window)
    return (jax.lax.reduce_window(*wide(x), 0.0, jax.lax.add, *window) / 9).astype(x.dtype)


in_torch(pool, lambda x, kind, s: {"max": F.max_pool2d, "mean": F.avg_pool2d}[kind](x, 3, s, 1))
in_jax(pool, pool.reference.function, deterministic=False)
