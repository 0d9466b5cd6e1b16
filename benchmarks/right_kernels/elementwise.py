import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F

import oracle

from .common import FLOATS, ROWS, in_jax, in_liger, in_torch, in_triton, liger, wide

X, LIKE_X = oracle.Array("rows cols", FLOATS), oracle.Array("rows cols", dtype_of="x")


@oracle.op(inputs={"x": X, "approximate": oracle.OneOf("none", "tanh")}, dims=ROWS, grad=["x"])
def gelu(x, approximate):
    return jax.nn.gelu(*wide(x), approximate == "tanh").astype(x.dtype)


in_torch(gelu, lambda x, approximate: F.gelu(x, approximate=approximate))
in_jax(gelu, gelu.reference.function)
in_triton(gelu, "elementwise.gelu")


@oracle.op(inputs={"x": X, "up": LIKE_X}, dims=ROWS, grad=["x", "up"])
def swiglu(x, up):
    return jax.nn.silu(*wide(x)).astype(x.dtype) * up


in_torch(swiglu, lambda x, up: F.silu(x) * up)
in_liger(swiglu, lambda x, up: liger("swiglu", "LigerSiLUMulFunction", x, up), mutates=["x", "up"])


@oracle.op(inputs={"x": X, "up": LIKE_X}, dims=ROWS, grad=["x", "up"])
def geglu(x, up):
    return jax.nn.gelu(*wide(x)).astype(x.dtype) * up


in_torch(geglu, lambda x, up: F.gelu(x, approximate="tanh") * up)
in_liger(geglu, lambda x, up: liger("geglu", "LigerGELUMulFunction", x, up), mutates=["x", "up"])

ACTIVATIONS = {
    "relu": (lambda x: jnp.maximum(x, 0), F.relu),
    "leaky_relu": (jax.nn.leaky_relu, F.leaky_relu),
    "clamp": (lambda x: jnp.clip(x, -1, 3), lambda x: x.clamp(-1, 3)),
    "abs": (jnp.abs, torch.abs),
    "elu": (jax.nn.elu, F.elu),
    "sigmoid": (jax.nn.sigmoid, torch.sigmoid),
    "tanh": (jnp.tanh, torch.tanh),
    "softplus": (jax.nn.softplus, F.softplus),
    "log_sigmoid": (jax.nn.log_sigmoid, F.logsigmoid),
    "mish": (jax.nn.mish, F.mish),
    "hard_swish": (jax.nn.hard_swish, F.hardswish),
    "sin": (jnp.sin, torch.sin),
    "atan": (jnp.arctan, torch.atan),
}


@oracle.op(inputs={"x": X, "kind": oracle.OneOf(*ACTIVATIONS)}, dims=ROWS, grad=["x"])
def activation(x, kind):
    return ACTIVATIONS[kind][0](*wide(x)).astype(x.dtype)


in_torch(activation, lambda x, kind: ACTIVATIONS[kind][1](x))
in_jax(activation, activation.reference.function)


@oracle.op(
    inputs={
        "x": oracle.Array("batch heads tokens 2*half", FLOATS),
        "angles": oracle.Array("tokens half", range=(-4096, 4096)),
    },
    dims={name: oracle.Dim(max=65) for name in ("batch", "heads", "tokens", "half")},
    grad=["x"],
)
def rope(x, angles):
    a, b = jnp.split(*wide(x), 2, -1)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1).astype(x.dtype)


def as_complex(x, angles):
    turned = torch.complex(*x.float().chunk(2, -1)) * torch.polar(torch.ones_like(angles), angles)
    return torch.cat([turned.real, turned.imag], -1).to(x.dtype)


def ligers_rope(x, angles):
    both, h = angles.repeat(1, 2)[None], x.float()
    keys = torch.zeros_like(h)  # it turns queries and keys in one call
    return liger("rope", "LigerRopeFunction", h, keys, both.cos(), both.sin())[0].to(x.dtype)


in_torch(rope, as_complex)
in_jax(rope, rope.reference.function)
in_triton(rope, "elementwise.rope")
in_liger(rope, ligers_rope, mutates=["x", "cotangent:out"])
