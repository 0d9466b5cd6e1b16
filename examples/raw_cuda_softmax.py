"""A raw CUDA kernel, compiled and launched by CuPy. Without CuPy and a GPU it is `not_run`."""

from functools import cache
from pathlib import Path

import jax
import numpy as np

import oracle


@oracle.op(inputs={"x": oracle.Array("rows cols")})
def softmax(x):
    return jax.nn.softmax(x, axis=-1)


@cache
def kernel():
    import cupy  # late, so that this file loads where CuPy is missing

    source = Path(__file__).with_suffix(".cu").read_text()
    return cupy.RawKernel(source, "softmax", options=("-lineinfo",))


@softmax.subject(framework="cupy", out=["y"], claims=["cuda_graph"])
def warp_per_row(x, y):
    rows, cols = x.shape
    strides = [np.int64(stride // x.itemsize) for stride in x.strides]
    kernel()((rows,), (32,), (x, y, *strides, np.int32(cols)))
