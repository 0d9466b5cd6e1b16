"""Run `oracle check checks.py`. Then put your own op and kernel in the place of these."""

import jax
import jax.numpy as jnp
import numpy as np

import oracle


# What the op means, in JAX, and the inputs that a kernel must take.
@oracle.op(
    inputs={"x": oracle.Array("rows cols", dtypes=["float32", "bfloat16"])},
    dims={"cols": oracle.Dim(max=4096)},
)
def softmax(x):
    return jax.nn.softmax(x.astype(jnp.float32), axis=-1).astype(x.dtype)


# A kernel. For Triton, say framework="torch" and launch it here; there are also jax, cupy and wgpu.
@softmax.subject(framework="numpy")
def mine(x):
    h = x.astype(np.float32)
    h = np.exp(h - h.max(axis=-1, keepdims=True))  # leave out the maximum to see a failure
    return (h / h.sum(axis=-1, keepdims=True)).astype(x.dtype)
