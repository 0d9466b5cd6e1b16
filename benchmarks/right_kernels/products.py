import os

import jax
import jax.numpy as jnp
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import oracle

from .common import FLOATS, HALVES, in_jax, in_torch, in_triton, wide


@oracle.op(
    inputs={"a": oracle.Array("m k", FLOATS), "b": oracle.Array("k n", dtype_of="a")},
    dims={"m": oracle.Dim(max=513), "n": oracle.Dim(max=513), "k": oracle.Dim(max=8193)},
    grad=["a", "b"],
)
def matmul(a, b):
    return a @ b


os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX512_CORE_FP16"  # with AMX, torch reads past a row's end
in_torch(matmul, lambda a, b: a @ b)
in_torch(matmul, lambda a, b: (a.float()[..., None] * b.float()).sum(1).to(a.dtype), "torch_sum")
in_jax(matmul, lambda a, b: jnp.matmul(a, b, precision="highest"))
in_triton(matmul, "matmul.tiled")
in_triton(matmul, "matmul.split_k_tf32", "triton_split_k", deterministic=False)


@oracle.op(
    inputs={
        "x": oracle.Array("batch groups*inputs height width", FLOATS),
        "w": oracle.Array("groups*outputs inputs size size", dtype_of="x"),
        "size": oracle.OneOf(1, 3, 5),
        "stride": oracle.OneOf(1, 2),
        "groups": oracle.OneOf(1, 2),
    },
    dims={name: oracle.Dim(max=33) for name in ("batch", "inputs", "outputs", "height", "width")},
    grad=["x", "w"],
)
def conv2d(x, w, size, stride, groups):
    padding = [(size // 2, size // 2)] * 2
    return jax.lax.conv_general_dilated(
        x, w, (stride, stride), padding, feature_group_count=groups, precision="highest"
    )


def unfolded(x, w, size, stride, groups):
    windows = F.unfold(x.float(), size, 1, size // 2, stride).unflatten(1, (groups, -1))
    y = w.float().flatten(1).unflatten(0, (groups, -1)) @ windows
    return y.reshape(len(x), len(w), (x.shape[2] - 1) // stride + 1, -1).to(x.dtype)


def torchs_conv2d(x, w, size, stride, groups):
    return F.conv2d(x, w, None, stride, size // 2, 1, groups)


in_torch(conv2d, torchs_conv2d, device="cpu")
in_torch(conv2d, torchs_conv2d, "cudnn", requires=["cuda"], deterministic=False)
in_torch(conv2d, unfolded, "torch_unfold")
in_jax(conv2d, conv2d.reference.function, deterministic=False)


@oracle.op(
    inputs={
        "q": oracle.Array("batch heads queries width", FLOATS),
        "k": oracle.Array("batch heads keys width", dtype_of="q"),
        "v": oracle.Array("batch heads keys width", dtype_of="q"),
        "causal": oracle.OneOf(False, True),
    },
    dims={
        "batch": oracle.Dim(max=3),
        "heads": oracle.Dim(max=5),
        "queries": oracle.Dim(max=257),
        "keys": oracle.Dim(max=2049),
        "width": oracle.Dim(values=[16, 32, 64]),
    },
    grad=["q", "k", "v"],
)
def attention(q, k, v, causal):
    scores = jnp.einsum("bhqd,bhkd->bhqk", *wide(q, k), precision="highest") * q.shape[-1] ** -0.5
    if causal:
        scores = jnp.where(jnp.tri(*scores.shape[2:], dtype=bool), scores, -jnp.inf)
    return jnp.matmul(jax.nn.softmax(scores), *wide(v), precision="highest").astype(q.dtype)


def sdpa(backend):
    def call(q, k, v, causal):
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(q, k, v, is_causal=causal)

    return call


def jaxs_attention(q, k, v, causal):
    with jax.default_matmul_precision("highest"):
        inputs = (x.swapaxes(1, 2) for x in (q, k, v))
        return jax.nn.dot_product_attention(*inputs, is_causal=causal).swapaxes(1, 2)


FUSED = {"requires": ["cuda"], "deterministic": False, "layouts": ["contiguous", "padded"]}

in_torch(attention, sdpa(SDPBackend.MATH), "torch_math")
in_torch(attention, sdpa([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]), "torch_cpu", device="cpu")
in_torch(attention, sdpa(SDPBackend.EFFICIENT_ATTENTION), "torch_efficient", **FUSED)
in_torch(
    attention,
    sdpa(SDPBackend.FLASH_ATTENTION),
    "torch_flash",
    dtypes=HALVES,
    supports=lambda queries, keys, causal: queries == keys or not causal,
    **FUSED,
)
in_jax(attention, jaxs_attention, dtypes=["float32", "bfloat16"])  # it refuses float16 on a CPU
in_triton(attention, "attention.flash", deterministic=False)
in_triton(attention, "attention.flash_scaling_q", "triton_scaling_q", deterministic=False)
