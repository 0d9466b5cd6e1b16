"""Run `oracle check checks.py`. Then put your own op and kernel in the place of these."""

import torch

import oracle


# What the op means, in torch, and the inputs that a kernel must take.
@oracle.op(
    inputs={"x": oracle.Array("rows cols", dtypes=["float32", "bfloat16"])},
    dims={"cols": oracle.Dim(max=4096)},
)
def softmax(x):
    return torch.softmax(x, dim=-1)


# A kernel's wrapper. Launch your Triton or CUDA kernel here; there are also jax, cupy and wgpu.
@softmax.subject(framework="torch")
def mine(x):
    h = x.float()
    h = torch.exp(h - h.amax(-1, keepdim=True))  # leave out the maximum to see a failure
    return (h / h.sum(-1, keepdim=True)).to(x.dtype)
