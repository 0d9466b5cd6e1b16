"""Quantised products, sampling and attention from vLLM."""

import jax
import jax.numpy as jnp

import oracle
from oracle import Array, Dim, OneOf

from .common import FLOATS, member, rounded_once, subject

QUANTIZATION = "vllm.model_executor.layers.quantization"
AWQ_ORDER = jnp.array([0, 4, 1, 5, 2, 6, 3, 7])  # the nibble that holds each of eight columns
PACKED = {
    "packed": Array("32*groups words", ["int32"]),
    "scales": Array("groups 8*words", ["float16"], range=(-2, 2)),
    "zeros": Array("groups words", ["int32"]),
}
GROUPS = {"groups": Dim(max=9), "words": Dim(max=65)}
LOGITS = {"rows": Dim(max=33), "words": Dim(min=4096, max=20_000)}


def nibbles(packed):
    return ((packed[..., None] >> 4 * AWQ_ORDER) & 15).reshape(len(packed), -1)


@oracle.op(inputs=PACKED, dims=GROUPS)
def awq_weights(packed, scales, zeros):
    steps = nibbles(packed) - nibbles(zeros).repeat(32, 0)
    return steps.astype(scales.dtype) * scales.repeat(32, 0)


@subject(awq_weights, "vllm")
def _(packed, scales, zeros):
    return member(f"{QUANTIZATION}.awq_triton.awq_dequantize_triton")(packed, scales, zeros)


@oracle.op(
    inputs={
        "a": Array("m k", ["int8"]),
        "b": Array("k n", ["int8"]),
        "row_scales": Array("m 1"),
        "column_scales": Array("n 1"),
    },
    dims=dict.fromkeys("mkn", Dim(max=513)),
)
def scaled_matmul(a, b, row_scales, column_scales):
    return jnp.dot(a, b, preferred_element_type=jnp.int32) * row_scales * column_scales.T


@subject(scaled_matmul, "vllm")
def _(a, b, row_scales, column_scales):
    function = member(f"{QUANTIZATION}.compressed_tensors.triton_scaled_mm.triton_scaled_mm")
    return function(a, b, row_scales, column_scales, row_scales.dtype)


@oracle.op(
    inputs={"x": Array("rows cols", FLOATS)}, dims={"rows": Dim(max=257), "cols": Dim(max=4097)}
)
def to_int8(x):
    x = x.astype(jnp.float32)
    largest = jnp.maximum(jnp.abs(x).max(-1, keepdims=True), 1e-10)
    return jax.lax.round(x * (127 / largest)).astype(jnp.int8), largest / 127


@subject(to_int8, "vllm")
def _(x):
    return member(f"{QUANTIZATION}.utils.int8_utils.per_token_quant_int8")(x)


@oracle.op(inputs={"logits": Array("rows words", FLOATS, specials=["nan"])}, dims=LOGITS)
def count_nans(logits):
    return jnp.isnan(logits).sum(-1)


@subject(count_nans, "vllm")
def _(logits):
    return member("vllm.v1.worker.gpu.metrics.logits.get_num_nans")(logits)


@oracle.op(inputs={"logits": Array("rows words", FLOATS)}, dims=LOGITS)
def greedy_token(logits):
    return logits.argmax(-1)


@subject(greedy_token, "vllm")
def _(logits):
    return member("vllm.v1.worker.gpu.sample.greedy_argmax.greedy_argmax")(logits)


@oracle.op(
    inputs={
        "results": Array("tokens chosen width", FLOATS),
        "weights": Array("tokens chosen", dtype_of="results"),
    },
    dims={"tokens": Dim(max=257), "chosen": Dim(max=8), "width": Dim(max=1023)},
)
def mix_experts(results, weights):
    return rounded_once(lambda x, w: (x * w[..., None]).sum(1), results, weights)


@subject(mix_experts, "vllm")
def _(results, weights):
    path = "vllm.model_executor.layers.fused_moe.moe_fused_mul_sum.moe_fused_mul_sum"
    return member(path)(results, weights)


@oracle.op(
    inputs={
        "first": Array("tokens heads width", FLOATS),
        "first_lse": Array("heads tokens", specials=[]),
        "second": Array("tokens heads width", dtype_of="first"),
        "second_lse": Array("heads tokens", specials=[]),
    },
    dims={"tokens": Dim(max=257), "heads": Dim(max=33), "width": Dim(max=257)},
)
def merge_attention(first, first_lse, second, second_lse):
    shares = jax.nn.softmax(jnp.stack([first_lse.T, second_lse.T]), 0)[..., None]
    return rounded_once(lambda x, y: x * shares[0] + y * shares[1], first, second)


@subject(merge_attention, "vllm", out=["merged"])
def _(first, first_lse, second, second_lse, merged):
    function = member("vllm.v1.attention.ops.triton_merge_attn_states.merge_attn_states")
    function(merged, first, first_lse, second, second_lse)


@oracle.op(
    inputs={
        "x": Array("batch tokens heads 2*half", FLOATS),
        "cos": Array("tokens half", dtype_of="x", range=(-1, 1)),
        "sin": Array("tokens half", dtype_of="x", range=(-1, 1)),
        "interleaved": OneOf(False, True),
    },
    dims={"batch": Dim(max=3), "tokens": Dim(max=257), "heads": Dim(max=5), "half": Dim(max=128)},
)
def rotary(x, cos, sin, interleaved):
    def formula(x, cos, sin):
        a, b = (x[..., ::2], x[..., 1::2]) if interleaved else jnp.split(x, 2, -1)
        pair = [a * cos[:, None] - b * sin[:, None], a * sin[:, None] + b * cos[:, None]]
        return jnp.stack(pair, -1 if interleaved else -2).reshape(x.shape)

    return rounded_once(formula, x, cos, sin)


@subject(rotary, "vllm")
def _(x, cos, sin, interleaved):
    function = member("vllm.vllm_flash_attn.ops.triton.rotary.apply_rotary")
    return function(x, cos, sin, interleaved=interleaved)
