import jax
import jax.numpy as jnp
import torch

import oracle

from .common import FLOATS, ROWS, in_jax, in_torch, in_triton, wide

X = oracle.Array("rows cols", FLOATS)


@oracle.op(inputs={"x": X}, dims=ROWS, grad=["x"])
def cumsum(x):
    return jnp.cumsum(*wide(x), 1).astype(x.dtype)


in_torch(cumsum, lambda x: x.float().cumsum(1).to(x.dtype), "torch_wide", deterministic=False)
in_torch(cumsum, lambda x: x.cumsum(1), "torch_cpu", device="cpu")
in_torch(cumsum, lambda x: x.cumsum(1), "torch_cuda", requires=["cuda"], deterministic=False)
in_jax(cumsum, cumsum.reference.function)
in_triton(cumsum, "scans.cumsum")


@oracle.op(
    inputs={"x": X, "decay": oracle.Array("rows cols", dtype_of="x", range=(0, 1))},
    dims={"rows": oracle.Dim(max=257), "cols": oracle.Dim(max=65)},
    grad=["x", "decay"],
)
def recurrence(x, decay):
    def step(state, inputs):
        state = inputs[1] * state + inputs[0]
        return state, state

    return jax.lax.scan(step, jnp.zeros(len(x)), wide(x.T, decay.T))[1].T.astype(x.dtype)


def stepwise(x, decay):
    states = [0]
    for value, factor in zip(x.float().unbind(1), decay.float().unbind(1), strict=True):
        states.append(factor * states[-1] + value)
    return torch.stack(states[1:], 1).to(x.dtype)


in_torch(recurrence, stepwise)
in_triton(recurrence, "scans.recurrence")
