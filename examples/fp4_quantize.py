"""An MXFP4 and an NVFP4 quantiser in Triton, with torchao's plain functions as their references.

Each gives a scale for every block of a row, and E2M1 values in pairs, the first in the low half.
"""

import torch
import triton
import triton.language as tl
from torchao.prototype.mx_formats.mx_tensor import to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize

import oracle
from oracle import Array, Dim

INPUTS = {"x": Array("rows cols", dtypes=["bfloat16", "float32"])}
BLOCKS = 64  # for each program


@oracle.op(inputs=INPUTS, dims={"cols": Dim(max=8192, multiple_of=32)})
def mxfp4(x):
    scales, pairs = to_mx(x, torch.float4_e2m1fn_x2, 32)
    return {"scales": scales, "values": pairs.view(torch.float4_e2m1fn_x2)}


@oracle.op(inputs=INPUTS, dims={"cols": Dim(max=8192, multiple_of=16)})
def nvfp4(x):
    scales, pairs = nvfp4_quantize(x)
    return {"scales": scales, "values": pairs.view(torch.float4_e2m1fn_x2)}


@triton.jit
def to_e2m1(x):
    """Count the midpoints that |x| has passed. At a midpoint the even code wins."""
    size = tl.abs(x)
    code = (size > 0.25).to(tl.int32) + (size >= 0.75).to(tl.int32) + (size > 1.25).to(tl.int32)
    code += (size >= 1.75).to(tl.int32) + (size > 2.5).to(tl.int32)
    code += (size >= 3.5).to(tl.int32) + (size > 5.0).to(tl.int32)
    return code | (x.to(tl.int32, bitcast=True) >> 28 & 8)


@triton.jit
def power_of_two(largest):
    """MXFP4's E8M0 scale, which brings a block's largest value between 4 and 8, and its inverse."""
    scale = tl.maximum((largest.to(tl.int32, bitcast=True) >> 23) - 2, 0)
    return scale, ((254 - tl.maximum(scale, 1)) << 23).to(tl.float32, bitcast=True)


@triton.jit
def nearest_e4m3(largest):
    """NVFP4's scale, which brings it near 6, and its inverse."""
    scale = tl.clamp(largest / 6, 0.015625, 448.0).to(tl.float8e4nv)
    return scale, 1 / scale.to(tl.float32)


@triton.jit(do_not_specialize=["blocks"])
def quantize_kernel(
    x, scales, pairs, blocks, RULE: tl.constexpr, SIZE: tl.constexpr, BLOCKS: tl.constexpr
):
    block = tl.program_id(0).to(tl.int64) * BLOCKS + tl.arange(0, BLOCKS)
    pair = block[:, None] * (SIZE // 2) + tl.arange(0, SIZE // 2)[None, :]
    live = block < blocks
    first = tl.load(x + 2 * pair, live[:, None], other=0.0).to(tl.float32)
    second = tl.load(x + 2 * pair + 1, live[:, None], other=0.0).to(tl.float32)
    scale, inverse = RULE(tl.max(tl.maximum(tl.abs(first), tl.abs(second)), 1))
    tl.store(scales + block, scale, live)
    low, high = to_e2m1(first * inverse[:, None]), to_e2m1(second * inverse[:, None])
    tl.store(pairs + pair, low | high << 4, live[:, None])


def quantize(x, rule, size, scale_dtype):
    rows, cols = x.shape
    scales = x.new_empty(rows, cols // size, dtype=scale_dtype)
    pairs = x.new_empty(rows, cols // 2, dtype=torch.uint8)
    grid = (triton.cdiv(scales.numel(), BLOCKS),)
    quantize_kernel[grid](x, scales, pairs, scales.numel(), rule, size, BLOCKS)
    return scales, pairs.view(torch.float4_e2m1fn_x2)


@mxfp4.subject(framework="torch", layouts=["contiguous"])
def in_blocks_of_32(x):
    scales, values = quantize(x, power_of_two, 32, torch.uint8)
    return scales.view(torch.float8_e8m0fnu), values


@nvfp4.subject(framework="torch", layouts=["contiguous"])
def in_blocks_of_16(x):
    return quantize(x, nearest_e4m3, 16, torch.float8_e4m3fn)
