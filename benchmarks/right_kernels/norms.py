import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F

import oracle

from .common import FLOATS, ROWS, in_jax, in_liger, in_torch, in_triton, liger, wide

X, W = oracle.Array("rows cols", FLOATS), oracle.Array("cols", dtype_of="x")
EPS = 1e-5


@oracle.op(inputs={"x": X, "w": W}, dims=ROWS, grad=["x", "w"])
def rms_norm(x, w):
    h, scale = wide(x, w)
    return (h * jax.lax.rsqrt(jnp.mean(h * h, -1, keepdims=True) + EPS) * scale).astype(x.dtype)


def by_hand(x, w):
    h = x.float()
    return (w.float() * h / (h.pow(2).mean(-1, keepdim=True) + EPS).sqrt()).to(x.dtype)


in_torch(rms_norm, lambda x, w: F.rms_norm(x, w.shape, w, EPS))
in_torch(rms_norm, by_hand, "torch_by_hand")
in_jax(rms_norm, rms_norm.reference.function)
in_triton(rms_norm, "norms.rms_norm", deterministic=False)
in_liger(
    rms_norm,
    lambda x, w: liger("rms_norm", "LigerRMSNormFunction", x, w, EPS, 0.0, "gemma"),
    mutates=["cotangent:out"],
)


@oracle.op(inputs={"x": X, "w": W, "b": W}, dims=ROWS, grad=["x", "w", "b"])
def layer_norm(x, w, b):
    h, scale, shift = wide(x, w, b)
    h = h - h.mean(-1, keepdims=True)
    return (h / jnp.sqrt(jnp.mean(h * h, -1, keepdims=True) + EPS) * scale + shift).astype(x.dtype)


def standardized(x, w, b):
    h, scale, shift = wide(x, w, b)
    return (jax.nn.standardize(h, epsilon=EPS, algorithm="stable") * scale + shift).astype(x.dtype)


def torchs_layer_norm(x, w, b):
    return F.layer_norm(x, w.shape, w, b, EPS)


in_torch(
    layer_norm,
    lambda *xs: torchs_layer_norm(*(x.float() for x in xs)).to(xs[0].dtype),
    "torch_wide",
)
in_torch(layer_norm, torchs_layer_norm, "torch_cpu", device="cpu")
in_torch(layer_norm, torchs_layer_norm, "torch_cuda", requires=["cuda"])
in_jax(layer_norm, standardized)
in_triton(layer_norm, "norms.layer_norm", deterministic=False)
in_liger(layer_norm, lambda x, w, b: liger("layer_norm", "LigerLayerNormFunction", x, w, b, EPS))


@oracle.op(
    inputs={
        "x": oracle.Array("batch groups*each length", FLOATS),
        "w": oracle.Array("groups*each", dtype_of="x"),
        "b": oracle.Array("groups*each", dtype_of="x"),
        "groups": oracle.OneOf(1, 2, 3),
    },
    dims={
        "batch": oracle.Dim(max=9),
        "each": oracle.Dim(max=33),
        "length": oracle.Dim(min=2, max=1025),
    },
    grad=["x", "w", "b"],
)
def group_norm(x, w, b, groups):
    h, scale, shift = wide(x.reshape(len(x), groups, -1), w[:, None], b[:, None])
    h = (h - h.mean(-1, keepdims=True)) * jax.lax.rsqrt(h.var(-1, keepdims=True) + EPS)
    return (h.reshape(x.shape) * scale + shift).astype(x.dtype)


def torchs_group_norm(x, w, b, groups):
    return F.group_norm(x, groups, w, b, EPS)


in_torch(group_norm, torchs_group_norm, "torch_cpu", device="cpu")
in_torch(group_norm, torchs_group_norm, "torch_cuda", requires=["cuda"])
in_jax(group_norm, group_norm.reference.function)


@oracle.op(inputs={"x": X}, dims=ROWS, grad=["x"])
def normalize(x):
    (h,) = wide(x)
    return (h / jnp.maximum(jnp.linalg.norm(h, axis=-1, keepdims=True), 1e-3)).astype(x.dtype)


def inverse_root(x):
    h = x.float()
    return (h * torch.rsqrt((h * h).sum(-1, keepdim=True).clamp(min=1e-6))).to(x.dtype)


in_torch(normalize, lambda x: F.normalize(x.float(), dim=-1, eps=1e-3).to(x.dtype))
in_torch(normalize, inverse_root, "torch_rsqrt")
