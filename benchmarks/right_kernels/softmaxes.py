import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F

import oracle

from .common import FLOATS, ROWS, in_jax, in_liger, in_torch, in_triton, liger, wide

LOGITS = oracle.Array("rows cols", FLOATS)


@oracle.op(inputs={"x": LOGITS}, dims=ROWS, grad=["x"])
def softmax(x):
    return jax.nn.softmax(*wide(x)).astype(x.dtype)


def through_logsumexp(x):
    (h,) = wide(x)
    return jnp.exp(h - jax.nn.logsumexp(h, -1, keepdims=True)).astype(x.dtype)


in_torch(softmax, lambda x: torch.softmax(x, -1))
in_jax(softmax, through_logsumexp)
in_triton(softmax, "softmaxes.softmax")
in_liger(softmax, lambda x: liger("softmax", "LigerSoftmaxFunction", x))


@oracle.op(inputs={"x": LOGITS}, dims=ROWS, grad=["x"])
def log_softmax(x):
    return jax.nn.log_softmax(*wide(x)).astype(x.dtype)


def minus_logsumexp(x):
    return (x.float() - x.float().logsumexp(-1, keepdim=True)).to(x.dtype)


in_torch(log_softmax, minus_logsumexp, "torch_logsumexp")
in_torch(log_softmax, lambda x: torch.log_softmax(x, -1), "torch_cpu", device="cpu")
in_torch(log_softmax, lambda x: torch.log_softmax(x, -1), "torch_cuda", requires=["cuda"])
in_jax(log_softmax, log_softmax.reference.function)
in_triton(log_softmax, "softmaxes.log_softmax")


@oracle.op(inputs={"x": LOGITS}, dims=ROWS, grad=["x"])
def logsumexp(x):
    (h,) = wide(x)
    top = h.max(-1)
    return (top + jnp.log(jnp.exp(h - top[:, None]).sum(-1))).astype(x.dtype)


in_torch(logsumexp, lambda x: x.float().logsumexp(-1).to(x.dtype))
in_jax(logsumexp, lambda x: jax.nn.logsumexp(*wide(x), -1).astype(x.dtype))


@oracle.op(
    inputs={
        "x": LOGITS,
        "labels": oracle.Array("rows", ["int64"], index_of="cols", sentinel=-100),
        "reduction": oracle.OneOf("none", "sum"),
    },
    dims=ROWS,
    grad=["x"],
)
def cross_entropy(x, labels, reduction):
    picked = jnp.take_along_axis(jax.nn.log_softmax(*wide(x)), labels.clip(0)[:, None], 1)[:, 0]
    losses = jnp.where(labels == -100, 0, -picked)
    return losses.sum() if reduction == "sum" else losses


def one_hot(x, labels, reduction):
    (h,) = wide(x)
    losses = jax.nn.logsumexp(h, -1) - h.sum(
        -1, where=jax.nn.one_hot(labels, h.shape[1], dtype=bool)
    )
    losses = losses * (labels != -100)
    return losses.sum() if reduction == "sum" else losses


def ligers_cross_entropy(x, labels, reduction):
    options = None, -100, 0.0, 0.0, reduction, None, False, False, False, torch.float32
    return liger("cross_entropy", "LigerCrossEntropyFunction", x, labels, *options)[0]


in_torch(cross_entropy, lambda x, y, reduction: F.cross_entropy(x.float(), y, reduction=reduction))
in_jax(cross_entropy, one_hot)
# Where a row's logits are not adjacent, its gradient is wrong: see test_third_party_faults.py.
ADJACENT = ["contiguous", "padded", "odd_pitch", "unaligned", "far"]
in_liger(cross_entropy, ligers_cross_entropy, mutates=["x"], layouts={"x": ADJACENT})
