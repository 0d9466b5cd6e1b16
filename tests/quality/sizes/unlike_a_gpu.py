"""With no GPU each of these gets another verdict than an H200 gave it. The names say the H200's."""

import jax.numpy as jnp
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import oracle
from oracle import Array, Dim

PLAIN = {"framework": "torch", "layouts": ["contiguous"]}


@oracle.op(inputs={"x": Array("rows cols")}, dims={"rows": Dim(max=16), "cols": Dim(max=16)})
def double(x):
    return 2 * x


@triton.jit
def with_break(x, y, n):
    for i in range(1000):
        if i >= n:
            break
        tl.store(y + i, 2 * tl.load(x + i))


@double.subject(**PLAIN, out=["y"])
def wrong_does_not_compile(x, y):
    with_break[(1,)](x, y, x.numel())


@triton.jit
def with_thread_count(x, y, n):
    i = tl.arange(0, 256)
    tl.store(y + i, tl.load(x + i, i < n) * (tl.extra.cuda.num_threads() // 64), i < n)


@double.subject(**PLAIN, out=["y"])
def right_asks_for_its_threads(x, y):
    with_thread_count[(1,)](x, y, x.numel(), num_warps=4)


@triton.jit
def plain(x, y, n):
    i = tl.arange(0, 256)
    tl.store(y + i, 2 * tl.load(x + i, i < n), i < n)


@double.subject(**PLAIN, out=["y"])
def wrong_misspelt_option(x, y):
    plain[(1,)](x, y, x.numel(), num_warp=8)


@triton.jit
def through_descriptor(x, descriptor, n):
    i = tl.arange(0, 256)
    descriptor.store([0, 0], 2 * tl.load(x + i, i < n, other=7.0)[None, :])


@double.subject(**PLAIN, out=["y"])
def wrong_tma_writes_whole_16_bytes(x, y):
    through_descriptor[(1,)](x, TensorDescriptor(y, [1, y.numel()], [256, 1], [1, 256]), x.numel())


@triton.jit
def with_hint(x, y, rows, cols):
    r, c = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
    live = (r < rows) & (c < cols)
    zero = tl.load(tl.multiple_of(y + 256 + r + c * 16, (16, 16)))
    tl.store(y + r * cols + c, 2 * tl.load(x + r * cols + c, live) + zero, live)


@double.subject(**PLAIN)
def right_with_a_harmless_hint(x):
    y = torch.zeros(512, device=x.device)
    with_hint[(1,)](x, y, *x.shape)
    return y[: x.numel()].view(x.shape)


@oracle.op(inputs={"x": Array("n")}, dims={"n": Dim(min=2, max=100)})
def repeat(x):
    return x[jnp.arange(512) % len(x)]


@triton.jit
def with_false_hint(x, y, n):
    i = tl.arange(0, 512)
    tl.store(y + i, tl.load(x + tl.max_contiguous(tl.multiple_of(i % n, 512), 512)))


@repeat.subject(**PLAIN, out=["y"])
def wrong_false_contiguity(x, y):
    with_false_hint[(1,)](x, y, len(x))


@oracle.op(inputs={"x": Array("n", specials=["nan"])}, dims={"n": Dim(max=1024)})
def clamp(x):
    return jnp.where(jnp.isnan(x), 448.0, jnp.clip(x, -448.0, 448.0))


@triton.jit
def symmetric_clamp(x, y, n):
    i = tl.arange(0, 1024)
    tl.store(y + i, tl.clamp(tl.load(x + i, i < n), -448.0, 448.0), i < n)


@clamp.subject(**PLAIN, out=["y"])
def right_as_hopper_clamps_nan(x, y):
    symmetric_clamp[(1,)](x, y, len(x))
