"""Cross entropy for each row, with `ignore_index`, and a raw kernel for its backward pass."""

import jax
import jax.numpy as jnp
import torch
import triton
import triton.language as tl

import oracle
from oracle import Array

IGNORE_INDEX = -100


def in_torch(logits, target):
    return torch.nn.functional.cross_entropy(logits.float(), target, reduction="none")


@oracle.op(
    inputs={
        "logits": Array("rows vocab", dtypes=["float32", "bfloat16"]),
        "target": Array("rows", dtypes=["int64"], index_of="vocab", sentinel=IGNORE_INDEX),
    },
    grad=["logits"],
    agrees_with=in_torch,
)
def cross_entropy(logits, target):
    counted = target != IGNORE_INDEX
    log_p = jax.nn.log_softmax(logits.astype(jnp.float32))
    picked = jnp.take_along_axis(log_p, jnp.where(counted, target, 0)[:, None], axis=1)[:, 0]
    return {"loss": jnp.where(counted, -picked, 0)}


@triton.jit(do_not_specialize=["stride", "vocab"])
def forward_kernel(logits, target, loss, lse, stride, vocab, ignore_index, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    logits += row * stride
    top, total = -float("inf"), 0.0
    for start in range(0, vocab, BLOCK):
        col = start + tl.arange(0, BLOCK)
        x = tl.load(logits + col, col < vocab, other=-float("inf")).to(tl.float32)
        new_top = tl.maximum(top, tl.max(x))
        shift = tl.where(new_top == -float("inf"), 0.0, new_top)  # while every logit is masked
        total = total * tl.exp(top - shift) + tl.sum(tl.exp(x - shift))
        top = new_top
    log_sum = top + tl.log(total)
    tl.store(lse + row, log_sum)

    label = tl.load(target + row)
    picked = tl.load(logits + label, label != ignore_index, other=0.0).to(tl.float32)
    tl.store(loss + row, tl.where(label != ignore_index, log_sum - picked, 0.0))


@triton.jit(do_not_specialize=["stride", "grad_stride", "vocab"])
def backward_kernel(
    logits, target, lse, grad_loss, grad_logits, stride, grad_stride, vocab, ignore_index,
    BLOCK: tl.constexpr,
):  # fmt: skip
    row, col = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    label = tl.load(target + row)
    weight = tl.where(label == ignore_index, 0.0, tl.load(grad_loss + row * grad_stride))
    x = tl.load(logits + row * stride + col, col < vocab, other=0.0).to(tl.float32)
    p = tl.exp(x - tl.load(lse + row))
    tl.store(
        grad_logits + row * vocab + col, weight * tl.where(col == label, p - 1, p), col < vocab
    )


def backward(logits, target, lse, grad_loss):
    logits, (rows, vocab) = with_dense_rows(logits), logits.shape
    grad_logits = logits.new_empty(rows, vocab)
    backward_kernel[rows, triton.cdiv(vocab, 1024)](
        logits, target.contiguous(), lse, grad_loss, grad_logits,
        logits.stride(0), grad_loss.stride(0), vocab, IGNORE_INDEX, BLOCK=1024,
    )  # fmt: skip
    return grad_logits


@cross_entropy.subject(framework="torch", scratch={"lse": "rows"}, backward=backward)
def online(logits, target, lse):
    logits, (rows, vocab) = with_dense_rows(logits), logits.shape
    loss = torch.empty_like(lse)
    forward_kernel[(rows,)](
        logits, target.contiguous(), loss, lse, logits.stride(0), vocab, IGNORE_INDEX, BLOCK=1024
    )
    return loss


def with_dense_rows(logits):
    return logits if logits.stride(1) == 1 else logits.contiguous()
